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

// bareLoop sends commands to the target, over the tools' link, and does nothing else. It is the bound for any tool.
type bareLoop struct {
	*track
	bareKind
	client  *mongo.Client
	steps   []bareStep
	writers int
	placed  placement
}

// bareKind says whether documents commit with a checkpoint, and whether they are read from the source or are ready in memory.
type bareKind struct {
	name          string
	fenced, reads bool
	// byShard spares a sharded target the two-phase commit.
	byShard bool
}

const bareDatabase = "bare"

type (
	// bareCommands go by the database that has their checkpoint.
	bareCommands map[string]bson.D
	bareStep     func(context.Context) (bareCommands, error)
)

func ready(command bson.D) bareStep {
	return func(context.Context) (bareCommands, error) { return bareCommands{bareDatabase: command}, nil }
}

func (s *stage) bareLoops() (all []contender) {
	writers := 3
	for _, link := range []proxy.Shape{s.sourceLink, s.targetLink} {
		if link.RatePerConnection > 0 {
			writers = 24
		} else if link != (proxy.Shape{}) {
			writers = max(writers, 6)
		}
	}
	kinds := []bareKind{{name: "bare loop of transactions", fenced: true}, {name: "bare loop of plain writes"}}
	if s.backlog.count == 0 {
		kinds = append(kinds, bareKind{name: "bare copy in transactions", fenced: true, reads: true}, bareKind{name: "bare copy in plain writes", reads: true})
	}
	if s.backlog.count == 0 && s.data.shards > 0 {
		kinds = append(kinds, bareKind{name: "bare copy in transactions on one shard", fenced: true, reads: true, byShard: true})
	}
	for _, kind := range kinds {
		all = append(all, contender{kind.name, func(ctx context.Context, t *track) (runner, error) { return t.newBareLoop(ctx, kind, writers) }})
	}
	return all
}

func (t *track) connectBare(uri string, link proxy.Shape, connections int) (*mongo.Client, error) {
	opts := options.Client().ApplyURI(uri).SetMaxConnecting(uint64(connections))
	if link != (proxy.Shape{}) {
		opts.SetCompressors([]string{"zstd"})
	}
	client, err := mongo.Connect(opts)
	if err == nil {
		t.cleanups = append(t.cleanups, func() { _ = client.Disconnect(context.Background()) }) // Nothing depends on a tidy goodbye.
	}
	return client, err
}

func (t *track) newBareLoop(ctx context.Context, kind bareKind, writers int) (runner, error) {
	client, err := t.connectBare(t.target.toolURI, t.targetLink, writers)
	if err != nil {
		return nil, err
	}
	b := bareLoop{track: t, bareKind: kind, client: client, writers: writers}
	if t.backlog.count > 0 && t.data.documents > 0 {
		b.steps, err = b.changes()
		err = errors.Join(err, t.data.load(ctx, t.target.Client))
	} else {
		if err = t.data.create(ctx, client.Database(database), collectionName(0)); err == nil && kind.byShard {
			b.placed, err = t.place(ctx)
		}
		if err == nil {
			b.steps, err = b.inserts()
		}
	}
	return b, errors.Join(err, client.Database(bareDatabase).CreateCollection(ctx, "checkpoints"))
}

func unordered(verb string, statements bson.E) bson.D {
	return bson.D{{Key: verb, Value: collectionName(0)}, statements, {Key: "ordered", Value: false}}
}

func insertOf(docs []bson.Raw) bson.D {
	return unordered("insert", bson.E{Key: "documents", Value: docs})
}

func (b bareLoop) inserts() (steps []bareStep, err error) {
	const bytesInFlight = 12 << 20
	count, perStep := max(b.data.documents, b.backlog.count), 1+bytesInFlight/b.writers/len(b.data.document(0, 0))
	var source *mongo.Client
	if b.reads {
		source, err = b.connectBare(b.source.toolURI, b.sourceLink, b.writers)
	}
	for from := 0; from < count; from += perStep {
		to := min(count, from+perStep)
		if b.reads {
			steps = append(steps, b.copyOf(source, from, to))
			continue
		}
		var docs []bson.Raw
		for n := from; n < to; n++ {
			docs = append(docs, bson.Raw(b.data.document(n, 0)))
		}
		steps = append(steps, ready(insertOf(docs)))
	}
	return steps, err
}

// copyOf reads the documents with those numbers in one reply, in any order and at no snapshot.
func (b bareLoop) copyOf(source *mongo.Client, from, to int) bareStep {
	id := func(n int) bson.RawValue { return bson.Raw(b.data.key(n).Build()).Lookup("_id") }
	return func(ctx context.Context) (bareCommands, error) {
		cursor, err := source.Database(database).Collection(collectionName(0)).
			Find(ctx, bson.M{"_id": bson.M{"$gte": id(from), "$lt": id(to)}}, options.Find().SetBatchSize(int32(to-from+1)))
		if err != nil {
			return nil, err
		}
		var docs []bson.Raw
		for cursor.Next(ctx) {
			docs = append(docs, slices.Clone(cursor.Current))
		}
		if cursor.Err() == nil && len(docs) != to-from {
			return nil, errors.New("a bare copy needs one collection, with ascending ids")
		}
		return b.placed.divide(docs), cursor.Err()
	}
}

// changes takes a backlog of updates, or of deletes. It sorts as many at a time as a batch of pcsm's has, and groups deletes.
func (b bareLoop) changes() (steps []bareStep, err error) {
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
			steps = append(steps, ready(step))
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
				if err := b.take(ctx, writer, b.steps[step]); err != nil {
					return fmt.Errorf("step %d: %w", step, err)
				}
			}
			return nil
		})
	}
	return writers.Wait()
}

func (b bareLoop) catchUp(ctx context.Context, m *meter) error { return b.clone(ctx, m) }

func (b bareLoop) take(ctx context.Context, writer int, step bareStep) error {
	commands, err := step(ctx)
	for home, command := range commands {
		if err == nil {
			err = b.send(ctx, writer, home, command)
		}
	}
	return err
}

func (b bareLoop) send(ctx context.Context, writer int, home string, command bson.D) error {
	if !b.fenced {
		return b.client.Database(database).RunCommand(ctx, command).Err()
	}
	return b.client.UseSession(ctx, func(ctx context.Context) error {
		_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
			_, err := b.client.Database(home).Collection("checkpoints").UpdateByID(ctx, writer, bson.M{"$inc": bson.M{"commits": 1}}, options.UpdateOne().SetUpsert(true))
			if err != nil {
				return nil, err
			}
			return nil, b.client.Database(database).RunCommand(ctx, command).Err()
		})
		return err
	})
}
