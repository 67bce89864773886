package main

import (
	"context"
	"fmt"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"pcsm/integration/proxy"
)

// bareLoop sends documents that are ready in memory to the target, over the tools' link, and does nothing else.
// It is the bound for any clone: with fenced, for one whose documents commit with a checkpoint.
type bareLoop struct {
	*track
	client  *mongo.Client
	steps   [][]bson.Raw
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
		name := map[bool]string{true: "bare loop of transactions", false: "bare loop of plain inserts"}[fenced]
		all = append(all, contender{name, func(ctx context.Context, t *track) (runner, error) {
			return t.newBareLoop(ctx, writers, fenced)
		}})
	}
	return all
}

func (t *track) newBareLoop(ctx context.Context, writers int, fenced bool) (runner, error) {
	const bytesInFlight = 12 << 20
	opts := options.Client().ApplyURI(t.target.toolURI).SetMaxConnecting(uint64(writers))
	if t.targetLink != (proxy.Shape{}) {
		opts.SetCompressors([]string{"zstd"})
	}
	client, err := mongo.Connect(opts)
	if err != nil {
		return nil, err
	}
	t.cleanups = append(t.cleanups, func() { _ = client.Disconnect(context.Background()) }) // Its server goes next.
	b := bareLoop{track: t, client: client, writers: writers, fenced: fenced, steps: make([][]bson.Raw, 1)}
	for n, bytes := 0, 0; n < max(t.data.documents, t.backlog.count); n++ {
		if bytes > bytesInFlight/writers {
			b.steps, bytes = append(b.steps, nil), 0
		}
		doc := bson.Raw(t.data.document(n, 0))
		b.steps[len(b.steps)-1], bytes = append(b.steps[len(b.steps)-1], doc), bytes+len(doc)
	}
	if err := t.data.create(ctx, client.Database(database), collectionName(0)); err != nil {
		return nil, err
	}
	return b, client.Database("bare").CreateCollection(ctx, "checkpoints")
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

func (b bareLoop) send(ctx context.Context, writer int, docs []bson.Raw) error {
	insert := func(ctx context.Context) error {
		return b.client.Database(database).RunCommand(ctx, bson.D{
			{Key: "insert", Value: collectionName(0)}, {Key: "documents", Value: docs}, {Key: "ordered", Value: false},
		}).Err()
	}
	if !b.fenced {
		return insert(ctx)
	}
	return b.client.UseSession(ctx, func(ctx context.Context) error {
		_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) {
			_, err := b.client.Database("bare").Collection("checkpoints").UpdateByID(ctx, writer, bson.M{"$inc": bson.M{"commits": 1}}, options.UpdateOne().SetUpsert(true))
			if err != nil {
				return nil, err
			}
			return nil, insert(ctx)
		})
		return err
	})
}
