package stream

import (
	"context"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

const objectTooLarge, takenForDiff = 10334, 40532

// explain gives the way out of the errors that no retry can get past.
func (r *reader) explain(ctx context.Context, err error) error {
	switch {
	case cluster.HasCode(err, cluster.ChangeStreamHistoryLost) && strings.Contains(err.Error(), "removed shard"):
		return fmt.Errorf("a shard has been removed from the source since the checkpoint at %s, and its changes with it; "+
			"run `pcsm repair` to resume without copying everything again", r.complete)
	case cluster.HasCode(err, cluster.ChangeStreamHistoryLost):
		return fmt.Errorf("the source's oplog has rolled past the checkpoint at %s, so changes are lost; "+
			"run `pcsm repair` to resume without copying everything again", r.complete)
	case cluster.HasCode(err, objectTooLarge):
		// Splitting the event would not help: what overflows is the _id, which every fragment's token repeats.
		return r.blame(r.findOversized(ctx), "is larger, with its _id, than a change stream can carry")
	case cluster.HasCode(err, takenForDiff):
		return r.blame(r.findFalseDiff(ctx), "gives a document a field named $v, which this server's change stream takes for a malformed update")
	}
	return err
}

func (r *reader) blame(ns change.Namespace, trouble string) error {
	name := "a document"
	if !ns.IsZero() {
		name = catalog.Visible(ns).String()
	}
	return catalog.Fault{Namespace: catalog.Visible(ns), Err: fmt.Errorf(
		"a change to %s after %s %s; run `pcsm repair`, which copies the document directly", name, r.complete, trouble)}
}

// findFalseDiff asks the oplog for the next replacement of that kind, in a transaction or not.
func (r *reader) findFalseDiff(ctx context.Context) change.Namespace {
	hasVersion := bson.M{"$getField": bson.M{"field": bson.M{"$literal": "$v"}, "input": "$entry.o"}}
	found, _ := r.source.All(ctx, "local", cluster.Command("aggregate", "oplog.rs").With(bson.M{"cursor": bson.M{}, "pipeline": []bson.M{
		{"$match": bson.M{"ts": bson.M{"$gt": r.complete.Through}, "op": bson.M{"$in": bson.A{"u", "c"}}}},
		{"$project": bson.M{"entry": bson.M{"$ifNull": bson.A{"$o.applyOps", bson.A{"$$ROOT"}}}}}, {"$unwind": "$entry"},
		{"$match": bson.M{"entry.op": "u", "entry.o._id": bson.M{"$exists": true}, "$expr": hasVersion}},
		{"$project": bson.M{"ns": "$entry.ns"}}, {"$limit": 100},
	}}))
	for _, entry := range found {
		text, _ := entry.Lookup("ns").StringValueOK()
		if db, name, _ := strings.Cut(text, "."); r.selection.Has(db, name) {
			return change.Namespace{DB: db, Name: name}
		}
	}
	return change.Namespace{}
}

// findOversized names where the next event of about 16 MB happened.
func (r *reader) findOversized(ctx context.Context) (unknown change.Namespace) {
	cursor, err := r.source.Open(ctx, "admin", r.command(1,
		bson.M{"$match": bson.M{"$expr": bson.M{"$gt": bson.A{eventSize, 16<<20 + 12<<10}}}}, bson.M{"$project": bson.M{"ns": 1}}))
	if err != nil {
		return unknown
	}
	defer cursor.Close()
	// mongos answers first with nothing.
	for range 3 {
		if docs, err := cursor.Next(ctx); err == nil && len(docs) > 0 {
			return (&change.Event{Raw: docs[0]}).Namespace()
		}
	}
	return unknown
}

// eventSize is an expression. The _id stands in the documentKey, and twice over in the hexadecimal token.
var eventSize = bson.M{"$add": bson.A{
	bson.M{"$bsonSize": bson.M{"$ifNull": bson.A{"$fullDocument", "$rawUpdateDescription", bson.M{}}}},
	bson.M{"$multiply": bson.A{3, bson.M{"$bsonSize": bson.M{"$ifNull": bson.A{"$documentKey", bson.M{}}}}}},
}}
