package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"pcsm/integration/proxy"
)

// bareLoop sends commands that are ready in memory to the target, over the tools' link, and does nothing else.
// It is the bound for any tool: with fenced, for one whose documents commit with a checkpoint.
type bareLoop struct {
	*track
	client  *mongo.Client
	steps   []bson.D
	writers int
	fenced  bool
}

func (s *stage) bareLoops() (all []contender) {
	writers := 3
	if link := s.targetLink; link.RatePerConnection > 0 {
		writers = 24
	} else if link != (proxy.Shape{}) {
		writers = 6
	}
	for _, fenced := range []bool{true, false} {
		name := map[bool]string{true: "bare loop of transactions", false: "bare loop of plain writes"}[fenced]
		all = append(all, contender{name, func(ctx context.Context, t *track) (runner, error) {
			return t.newBareLoop(ctx, writers, fenced)
		}})
	}
	return all
}

func (t *track) newBareLoop(ctx context.Context, writers int, fenced bool) (runner, error) {
	opts := options.Client().ApplyURI(t.target.toolURI).SetMaxConnecting(uint64(writers))
	if t.targetLink != (proxy.Shape{}) {
		opts.SetCompressors([]string{"zstd"})
	}
	client, err := mongo.Connect(opts)
	if err != nil {
		return nil, err
	}
	t.cleanups = append(t.cleanups, func() { _ = client.Disconnect(context.Background()) }) // Its server goes next.
	b := bareLoop{track: t, client: client, writers: writers, fenced: fenced}
	if t.backlog.count > 0 && t.data.documents > 0 {
		b.steps, err = b.changes()
		err = errors.Join(err, t.data.load(ctx, t.target.Client))
	} else {
		b.steps, err = b.inserts(), t.data.create(ctx, client.Database(database), collectionName(0))
	}
	return b, errors.Join(err, client.Database("bare").CreateCollection(ctx, "checkpoints"))
}

func unordered(verb string, statements bson.E) bson.D {
	return bson.D{{Key: verb, Value: collectionName(0)}, statements, {Key: "ordered", Value: false}}
}

func (b bareLoop) inserts() (steps []bson.D) {
	const bytesInFlight = 12 << 20
	docs := make([]bson.Raw, max(b.data.documents, b.backlog.count))
	for n := range docs {
		docs[n] = bson.Raw(b.data.document(n, 0))
	}
	for some := range slices.Chunk(docs, 1+bytesInFlight/b.writers/len(docs[0])) {
		steps = append(steps, unordered("insert", bson.E{Key: "documents", Value: some}))
	}
	return steps
}

// changes takes a backlog of updates, or of deletes. It sorts as many at a time as a batch of pcsm's has, and groups deletes.
func (b bareLoop) changes() (steps []bson.D, err error) {
	const sortedAtOnce = 6000
	type change struct {
		Filter struct {
			ID int64 `bson:"_id"`
		}
		Update bson.Raw `bson:"updateMods"`
	}
	all := make([]change, b.backlog.count)
	for n := range all {
		if err := bson.Unmarshal(b.backlog.operation(b.data, n), &all[n]); err != nil {
			return nil, err
		}
		if (all[n].Update == nil) != (all[0].Update == nil) {
			return nil, errors.New("no bare loop takes mixed writes")
		}
	}
	for batch := range slices.Chunk(all, sortedAtOnce) {
		slices.SortStableFunc(batch, func(a, b change) int { return cmp.Compare(a.Filter.ID, b.Filter.ID) })
		for some := range slices.Chunk(batch, sortedAtOnce/b.writers) {
			var ids []int64
			var updates []bson.M
			for _, c := range some {
				ids, updates = append(ids, c.Filter.ID), append(updates, bson.M{"q": c.Filter, "u": c.Update})
			}
			step := unordered("update", bson.E{Key: "updates", Value: updates})
			if some[0].Update == nil {
				step = unordered("delete", bson.E{Key: "deletes", Value: []bson.M{{"q": bson.M{"_id": bson.M{"$in": ids}}, "limit": 0}}})
			}
			steps = append(steps, step)
		}
	}
	return steps, nil
}

func (b bareLoop) clone(ctx context.Context, m *meter) error {
	if m == nil {
		return nil
	}
	var next atomic.Int64
	writers, ctx := errgroup.WithContext(ctx)
	for writer := range b.writers {
		writers.Go(func() error {
			for step := next.Add(1) - 1; step < int64(len(b.steps)); step = next.Add(1) - 1 {
				if err := b.send(ctx, writer, b.steps[step]); err != nil {
					return fmt.Errorf("step %d: %w", step, err)
				}
			}
			return nil
		})
	}
	return writers.Wait()
}

func (b bareLoop) catchUp(ctx context.Context, m *meter) error { return b.clone(ctx, m) }

func (b bareLoop) send(ctx context.Context, writer int, step bson.D) error {
	if !b.fenced {
		return b.client.Database(database).RunCommand(ctx, step).Err()
	}
	return b.client.UseSession(ctx, func(ctx context.Context) error {
		_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
			_, err := b.client.Database("bare").Collection("checkpoints").UpdateByID(ctx, writer, bson.M{"$inc": bson.M{"commits": 1}}, options.UpdateOne().SetUpsert(true))
			if err != nil {
				return nil, err
			}
			return nil, b.client.Database(database).RunCommand(ctx, step).Err()
		})
		return err
	})
}
