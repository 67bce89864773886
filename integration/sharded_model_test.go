//go:build long

package integration

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/bson"
)

// keepMovingChunks moves a random chunk to a random shard, again and again, until stop is called.
// The server refuses a move that meets a schema change, so stop says how many there were.
func (s side) keepMovingChunks() (stop func() (moves int)) {
	ctx, random := s.t.Context(), rand.New(rand.NewPCG(seed(s.t), 0))
	stopping, moves := make(chan struct{}), 0
	var mover sync.WaitGroup
	mover.Go(func() {
		for s.Config != nil {
			select {
			case <-stopping:
				return
			case <-time.After(500 * time.Millisecond):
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
			if s.Client.Database("admin").RunCommand(ctx, bson.D{
				{Key: "moveChunk", Value: chunk.Collection.Name}, {Key: "bounds", Value: bson.A{chunk.Min, chunk.Max}}, {Key: "to", Value: to.Name},
			}).Err() == nil {
				moves++
			}
		}
	})
	stop = sync.OnceValue(func() int {
		close(stopping)
		mover.Wait()
		return moves
	})
	s.t.Cleanup(func() { stop() })
	return stop
}

// runRandomHistories begins each with hashed collections, so that most of its transactions cross shards.
func (r shardedRoute) runRandomHistories(count int) {
	for n := range count {
		r.run("random history "+strconv.Itoa(n), func(p *pair) {
			for _, namespace := range []string{"one.c", "one.d", "one.e", "two.c", "two.e"} {
				p.source.do("admin", fmt.Sprintf(`{"shardCollection": %q, "key": {"_id": "hashed"}}`, namespace))
			}
			stopSource, stopTarget := p.source.keepMovingChunks(), p.target.keepMovingChunks()
			p.testRandomHistory(600)
			assert.Positive(p.t, stopSource()+stopTarget(), "no chunk moved")
		})
	}
}
