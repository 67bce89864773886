package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/integration/cluster"
	"pcsm/integration/compare"
)

// markDatabase holds a document for the end of each phase of writing. It is
// replicated like any other, but writes to it are outside the timed span.
const markDatabase = "marks"

// stage is a benchmark's loaded source, which serves every contender and round.
type stage struct {
	settings
	benchmark
	source *cluster.Cluster
	// marks counts the marks so far, and loadedAt is the cluster time just after the first.
	marks    int64
	loadedAt bson.Timestamp
}

func newStage(ctx context.Context, settings settings, b benchmark) (*stage, error) {
	s := &stage{settings: settings, benchmark: b}
	var err error
	if s.source, err = s.startCluster(ctx, "source"); err != nil {
		return nil, err
	}
	if err = s.data.load(ctx, s.source.Client); err == nil {
		s.loadedAt, err = s.mark(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("load the source: %w", err), s.source.Close())
	}
	return s, nil
}

func (s *stage) startCluster(ctx context.Context, name string) (*cluster.Cluster, error) {
	// The oplog's size is a limit, not an allocation. No backlog may fall off it.
	return cluster.Start(ctx, cluster.Options{Name: name, Version: "8.0", Shards: s.data.shards, CacheGB: 2, OplogMB: 50_000})
}

func marks(c *cluster.Cluster) *mongo.Collection {
	return c.Client.Database(markDatabase).Collection(markDatabase)
}

// mark ends a phase of writing, and leaves the source with nothing to do.
func (s *stage) mark(ctx context.Context) (bson.Timestamp, error) {
	s.marks++
	if _, err := marks(s.source).InsertOne(ctx, bson.M{"_id": s.marks}); err != nil {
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
	return at, errors.Join(reply.Lookup("operationTime").Unmarshal(&at), settle(ctx, s.source))
}

// settle flushes a cluster now, or it would do so during someone's timed run.
func settle(ctx context.Context, c *cluster.Cluster) error {
	return c.Client.Database("admin").RunCommand(ctx, bson.M{"fsync": 1}).Err()
}

// included lists the selected namespaces. Empty means all.
func (s *stage) included() []string {
	if s.selected == "" {
		return nil
	}
	return []string{s.selected, markDatabase + "." + markDatabase}
}

// check compares the target's catalog and bytes with the source's.
func (s *stage) check(ctx context.Context, target *cluster.Cluster, finalized bool) error {
	return compare.Clusters(ctx, s.source.Client, target.Client, compare.Options{
		BeforeFinalize: !finalized,
		Selected:       func(namespace string) bool { return s.selected == "" || slices.Contains(s.included(), namespace) },
	})
}

// lastWrite is when a document or index of the benchmark's database was last committed, by the oplog.
func lastWrite(ctx context.Context, c *cluster.Cluster) (last time.Time, err error) {
	sets := c.Shards
	if c.ReplicaSet != nil {
		sets = []*cluster.ReplicaSet{c.ReplicaSet}
	}
	ours := bson.Regex{Pattern: `^` + database + `\.`}
	filter := bson.M{"$or": bson.A{bson.M{"ns": ours}, bson.M{"o.applyOps.ns": ours}}}
	newest := options.FindOne().SetSort(bson.M{"$natural": -1}).SetProjection(bson.M{"wall": 1})
	for _, set := range sets {
		var entry struct{ Wall time.Time }
		err := set.Members[0].Client.Database("local").Collection("oplog.rs").FindOne(ctx, filter, newest).Decode(&entry)
		if err != nil {
			return last, fmt.Errorf("find the last write on %s: %w", set.Name, err)
		}
		if entry.Wall.After(last) {
			last = entry.Wall
		}
	}
	return last, nil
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
