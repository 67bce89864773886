//go:build long

package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/compare"
	"pcsm/integration/model"
)

const moveGap = 500 * time.Millisecond

// keepMovingChunks moves a random chunk to a random shard, again and again, until stop is called.
// The server refuses a move that meets a schema change, so it counts those that it made.
func (s side) keepMovingChunks(moves *atomic.Int64) (stop func()) {
	ctx, random := s.t.Context(), rand.New(rand.NewPCG(seed(s.t), 0))
	stopping := make(chan struct{})
	var mover sync.WaitGroup
	mover.Go(func() {
		for s.Config != nil {
			select {
			case <-stopping:
				return
			case <-time.After(moveGap):
			}
			var chunks []struct {
				Min, Max   bson.Raw
				Collection struct {
					Name string `bson:"_id"`
				}
			}
			cursor, err := s.collection("config.chunks").Aggregate(ctx, []bson.M{
				{"$lookup": bson.M{"from": "collections", "localField": "uuid", "foreignField": "uuid", "as": "collection"}},
				{"$unwind": "$collection"},
				{"$match": bson.M{"collection._id": bson.M{"$not": bson.Regex{Pattern: `^config\.`}}}},
			})
			if err != nil || cursor.All(ctx, &chunks) != nil || len(chunks) == 0 {
				continue
			}
			chunk, to := chunks[random.IntN(len(chunks))], s.Shards[random.IntN(len(s.Shards))]
			if err := s.Client.Database("admin").RunCommand(ctx, bson.D{
				{Key: "moveChunk", Value: chunk.Collection.Name}, {Key: "bounds", Value: bson.A{chunk.Min, chunk.Max}}, {Key: "to", Value: to.Name},
			}).Err(); err == nil {
				moves.Add(1)
			} else {
				s.t.Logf("a chunk of %s did not move: %v", chunk.Collection.Name, err)
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(stopping)
		mover.Wait()
	})
	s.t.Cleanup(stop)
	return stop
}

// shardedHistory is a random history in which collections are sharded again soon after
// they are dropped, so that most transactions cross shards, and in which primary shards move.
func (s side) shardedHistory(steps int) model.History {
	drawn := seed(s.t)
	history, random := model.Histories(model.Options{Steps: steps}).Example(int(drawn)), rand.New(rand.NewPCG(drawn, 1))
	var all []model.Step
	admin := func(format string, first, second string) {
		all = append(all, model.Step{Action: model.Run, Commands: []model.Command{{Database: "admin", Text: fmt.Sprintf(format, first, second)}}})
	}
	for n, step := range history.Steps {
		if n%60 == 0 {
			for _, namespace := range []string{"one.c", "one.d", "two.c"} {
				admin(`{"shardCollection": %q, "key": {"_id": %s}}`, namespace, `"hashed"`)
			}
		}
		if n%200 == 150 {
			// A shard aborts when movePrimary brings it a capped collection that is over its cap.
			for _, name := range []string{"c", "d", "e"} {
				widen := model.Command{Database: "one", Text: fmt.Sprintf(`{"collMod": %q, "cappedSize": 1048576, "cappedMax": 0}`, name)}
				all = append(all, model.Step{Action: model.Run, Commands: []model.Command{widen}})
			}
			admin(`{"movePrimary": %q, "to": %q}`, "one", s.Shards[random.IntN(len(s.Shards))].Name)
		}
		// mongos 8.0 aborts on a replacement that has a field with no name.
		step.Commands = slices.DeleteFunc(step.Commands, func(c model.Command) bool {
			return strings.Contains(c.Text, `"u": {"_id"`) && strings.Contains(c.Text, `"": `)
		})
		if len(step.Commands) > 0 || step.Action != model.Run && step.Action != model.Commit && step.Action != model.Abort {
			all = append(all, step)
		}
	}
	history.Steps = all
	return history
}

func (r shardedRoute) runRandomHistories(count int) {
	for n := range count {
		r.run("random history "+strconv.Itoa(n), func(p *pair) {
			const steps = 500
			run := &modelRun{pair: p, history: p.source.shardedHistory(steps)}
			defer func() { p.t.Log(strings.Join(run.played, "\n")) }()
			var moves atomic.Int64
			stopSource, stopTarget := p.source.keepMovingChunks(&moves), p.target.keepMovingChunks(&moves)

			for _, step := range append(run.history.Steps, model.Step{Action: model.Verify}) {
				run.take(step)
				// Schema changes can come so thick that every move meets one.
				if run.begun && moves.Load() == 0 && len(step.Commands) > 0 && strings.Contains(step.Commands[0].Text, "shardCollection") {
					time.Sleep(2 * moveGap)
				}
			}

			stopSource()
			stopTarget()
			assert.Positive(p.t, moves.Load(), "no chunk moved")
			assert.Greater(p.t, run.accepted, steps/3)
			p.run("finalize", "--force", modelInstance)
			assert.NoError(p.t, p.compare(compare.Options{Selected: run.history.Selects}))
		})
	}
}
