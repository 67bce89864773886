package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// hotItems get half of all writes, so that one batch often has several events for a document.
const hotItems = 10

func newItem(random *rand.Rand, id int) bson.D {
	return bson.D{
		{Key: "_id", Value: id},
		{Key: "count", Value: random.IntN(100)},
		{Key: "log", Value: bson.A{random.IntN(100), "created"}},
		{Key: "detail", Value: bson.D{{Key: "price", Value: random.Float64()}}},
		{Key: "padding", Value: padding[:random.IntN(len(padding))]},
	}
}

// write does one random operation.
func (w Workload) write(ctx context.Context, client *mongo.Client, random *rand.Rand) (err error) {
	id := random.IntN(w.documents() * 5 / 4)
	if random.IntN(2) == 0 {
		id = random.IntN(hotItems)
	}
	items, byID := w.database(client).Collection(Items), bson.M{"_id": id}
	switch choice := random.IntN(100); {
	case choice < 20:
		return transfer(ctx, w.database(client), random)
	case choice < 35:
		if _, err = items.InsertOne(ctx, newItem(random, id)); mongo.IsDuplicateKeyError(err) {
			_, err = items.InsertOne(ctx, newItem(random, random.Int()))
		}
	case choice < 65:
		_, err = items.UpdateOne(ctx, byID, operatorUpdate(random))
	case choice < 80:
		_, err = items.UpdateOne(ctx, byID, pipelineUpdate(random))
	case choice < 83:
		_, err = items.UpdateMany(ctx, bson.M{"_id": bson.M{"$gte": id, "$lt": id + 5}}, operatorUpdate(random))
		const queryPlanKilled = 175
		if server, ok := errors.AsType[mongo.ServerError](err); ok && server.HasErrorCode(queryPlanKilled) {
			return nil // A chunk has moved under it, and mongos does not repeat a write that is partly done.
		}
	case choice < 92:
		_, err = items.ReplaceOne(ctx, byID, newItem(random, id), options.Replace().SetUpsert(true))
		if mongo.IsDuplicateKeyError(err) {
			return nil // Another writer inserted it first.
		}
	default:
		_, err = items.DeleteOne(ctx, byID)
	}
	return err
}

// operatorUpdate favours updates that give another result when they are lost or applied twice.
func operatorUpdate(random *rand.Rand) bson.M {
	field, value := fmt.Sprint("field", random.IntN(5)), random.IntN(1000)
	updates := []bson.M{
		{"$inc": bson.M{"count": 1}},
		{"$inc": bson.M{"detail." + field: value}, "$push": bson.M{"log": value}},
		{"$push": bson.M{"log": bson.M{"$each": bson.A{value, field}, "$slice": -8}}},
		{"$pop": bson.M{"log": 1 - 2*(value%2)}},
		{"$set": bson.M{field: value}},
		{"$unset": bson.M{field: "", "detail." + field: ""}},
		{"$rename": bson.M{field: "renamed"}},
	}
	return updates[random.IntN(len(updates))]
}

// pipelineUpdate favours updates that change the order of fields or shorten an array.
func pipelineUpdate(random *rand.Rand) []bson.M {
	value := random.IntN(1000)
	pipelines := [][]bson.M{
		{{"$set": bson.M{"z": value}}, {"$set": bson.M{"b": value}}},
		{{"$unset": "count"}, {"$set": bson.M{"count": value}}},
		{{"$set": bson.M{"count": bson.M{"$add": bson.A{"$count", 1}}}}, {"$unset": bson.A{"z", "b"}}},
		{{"$set": bson.M{"log": bson.M{"$slice": bson.A{"$log", 1}}}}},
	}
	return pipelines[random.IntN(len(pipelines))]
}
