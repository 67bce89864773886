package replicate

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestABurstStandsOutFromACollectionsUsualSecond(t *testing.T) {
	seconds := func(usual int64, others map[uint32]int64) (all []Loss) {
		for second := range uint32(600) {
			if count := cmp.Or(others[second], usual); count > 0 {
				all = append(all, Loss{At: bson.Timestamp{T: second, I: 1}, Count: count})
			}
		}
		return all
	}
	burst := func(second uint32, count int64) []Loss {
		return []Loss{{At: bson.Timestamp{T: second, I: 1}, Count: count}}
	}

	assert.Empty(t, bursts(seconds(500, map[uint32]int64{9: 1200}), 600), "a busy collection")
	assert.Empty(t, bursts(seconds(0, map[uint32]int64{9: 30, 20: 90}), 600), "a few writes")
	assert.Equal(t, burst(100, 21_500), bursts(seconds(500, map[uint32]int64{100: 1500, 101: 20_000}), 600))
	assert.Equal(t, burst(9, 203), bursts(seconds(0, map[uint32]int64{5: 1, 9: 3, 10: 200}), 600))
}
