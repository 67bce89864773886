package stream

import (
	"context"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

const objectTooLarge = 10334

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
		return fmt.Errorf("a change to %s after %s is larger, with its _id, than a change stream can carry; "+
			"run `pcsm repair`, which copies the document directly", r.findOversized(ctx), r.complete)
	}
	return err
}

// findOversized names where the next event of about 16 MB happened.
func (r *reader) findOversized(ctx context.Context) string {
	const unknown = "a document"
	cursor, err := r.source.Open(ctx, "admin", r.command(1,
		bson.M{"$match": bson.M{"$expr": bson.M{"$gt": bson.A{eventSize, 16<<20 + 12<<10}}}}, bson.M{"$project": bson.M{"ns": 1}}))
	if err != nil {
		return unknown
	}
	defer cursor.Close()
	// mongos answers first with nothing.
	for range 3 {
		if docs, err := cursor.Next(ctx); err == nil && len(docs) > 0 {
			return (&change.Event{Raw: docs[0]}).Namespace().String()
		}
	}
	return unknown
}

// eventSize is an expression. The _id stands in the documentKey, and twice over in the hexadecimal token.
var eventSize = bson.M{"$add": bson.A{
	bson.M{"$bsonSize": bson.M{"$ifNull": bson.A{"$fullDocument", "$rawUpdateDescription", bson.M{}}}},
	bson.M{"$multiply": bson.A{3, bson.M{"$bsonSize": bson.M{"$ifNull": bson.A{"$documentKey", bson.M{}}}}}},
}}
