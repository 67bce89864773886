package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/proxy"
)

const linkedApp = "pcsm-linked"

func (l links) to(side string) *proxy.Proxy {
	return map[string]*proxy.Proxy{"source": l.source, "target": l.target}[side]
}

func testIsolation(t *testing.T, from string, isolate func(*proxy.Proxy) error) {
	r := newPair(t).beginTrial()
	l := r.newLinks()
	isolated := r.through(l, linkedApp).launchActive("isolated", shortestTTL)
	r.awaitProgress(isolated)

	require.NoError(t, isolate(l.to(from)))
	successor := r.launchActive("successor", endlessTTL)

	r.awaitProgress(isolated, successor)
	require.NoError(t, l.to(from).Heal())
	r.dismiss(successor)
	r.awaitProgress(isolated)
	r.requireIntact(isolated)
}

func TestAnActiveCutOffFromTheSourceGivesTheLeaseUp(t *testing.T) {
	testIsolation(t, "source", (*proxy.Proxy).Hang)
}

func TestLostAnswersAndDroppedConnectionsApplyNothingTwice(t *testing.T) {
	r := newPair(t).beginTrial()
	l := r.newLinks()
	active := r.through(l, linkedApp).launchActive("active", endlessTTL)
	before := r.leaseNow()
	loseACommitsAnswer := func() {
		awaitCommit, release := r.target.hold("hangBeforeCommitingTxn", nil)
		awaitCommit()
		require.NoError(t, l.target.LoseAnswers())
		since := r.target.now()
		release()
		r.await("the commit has succeeded", func() bool { return len(r.target.writesSince(since, `^shop\.`)) > 0 })
	}

	// The driver asks again, and hears that the commit has succeeded.
	loseACommitsAnswer()
	require.NoError(t, l.target.Heal())
	r.awaitProgress(active)

	// The driver's second try fails too, so only the checkpoint can tell.
	loseACommitsAnswer()
	awaitRetry, clear := r.target.failCommands(linkedApp, nil, bson.M{"closeConnection": true}, "commitTransaction")
	require.NoError(t, l.target.Heal())
	awaitRetry()
	clear()
	r.awaitProgress(active)

	// Four tries are more than an error gets that is not known to be transient.
	_, clear = r.target.failCommands(linkedApp, nil, unacknowledged(), "commitTransaction")
	r.await("write-concern errors have come", func() bool {
		r.requireRunning(active)
		return strings.Count(active.Log(), "waiting for replication timed out") >= 4
	})
	clear()
	r.awaitProgress(active)

	require.NoError(t, l.source.Heal())
	r.awaitProgress(active)

	assert.Equal(t, before, r.leaseNow())
	r.requireIntact(active)
}

func TestACursorKilledInTheCloneIsOpenedAgain(t *testing.T) {
	r := newPair(t).beginCloneTrial(1000)
	active := r.launchActive("active", endlessTTL, "--max-rate=200")

	r.await("a killed cursor has failed the clone", func() bool {
		cloned := r.status().InitialSync.CloneCompleted
		if strings.Contains(active.Log(), "clone shop.items") {
			return true
		}
		require.False(t, cloned, "the clone ended before a cursor could be killed")
		for _, id := range r.source.idleCursors("shop.items") {
			r.source.do("shop", fmt.Sprintf(`{"killCursors": "items", "cursors": [{"$numberLong": "%d"}]}`, id))
		}
		return false
	})

	r.requireIntact(active)
}

func (s side) idleCursors(namespace string) (ids []int64) {
	s.t.Helper()
	cursor, err := s.Client.Database("admin").Aggregate(s.t.Context(), []bson.M{
		{"$currentOp": bson.M{"idleCursors": true}}, {"$match": bson.M{"type": "idleCursor", "ns": namespace}},
	})
	require.NoError(s.t, err)
	for cursor.Next(s.t.Context()) {
		ids = append(ids, cursor.Current.Lookup("cursor", "cursorId").Int64())
	}
	require.NoError(s.t, cursor.Err())
	return ids
}
