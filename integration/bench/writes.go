package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// writes are numbered operations. They go out in bulkWrite commands, which
// keep kinds and collections interleaved as an application's writes are.
type writes struct {
	count     int
	operation func(d dataset, n int) bsoncore.Document
	// batch is the operations in a command, by default 1,000 or 8 MB of documents.
	batch int
	// transactional makes each batch a transaction.
	transactional bool
	// schemaChanges has each batch followed by one.
	schemaChanges bool
}

func inserts(count int) writes {
	return writes{count: count, operation: func(d dataset, n int) bsoncore.Document { return d.insert(d.documents + n) }}
}

func deletes(count int) writes { return writes{count: count, operation: dataset.delete} }

func shuffledDeletes(count int) writes {
	order := shuffled(count)
	return writes{count: count, operation: func(d dataset, n int) bsoncore.Document { return d.delete(order[n]) }}
}

// updates go round the documents in a random order.
func updates(count, documents int) writes {
	order := shuffled(documents)
	return writes{count: count, operation: func(d dataset, n int) bsoncore.Document {
		return d.set(order[n%documents], "version", n+1)
	}}
}

// arrayUpdates each change one element.
func arrayUpdates(count int) writes {
	return writes{count: count, operation: func(d dataset, n int) bsoncore.Document {
		return d.set(int(scramble(n)%uint64(d.documents)), "readings."+strconv.Itoa(n%d.arrayLength), -n-1)
	}}
}

// mixed is 40% inserts, 45% updates, 5% replaces and 10% deletes, in a random order. It needs
// a dataset of over a tenth of count, so that every operation finds its document.
func mixed(count, documents int) writes {
	ranks, order := shuffled(count), shuffled(documents)
	doomed, lasting := order[:count/10], order[count/10:]
	return writes{count: count, operation: func(d dataset, n int) bsoncore.Document {
		chosen := lasting[scramble(n)>>32%uint64(len(lasting))]
		switch rank := ranks[n]; {
		case rank < len(doomed):
			return d.delete(doomed[rank])
		case rank < count*15/100:
			return d.update(chosen, d.document(chosen, n+1))
		case rank < count*60/100:
			return d.set(chosen, "version", n+1)
		default:
			return d.insert(documents + n)
		}
	}}
}

func (w writes) inTransactionsOf(operations int) writes {
	w.batch, w.transactional = operations, true
	return w
}

func (w writes) withSchemaChangeEvery(operations int) writes {
	w.batch, w.schemaChanges = operations, true
	return w
}

func shuffled(count int) []int { return rand.New(rand.NewPCG(1, 2)).Perm(count) }

func (d dataset) statement(kind string, n int) *bsoncore.DocumentBuilder {
	return bsoncore.NewDocumentBuilder().AppendInt32(kind, int32(n%d.collectionCount()))
}

func (d dataset) insert(n int) bsoncore.Document {
	return d.statement("insert", n).AppendDocument("document", d.document(n, 0)).Build()
}

func (d dataset) delete(n int) bsoncore.Document {
	return d.statement("delete", n).AppendDocument("filter", d.key(n).Build()).Build()
}

func (d dataset) update(n int, change bsoncore.Document) bsoncore.Document {
	return d.statement("update", n).AppendDocument("filter", d.key(n).Build()).AppendDocument("updateMods", change).Build()
}

func (d dataset) set(n int, field string, value int) bsoncore.Document {
	fields := bsoncore.NewDocumentBuilder().AppendInt64(field, int64(value)).Build()
	return d.update(n, bsoncore.NewDocumentBuilder().AppendDocument("$set", fields).Build())
}

func (w writes) send(ctx context.Context, client *mongo.Client, d dataset) error {
	namespaces := make([]bson.M, d.collectionCount())
	for number := range namespaces {
		namespaces[number] = bson.M{"ns": database + "." + collectionName(number)}
	}
	size := cmp.Or(w.batch, max(1, min(1000, 8<<20/(d.documentBytes()+10*d.arrayLength+min(d.largeAtEnd, 1)*largeBytes))))
	return inParallel(ctx, (w.count+size-1)/size, func(ctx context.Context, batch int) error {
		operations := bsoncore.NewArrayBuilder()
		for n := batch * size; n < min((batch+1)*size, w.count); n++ {
			operations.AppendDocument(w.operation(d, n))
		}
		err := w.run(ctx, client, bson.D{
			{Key: "bulkWrite", Value: 1},
			{Key: "ops", Value: bson.RawValue{Type: bson.TypeArray, Value: operations.Build()}},
			{Key: "nsInfo", Value: namespaces},
			{Key: "ordered", Value: false},
			{Key: "errorsOnly", Value: true},
		})
		if err == nil && w.schemaChanges {
			err = changeSchema(ctx, client.Database(database), batch)
		}
		return err
	})
}

func (w writes) run(ctx context.Context, client *mongo.Client, command bson.D) error {
	if !w.transactional {
		return bulkWrite(ctx, client, command)
	}
	return client.UseSession(ctx, func(ctx context.Context) error {
		_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
			return nil, bulkWrite(ctx, client, command)
		})
		return err
	})
}

func bulkWrite(ctx context.Context, client *mongo.Client, command bson.D) error {
	reply, err := client.Database("admin").RunCommand(ctx, command).Raw()
	if err == nil && reply.Lookup("nErrors").AsInt64() > 0 {
		return fmt.Errorf("bulkWrite: %s", reply.Lookup("cursor", "firstBatch", "0"))
	}
	return err
}

// changeSchema creates a collection with an index, and drops every other one again.
func changeSchema(ctx context.Context, db *mongo.Database, number int) error {
	collection := db.Collection("passing" + strconv.Itoa(number))
	if _, err := collection.Indexes().CreateOne(ctx, threeIndexes[0]); err != nil || number%2 == 0 {
		return err
	}
	return collection.Drop(ctx)
}
