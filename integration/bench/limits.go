package main

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// limits each do half of a replicator's work, from this process and with no added round trip.
func (s *stage) limits() []contender {
	reads := contender{"reads alone", func(_ context.Context, t *track) (runner, error) { return readsAlone{t}, nil }}
	if s.selected != "" {
		return []contender{reads} // The source's writes are mostly ones that the target is spared.
	}
	return []contender{reads, {"writes alone", func(_ context.Context, t *track) (runner, error) { return writesAlone{t}, nil }}}
}

// readsAlone takes everything from the source and writes nothing.
type readsAlone struct{ *track }

func (r readsAlone) clone(ctx context.Context, m *meter) error {
	if m == nil {
		return nil
	}
	return inParallel(ctx, r.data.collectionCount(), func(ctx context.Context, number int) error {
		cursor, err := r.source.Client.Database(database).Collection(collectionName(number)).Find(ctx, bson.M{})
		if err != nil {
			return err
		}
		for cursor.Next(ctx) {
		}
		return cursor.Err()
	})
}

func (r readsAlone) catchUp(ctx context.Context, _ *meter) error {
	var pipeline mongo.Pipeline
	if r.selected != "" {
		selected := bson.A{markDatabase, r.selected[len(database+"."):]}
		pipeline = mongo.Pipeline{{{Key: "$match", Value: bson.M{"ns.coll": bson.M{"$in": selected}}}}}
	}
	// Without system events, the writes to a time series would not be read at all.
	stream, err := r.source.Client.Watch(ctx, pipeline, options.ChangeStream().
		SetStartAtOperationTime(&r.loadedAt).SetShowExpandedEvents(true).SetCustomPipeline(bson.M{"showSystemEvents": true}))
	if err != nil {
		return err
	}
	defer stream.Close(ctx)
	for stream.Next(ctx) {
		if name, _ := stream.Current.Lookup("ns", "db").StringValueOK(); name == markDatabase {
			return nil
		}
	}
	return stream.Err()
}

// writesAlone sends the source's own writes straight to the target.
type writesAlone struct{ *track }

func (w writesAlone) clone(ctx context.Context, _ *meter) error {
	return w.data.load(ctx, w.target.Client)
}

func (w writesAlone) catchUp(ctx context.Context, _ *meter) error {
	return w.backlog.send(ctx, w.target.Client, w.data)
}
