package preflight

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/sharding"
)

const (
	keySamples = 1000
	// A smaller collection says too little about its key.
	fewestSamples = 100
	// A key has few values if the sample has this many documents for each.
	samplesPerValue = 10
	dominantShare   = 0.25
	// Of neighbours in a key's order, half were inserted in that order by chance.
	risingShare = 0.9
)

// sample returns the key and the record id of random documents, in the key's order.
func (a *adviser) sample(ctx context.Context, key []byte) ([]bson.Raw, error) {
	chosen, err := a.source.All(ctx, a.ns.DB, cluster.Command("aggregate", a.ns.Name).With(bson.M{
		"pipeline": []bson.M{{"$sample": bson.M{"size": keySamples}}, {"$project": bson.M{"_id": 1}}}, "cursor": bson.M{},
	}))
	if err != nil || len(chosen) == 0 {
		return nil, err
	}
	ids := make([]bson.RawValue, len(chosen))
	for n, doc := range chosen {
		ids[n] = doc.Lookup("_id")
	}
	var order bson.D
	for _, p := range sharding.Parts(key) {
		order = append(order, bson.E{Key: p.Field, Value: 1})
	}
	// $sample cannot show record ids.
	return a.source.All(ctx, a.ns.DB, cluster.Command("find", a.ns.Name).With(bson.M{
		"filter": bson.M{"_id": bson.M{"$in": ids}}, "projection": order, "sort": order, "showRecordId": true, "hint": bson.M{"_id": 1},
	}))
}

func (a *adviser) judgeKey(ctx context.Context, role string, key []byte) error {
	docs, err := a.sample(ctx, key)
	if err != nil || len(docs) == 0 {
		return err
	}
	subject, fields := "the "+role+" "+describe(key), sharding.Parts(key)
	counts, commonest := map[string]int{}, 0
	for _, doc := range docs {
		var text strings.Builder
		for _, p := range fields {
			value := valueAt(doc, p.Field)
			if value.Type == bsoncore.TypeArray {
				a.say(subject+" meets an array, which a shard key cannot hold", "choose other fields: such a document would stop the replication")
				return nil
			}
			text.WriteString(rawbson.Describe(value) + ",")
		}
		counts[text.String()]++
		commonest = max(commonest, counts[text.String()])
	}
	if len(docs) < fewestSamples {
		return nil
	}
	const finer = "documents with one value cannot be split over shards: add a field to the key, with --shard-key"
	if share := float64(commonest) / float64(len(docs)); len(counts)*samplesPerValue < len(docs) {
		a.say(fmt.Sprintf("%s has only %d values in %d sampled documents", subject, len(counts), len(docs)), finer)
	} else if share > dominantShare {
		a.say(fmt.Sprintf("%s has one value in %.0f%% of the sampled documents", subject, 100*share), finer)
	}
	if fields[0].Kind != "hashed" && rises(docs, fields[0].Field) {
		a.say(subject+" only rises, so every insert goes to one shard", "hash it, or put a field with even values first, with --shard-key")
	}
	return nil
}

// valueAt follows a dotted path, as far as the first array. What is missing counts as null.
func valueAt(doc bson.Raw, path string) bsoncore.Value {
	value := bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: doc}
	for field := range strings.SplitSeq(path, ".") {
		parent, _ := value.DocumentOK()
		if value = parent.Lookup(field); value.Type == 0 {
			return bsoncore.Value{Type: bsoncore.TypeNull}
		} else if value.Type == bsoncore.TypeArray {
			break
		}
	}
	return value
}

// rises says that documents in the order of a field are also in the order of their insertion.
func rises(docs []bson.Raw, field string) bool {
	steps, later := 0, 0
	for n := 1; n < len(docs); n++ {
		if !valueAt(docs[n-1], field).Equal(valueAt(docs[n], field)) {
			steps++
			if bytes.Compare(insertionOrder(docs[n-1]), insertionOrder(docs[n])) < 0 {
				later++
			}
		}
	}
	return steps >= fewestSamples/2 && float64(later) > risingShare*float64(steps)
}

// insertionOrder prefers an ObjectId, which begins with its time, to a record id, which holds only within one shard.
func insertionOrder(doc bson.Raw) []byte {
	if id, ok := doc.Lookup("_id").ObjectIDOK(); ok {
		return id[:]
	}
	record, _ := doc.Lookup("$recordId").AsInt64OK()
	return binary.BigEndian.AppendUint64(nil, uint64(record))
}

func describe(doc []byte) string {
	return rawbson.Describe(bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: doc})
}
