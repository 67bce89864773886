package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"golang.org/x/sync/errgroup"

	"pcsm/integration/samples"
)

const (
	database = "bench"
	// largestDocument leaves room under the server's limit for a change event around it.
	largestDocument = 16_000_000
	largeBytes      = 125_000
)

// dataset is what a source holds before the timed work. Documents are numbered,
// and dealt to the collections in turn.
type dataset struct {
	documents int
	// collections is by default 1, and bytes, a document's size, 400.
	collections, bytes int
	// largeAtEnd is how many of the last documents have largeBytes.
	largeAtEnd int
	// id is by default the document's number.
	id func(n int) bsoncore.Value
	// arrayLength above zero adds an array of that many numbers.
	arrayLength int
	indexes     []mongo.IndexModel
	// options are added to the create command.
	options bson.D
	// shards above zero makes both sides sharded clusters, and hashes _id over them.
	shards int
	// samples, if there are any, give each document a random account and theater, and some values of its own, in place of prose.
	samples *samples.Set
}

var (
	threeIndexes = []mongo.IndexModel{
		{Keys: bson.M{"account": 1}}, {Keys: bson.M{"email": 1}}, {Keys: bson.M{"created": 1}},
	}
	uniqueIndex = []mongo.IndexModel{{Keys: bson.M{"email": 1}, Options: options.Index().SetUnique(true)}}
	// A unique index of a sharded collection must begin with the key's field.
	uniqueUnderHashedID = []mongo.IndexModel{{Keys: bson.D{{Key: "_id", Value: 1}, {Key: "email", Value: 1}}, Options: options.Index().SetUnique(true)}}
	capped              = bson.D{{Key: "capped", Value: true}, {Key: "size", Value: 1 << 30}}
	// A server keeps one file open for a clustered collection, and two for any other.
	clustered  = bson.D{{Key: "clusteredIndex", Value: bson.M{"key": bson.M{"_id": 1}, "unique": true}}}
	timeSeries = bson.D{{Key: "timeseries", Value: bson.M{"timeField": "created", "metaField": "region"}}}
)

// prose is the filling of documents: words of a small vocabulary, which compress about as text does.
var prose = func() []byte {
	random := rand.New(rand.NewPCG(1, 1))
	text := make([]byte, 0, 2*largestDocument)
	for len(text) < cap(text)-16 {
		text = append(strconv.AppendUint(text, scramble(random.IntN(2000))>>32, 36), ' ')
	}
	return text
}()

// scramble maps distinct numbers to distinct, unordered ones.
func scramble(n int) uint64 {
	mixed := uint64(n+1) * 0x9e3779b97f4a7c15
	return (mixed ^ mixed>>32) * 0xbf58476d1ce4e5b9
}

func integerID(n int) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeInt64, Data: bsoncore.AppendInt64(nil, int64(n))}
}

func objectID(n int) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeObjectID, Data: binary.BigEndian.AppendUint64([]byte{0x65, 0, 0, 0}, uint64(n))}
}

func uuidID(n int) bsoncore.Value {
	uuid := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, scramble(n)), scramble(-n))
	return bsoncore.Value{Type: bsoncore.TypeBinary, Data: bsoncore.AppendBinary(nil, bson.TypeBinaryUUID, uuid)}
}

func stringID(n int) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, fmt.Sprintf("order-%016x", scramble(n)))}
}

func collectionName(number int) string { return "c" + strconv.Itoa(number) }

func (d dataset) collectionCount() int { return cmp.Or(d.collections, 1) }

func (d dataset) documentBytes() int { return cmp.Or(d.bytes, 400) }

// key begins a document, or a filter, with its _id.
func (d dataset) key(n int) *bsoncore.DocumentBuilder {
	id := d.id
	if id == nil {
		id = integerID
	}
	return bsoncore.NewDocumentBuilder().AppendValue("_id", id(n))
}

// document builds one version of document n.
func (d dataset) document(n, version int) bsoncore.Document {
	const firstDate, fieldBytes = 1_700_000_000_000, 130
	if d.samples != nil {
		return d.key(n).AppendDateTime("created", firstDate+int64(n)*10).AppendInt64("version", int64(version)).
			AppendValue("session", uuidID(n)).AppendInt64("amount", int64(scramble(3*n)>>8)).
			AppendDocument("account", pick(d.samples.Accounts, n+version)).AppendDocument("theater", pick(d.samples.Theaters, -n-1)).Build()
	}
	document := d.key(n).
		AppendInt32("account", int32(scramble(n)%100_000)).
		AppendString("email", strconv.FormatUint(scramble(n), 36)+"@example.com").
		AppendDateTime("created", firstDate+int64(n)*10).
		AppendInt32("region", int32(n%100)).
		AppendInt64("version", int64(version))
	if d.arrayLength > 0 {
		readings := bsoncore.NewArrayBuilder()
		for i := range d.arrayLength {
			readings.AppendInt32(int32(n + i))
		}
		document.AppendArray("readings", readings.Build())
	}
	start, size := int(scramble(n+version)%(largestDocument/2)), d.documentBytes()
	if n < d.documents && n >= d.documents-d.largeAtEnd {
		size = largeBytes
	}
	return document.AppendString("text", string(prose[start:start+size-fieldBytes])).Build()
}

func pick(from []bson.Raw, n int) []byte { return from[scramble(n)>>32%uint64(len(from))] }

// realisticDataset takes its samples from a folder, or without one generates them.
func realisticDataset(folder string) (dataset, error) {
	set, err := samples.Generate(1)
	if folder != "" {
		set, err = samples.Read(folder)
	}
	for _, documents := range [][]bson.Raw{set.Accounts, set.Theaters} {
		for n, sample := range documents {
			fields, _ := bsoncore.Document(sample).Elements()
			embedded := bsoncore.NewDocumentBuilder()
			for _, field := range fields {
				if field.Key() != "_id" {
					embedded.AppendValue(field.Key(), field.Value())
				}
			}
			documents[n] = bson.Raw(embedded.Build())
		}
	}
	return dataset{id: objectID, samples: &set}, err
}

// load creates the collections, fills them, and then indexes them.
func (d dataset) load(ctx context.Context, client *mongo.Client) error {
	db := client.Database(database)
	err := inParallel(ctx, d.collectionCount(), func(ctx context.Context, number int) error {
		return d.create(ctx, db, collectionName(number))
	})
	if err != nil {
		return fmt.Errorf("create the collections: %w", err)
	}
	filling := writes{count: d.documents, operation: func(d dataset, n int) bsoncore.Document { return d.insert(n) }}
	if err := filling.send(ctx, client, d); err != nil || d.indexes == nil {
		return err
	}
	return inParallel(ctx, d.collectionCount(), func(ctx context.Context, number int) error {
		_, err := db.Collection(collectionName(number)).Indexes().CreateMany(ctx, d.indexes)
		return err
	})
}

func (d dataset) create(ctx context.Context, db *mongo.Database, name string) error {
	if d.shards == 0 {
		return db.RunCommand(ctx, append(bson.D{{Key: "create", Value: name}}, d.options...)).Err()
	}
	return db.Client().Database("admin").RunCommand(ctx, bson.D{
		{Key: "shardCollection", Value: database + "." + name}, {Key: "key", Value: bson.M{"_id": "hashed"}},
	}).Err()
}

// inParallel runs count jobs, a few at a time, until one fails.
func inParallel(ctx context.Context, count int, job func(ctx context.Context, number int) error) error {
	jobs, running := errgroup.WithContext(ctx)
	jobs.SetLimit(4)
	for number := 0; number < count && running.Err() == nil; number++ {
		jobs.Go(func() error { return job(running, number) })
	}
	return cmp.Or(jobs.Wait(), ctx.Err())
}
