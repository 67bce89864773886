package lease

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// Write is one to a collection of the lease's database.
type Write struct {
	Collection string
	Model      mongo.WriteModel
}

// updateSlot says whether the filter matched. If not, the caller's transaction must be aborted.
// It sends the command itself, as the errors of the driver's own bulkWrite lack the labels of a transaction.
func (e *Election) updateSlot(ctx context.Context, filter bson.M, update Update, gathered []Write) (matched bool, err error) {
	if len(gathered) == 0 {
		result, err := e.db.Collection(SlotCollection).UpdateOne(ctx, filter, update)
		return err == nil && result.MatchedCount > 0, err
	}
	var ops []bson.D
	var namespaces []bson.M
	numbers := map[string]int{}
	for _, write := range append([]Write{{SlotCollection, &mongo.UpdateOneModel{Filter: filter, Update: update}}}, gathered...) {
		if _, known := numbers[write.Collection]; !known {
			numbers[write.Collection], namespaces = len(namespaces), append(namespaces, bson.M{"ns": e.db.Name() + "." + write.Collection})
		}
		ops = append(ops, bulkOp(write.Model, numbers[write.Collection]))
	}
	var reply struct {
		Cursor struct {
			Results []struct {
				OK, N, Code int
				Errmsg      string
			} `bson:"firstBatch"`
		}
	}
	err = e.db.Client().Database("admin").RunCommand(ctx, bson.D{
		{Key: "bulkWrite", Value: 1}, {Key: "ops", Value: ops}, {Key: "nsInfo", Value: namespaces}, {Key: "cursor", Value: bson.M{"batchSize": len(ops) + 1}},
	}).Decode(&reply)
	results := reply.Cursor.Results
	if err != nil || len(results) > 0 && results[0].OK == 1 && results[0].N == 0 {
		return false, err
	}
	for _, result := range results {
		if result.OK != 1 {
			return false, mongo.WriteException{WriteErrors: mongo.WriteErrors{{Code: result.Code, Message: result.Errmsg}}}
		}
	}
	if len(results) < len(ops) {
		return false, fmt.Errorf("the server answered only %d of %d writes", len(results), len(ops))
	}
	return true, nil
}

func bulkOp(model mongo.WriteModel, namespace int) bson.D {
	op := func(verb string, fields ...bson.E) bson.D {
		return append(bson.D{{Key: verb, Value: namespace}}, fields...)
	}
	multi := bson.E{Key: "multi", Value: true}
	switch m := model.(type) {
	case *mongo.InsertOneModel:
		return op("insert", bson.E{Key: "document", Value: m.Document})
	case *mongo.ReplaceOneModel:
		return op("update", bson.E{Key: "filter", Value: m.Filter}, bson.E{Key: "updateMods", Value: m.Replacement}, bson.E{Key: "upsert", Value: m.Upsert != nil && *m.Upsert})
	case *mongo.UpdateOneModel:
		return op("update", bson.E{Key: "filter", Value: m.Filter}, bson.E{Key: "updateMods", Value: m.Update})
	case *mongo.UpdateManyModel:
		return op("update", bson.E{Key: "filter", Value: m.Filter}, bson.E{Key: "updateMods", Value: m.Update}, multi)
	case *mongo.DeleteOneModel:
		return op("delete", bson.E{Key: "filter", Value: m.Filter})
	case *mongo.DeleteManyModel:
		return op("delete", bson.E{Key: "filter", Value: m.Filter}, multi)
	}
	return nil // The server refuses this.
}
