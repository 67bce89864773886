//go:build long

package integration

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

const (
	wanderers        = 300
	wanderingWriters = 3
)

func newWanderer(random *rand.Rand, id int) bson.D {
	return bson.D{{Key: "_id", Value: id}, {Key: "k", Value: random.IntN(100)}, {Key: "other", Value: random.IntN(100)}, {Key: "pad", Value: deltaPadding}}
}

// wander does one write to a document of db.c, which mostly changes its key k or the field other.
func wander(ctx context.Context, c *mongo.Collection, random *rand.Rand, id int) error {
	var current struct{ K *int }
	if err := c.FindOne(ctx, bson.M{"_id": id}).Decode(&current); errors.Is(err, mongo.ErrNoDocuments) {
		_, err = c.InsertOne(ctx, newWanderer(random, id))
		return err
	} else if err != nil {
		return err
	}
	filter, value := bson.M{"_id": id, "k": current.K}, random.IntN(100)
	updates := []bson.M{
		{"$set": bson.M{"k": value}},
		{"$set": bson.M{"k": value}, "$inc": bson.M{"n": 1}},
		{"$set": bson.M{"other": value}},
		{"$unset": bson.M{[]string{"k", "other"}[value%2]: 1}},
		{"$push": bson.M{"log": value}},
	}
	var err error
	switch choice := random.IntN(len(updates) + 2); choice {
	case len(updates):
		_, err = c.ReplaceOne(ctx, filter, newWanderer(random, id))
	case len(updates) + 1:
		_, err = c.DeleteOne(ctx, filter)
	default:
		_, err = c.UpdateOne(ctx, filter, updates[choice])
	}
	return err
}

// keepWandering writes until stop is called, in transactions that often touch one document twice.
// Each writer has its own documents, so that no _id gets onto two shards.
func (s side) keepWandering() (stop func()) {
	ctx, c := s.t.Context(), s.collection("db.c")
	running, cancel := context.WithCancel(ctx)
	limiter, drawn := rate.NewLimiter(40, 1), seed(s.t)
	var writers errgroup.Group
	var commits atomic.Int64
	for writer := range wanderingWriters {
		random := rand.New(rand.NewPCG(drawn, uint64(writer)))
		transaction := func(ctx context.Context) (_ any, err error) {
			first := random.IntN([]int{5, wanderers/wanderingWriters - 1}[random.IntN(2)])
			for writes := 1 + random.IntN(3); writes > 0 && err == nil; writes-- {
				err = wander(ctx, c, random, (first+random.IntN(2))*wanderingWriters+writer)
			}
			return nil, err
		}
		writers.Go(func() error {
			return s.Client.UseSession(ctx, func(ctx context.Context) error {
				for limiter.Wait(running) == nil {
					// A document cannot move to a shard that still has its orphan.
					if _, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, transaction); err == nil {
						commits.Add(1)
					} else if !mongo.IsDuplicateKeyError(err) {
						return err
					}
				}
				return nil
			})
		})
	}
	s.t.Cleanup(func() { cancel(); _ = writers.Wait() }) // The end of the test cancels its writes.
	return func() {
		cancel()
		require.NoError(s.t, writers.Wait())
		require.Positive(s.t, commits.Load())
	}
}

// replicateWanderers kills runs at random while documents change shards. A low rate makes
// small batches, which then end between the two halves of a move.
func (p *pair) replicateWanderers(args ...string) {
	p.t.Helper()
	w := workload.Workload{Seed: seed(p.t)}
	random := rand.New(rand.NewPCG(w.Seed, 0))
	p.source.administer("db", splitAcross("c", `{"k": 1}`, `{"k": 50}`)...)
	p.source.administer("db", `{"createIndexes": "c", "indexes": [{"name": "other_1", "key": {"other": 1}}]}`)
	documents := make([]bson.D, wanderers)
	for id := range documents {
		documents[id] = newWanderer(random, id)
	}
	_, err := p.source.collection("db.c").InsertMany(p.t.Context(), documents)
	require.NoError(p.t, err)
	p.run(append([]string{"start"}, args...)...)
	stop := p.source.keepWandering()
	var moves atomic.Int64
	stopSource, stopTarget := p.source.keepMovingChunks(&moves), p.target.keepMovingChunks(&moves)

	p.killAtRandom(w, 8, "--max-rate=150")
	p.settle("--instance-id=victim", "--max-rate=300")
	p.run("verify")
	p.killAtRandom(w, 6, "--max-rate=20")
	p.run("repair", "--instance-id=victim")
	assert.Empty(p.t, p.status().Repair.Differences)
	p.killAtRandom(w, 4)

	stop()
	stopSource()
	stopTarget()
	p.settle("--instance-id=victim")
	p.requireVerifiedCopyThroughFinalize()
}

func isLevelOnlyWhenQuiet(p *pair) {
	w := p.load(workload.Workload{})
	p.source.shardWorkload("shop")
	stop := p.keepWriting(w)
	p.settle()
	for range 3 {
		if p.shortRun().Status.Level {
			require.NoError(p.t, w.CheckBalance(p.t.Context(), p.target.Client))
		}
	}
	assert.Contains(p.t, p.exits(invoke.ExitNeedsPerson, "finalize").Output(), "--force")
	stop()

	p.await("a run ends level", func() bool { return p.shortRun().Status.Level })

	p.requireLevel(w)
	p.run("finalize")
	p.requireFinalCopy()
}

func arrangesAcrossShortRuns(p *pair) {
	for _, database := range []string{"a", "b", "c"} {
		p.source.administer(database, keyCases["unique"].first...)
		p.source.administer(database, keyed("plain", `"k": %d`))
	}
	p.run("start")

	p.killAtRandom(workload.Workload{Seed: seed(p.t)}, 6)
	p.shortRunsUntilSynced("--instance-id=victim")

	p.finishSharded()
	for _, database := range []string{"a", "b", "c"} {
		assert.NotContains(p.t, p.target.spread(database+".c", `{}`), int64(0))
	}
}
