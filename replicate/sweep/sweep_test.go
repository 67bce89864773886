package sweep

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/activity"
	"pcsm/replicate/cluster"
	"pcsm/replicate/pace"
)

func document(id, shard int32) bson.Raw {
	return bson.Raw(bsoncore.NewDocumentBuilder().AppendInt32("_id", id).AppendInt32("shard", shard).Build())
}

func TestAStepNeverEndsBetweenTwoDocumentsWithOneID(t *testing.T) {
	docs := []bson.Raw{document(1, 0), document(2, 0), document(2, 1), document(3, 0)}
	size := len(docs[0])

	assert.Equal(t, 3, stepLength(docs, 2*size, false))
	assert.Equal(t, 1, stepLength(docs[:3], 100*size, false))
	assert.Equal(t, -1, stepLength(docs[1:3], 1, false))
	assert.Equal(t, 4, stepLength(docs, 100*size, true))
}

func TestDocumentsWithOneIDAreMatchedByTheirShardKey(t *testing.T) {
	docs := []bson.Raw{document(1, 0), document(2, 0), document(2, 1)}
	m := newMatcher(docs, bsoncore.NewDocumentBuilder().AppendInt32("shard", 1).Build())

	assert.Equal(t, docs[2], m.match(document(2, 1)))
	assert.Equal(t, docs[0], m.match(document(1, 7)))
	assert.Nil(t, m.match(document(2, 7)))
	assert.Nil(t, m.match(document(3, 0)))
	assert.Equal(t, []bool{true, false, true}, m.matched)
}

func TestASlowStepMakesTheNextOnesFitTheLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &pass{Sweeper: &Sweeper{Pace: pace.New(0, activity.New())}, target: &cluster.Cluster{}, slots: make(chan int, 3)}
		first, held := p.stepBytes(), p.weigh(p.share())

		assert.NoError(t, p.timed(first, first, func() (int, error) { time.Sleep(10 * p.Pace.Aim()); return 0, nil }))

		assert.InDelta(t, first/10, p.stepBytes(), 1)
		assert.InDelta(t, held, p.weigh(p.share()), 1, "as many walkers run as before")
		assert.EqualValues(t, memoryUnits, p.weigh(16<<20), "the largest document runs alone")
	})
}

func TestAReadWithoutASnapshotIsPutOffAndNamesTheSetting(t *testing.T) {
	later, putOff := errors.AsType[needsLaterTime](fromSource(mongo.CommandError{Code: cluster.SnapshotTooOld}))
	assert.True(t, putOff)
	assert.ErrorContains(t, later.explained(), "minSnapshotHistoryWindowInSeconds")

	_, putOff = errors.AsType[needsLaterTime](fromSource(mongo.CommandError{Code: cluster.Unauthorized}))
	assert.False(t, putOff)
}
