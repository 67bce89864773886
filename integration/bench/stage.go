package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/compare"
)

// markDatabase holds a document for the end of each phase of writing. It is
// replicated like any other, but writes to it are outside the timed span.
const markDatabase = "marks"

// stage is a benchmark's loaded source, which serves every contender and round.
type stage struct {
	settings
	benchmark
	source *site
	// marks counts the marks so far, and loadedAt is the cluster time just after the first.
	marks    int64
	loadedAt bson.Timestamp
}

func newStage(ctx context.Context, settings settings, b benchmark) (*stage, error) {
	s := &stage{settings: settings, benchmark: b}
	var err error
	if s.source, err = startSite(ctx, "source", b, b.sourceLink); err != nil {
		return nil, err
	}
	if err = s.data.load(ctx, s.source.Client); err == nil {
		s.loadedAt, err = s.mark(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("load the source: %w", err), s.source.close())
	}
	return s, nil
}

// mark ends a phase of writing, and leaves the source with nothing to do.
func (s *stage) mark(ctx context.Context) (bson.Timestamp, error) {
	s.marks++
	if _, err := s.source.marks().InsertOne(ctx, bson.M{"_id": s.marks}); err != nil {
		return bson.Timestamp{}, err
	}
	// A stream through mongos holds back its last events until every shard has written again.
	reply, err := s.source.Client.Database("admin").RunCommand(ctx, bson.D{
		{Key: "appendOplogNote", Value: 1}, {Key: "data", Value: bson.M{"mark": s.marks}},
	}).Raw()
	if err != nil {
		return bson.Timestamp{}, err
	}
	var at bson.Timestamp
	return at, errors.Join(reply.Lookup("operationTime").Unmarshal(&at), s.source.settle(ctx))
}

// included lists the selected namespaces. Empty means all.
func (s *stage) included() []string {
	if s.selected == "" {
		return nil
	}
	return []string{s.selected, markDatabase + "." + markDatabase}
}

// check compares the target's catalog and bytes with the source's.
func (s *stage) check(ctx context.Context, target *site, finalized bool) error {
	return compare.Clusters(ctx, s.source.Client, target.Client, compare.Options{
		BeforeFinalize: !finalized,
		Renamed:        target.nameOf,
		Selected:       func(namespace string) bool { return s.selected == "" || slices.Contains(s.included(), namespace) },
	})
}

// await polls often enough to time what it waits for, and gives up on an error.
func await(ctx context.Context, done func() (bool, error)) error {
	for {
		if finished, err := done(); finished || err != nil {
			return err
		}
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
