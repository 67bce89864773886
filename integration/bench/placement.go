package main

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// placement names, for the bytes of each _id, a database whose primary shard is the one that the target has for that document.
type placement map[string]string

// place makes those databases, each with its checkpoints.
func (t *track) place(ctx context.Context) (placement, error) {
	config := t.target.Client.Database("config")
	sharded, err := config.Collection("collections").FindOne(ctx, bson.M{"_id": database + "." + collectionName(0)}).Raw()
	if err != nil {
		return nil, err
	}
	var chunks []struct {
		Min   bson.Raw
		Shard string
	}
	cursor, err := config.Collection("chunks").Find(ctx, bson.M{"uuid": sharded.Lookup("uuid")}, options.Find().SetSort(bson.M{"min": 1}))
	if err == nil {
		err = cursor.All(ctx, &chunks)
	}
	placed := placement{}
	// Each chunk takes all from its start, and leaves the later ones to take theirs.
	for _, chunk := range chunks {
		err = errors.Join(err, placed.assign(ctx, t.source.Client, chunk.Min.Lookup("_id"), "bare-"+chunk.Shard))
	}
	for _, shard := range t.target.Shards {
		home := "bare-" + shard.Name
		err = errors.Join(err,
			t.target.Client.Database("admin").RunCommand(ctx, bson.D{{Key: "enableSharding", Value: home}, {Key: "primaryShard", Value: shard.Name}}).Err(),
			t.target.Client.Database(home).CreateCollection(ctx, "checkpoints"))
	}
	return placed, err
}

func (p placement) assign(ctx context.Context, source *mongo.Client, leastHash bson.RawValue, home string) error {
	cursor, err := source.Database(database).Collection(collectionName(0)).Find(ctx,
		bson.M{"$expr": bson.M{"$gte": bson.A{bson.M{"$toHashedIndexKey": "$_id"}, leastHash}}}, options.Find().SetProjection(bson.M{"_id": 1}))
	if err != nil {
		return err
	}
	for cursor.Next(ctx) {
		p[string(cursor.Current.Lookup("_id").Value)] = home
	}
	return cursor.Err()
}

// divide gives each database its documents. Without a placement, one gets all.
func (p placement) divide(docs []bson.Raw) bareCommands {
	if p == nil {
		return bareCommands{bareDatabase: insertOf(docs)}
	}
	parts, commands := map[string][]bson.Raw{}, bareCommands{}
	for _, doc := range docs {
		home := p[string(doc.Lookup("_id").Value)]
		parts[home] = append(parts[home], doc)
	}
	for home, part := range parts {
		commands[home] = insertOf(part)
	}
	return commands
}
