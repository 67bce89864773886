package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

// lockWrites puts the primary under fsyncLock until the test ends.
func (s side) lockWrites() {
	s.t.Helper()
	primary := s.primary()
	s.do("admin", `{"fsync": 1, "lock": true}`)
	s.t.Cleanup(func() {
		_, err := primary.Admin(context.Background(), bson.D{{Key: "fsyncUnlock", Value: 1}})
		assert.NoError(s.t, err)
	})
}

func TestASourceUnderFsyncLockIsVerifiedAndFinalized(t *testing.T) {
	for command, requireCopy := range map[string]func(*pair){"verify": (*pair).requireCopy, "finalize": (*pair).requireFinalCopy} {
		t.Run(command, func(t *testing.T) {
			p := newPair(t)
			p.replicateConstraints()
			p.source.insert("db.c", `{"_id": 2, "email": "b"}`)
			// A stream passes a no-op only once there is a later entry, and under the lock none can be written.
			p.source.do("admin", `{"appendOplogNote": 1, "data": {"msg": "idle"}}`)
			p.source.lockWrites()

			p.run(command)

			requireCopy(p)
		})
	}
}

func TestNoOpsAreSentAgainAfterOneCouldNotTakeItsLock(t *testing.T) {
	const codeLockFailed = 107
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	holder := p.startHolder("holder")

	awaitHit, _ := p.source.failCommands(appName, bson.M{"times": 1}, bson.M{"errorCode": codeLockFailed}, "appendOplogNote")
	awaitHit()

	sent := p.source.timesRun("appendOplogNote")
	// The count may not have the refused one yet.
	p.await("pcsm sends no-ops again", func() bool { return p.source.timesRun("appendOplogNote") > sent+1 })
	p.terminate(invoke.ExitDone, holder)
}

// replicateExpiring replicates a db.c whose documents expire one by one, ten a second, from a time on.
func (p *pair) replicateExpiring(from time.Time) (count int64) {
	p.t.Helper()
	p.source.do("db", indexC(`{"name": "expiry", "key": {"at": 1}, "expireAfterSeconds": 60}`))
	documents := make([]bson.M, 1200)
	for n := range documents {
		documents[n] = bson.M{"_id": n, "at": from.Add(time.Duration(n)*100*time.Millisecond - time.Minute)}
	}
	_, err := p.source.collection("db.c").InsertMany(p.t.Context(), documents)
	require.NoError(p.t, err)
	p.catchUp()
	return int64(len(documents))
}

func TestTheSourcesTTLMonitorIsNoWriterToFinalize(t *testing.T) {
	p := newOwnPair(t, cluster.Options{MongodArgs: []string{"--setParameter=ttlMonitorSleepSecs=1"}}, cluster.Options{})
	count := p.replicateExpiring(time.Now())
	p.await("the TTL monitor is deleting", func() bool { return p.source.count("db.c", `{}`) < count })

	p.run("finalize")

	assert.Equal(t, "finalized", p.status().State)
	assert.EqualValues(t, 1, p.target.count("db.c", fmt.Sprintf(`{"_id": %d}`, count-1)))
}

func TestDeletesOfUnexpiredDocumentsAreWritesToFinalize(t *testing.T) {
	p := newPair(t)
	p.replicateExpiring(time.Now().Add(time.Hour))

	finalize := p.start("finalize")
	p.await("the finalize has ended", func() bool {
		p.source.do("db", `{"delete": "c", "deletes": [{"q": {}, "limit": 1}]}`)
		return !finalize.Running()
	})

	assert.Contains(t, p.waitFor(invoke.ExitNeedsPerson, finalize).Stderr, "db.c")
	assert.Equal(t, "running", p.status().State)
}

// A holder applies each delete before finalize can look for its document on the target.
func TestADeleteOfAnUnexpiredDocumentThatAHolderHasAppliedIsAWriteToFinalize(t *testing.T) {
	p := newPair(t)
	p.replicateExpiring(time.Now().Add(time.Hour))
	p.startHolder("holder")

	finalize := p.start("finalize")
	p.await("the finalize has ended", func() bool {
		p.source.do("db", `{"delete": "c", "deletes": [{"q": {}, "limit": 1}]}`)
		time.Sleep(400 * time.Millisecond)
		return !finalize.Running()
	})

	assert.Contains(t, p.waitFor(invoke.ExitNeedsPerson, finalize).Stderr, "db.c")
}

// A source that is slow to answer looks like one that is scanning excluded writes, which pcsm then reads unfiltered.
func TestAnExcludedEventTooLargeForAReplyDoesNotStopASlowSource(t *testing.T) {
	p := newOwnPair(t, cluster.Options{CacheGB: 1}, cluster.Options{})
	p.source.insert("db.kept", `{"_id": "before"}`)
	p.source.insert("db.noise", `{"_id": "before"}`)
	p.catchUp("--exclude-namespaces=db.noise")
	_, err := p.source.collection("db.noise").InsertOne(t.Context(), documentOfSize(t, strings.Repeat("k", 100_000), "a", largestDocument-150_000))
	require.NoError(t, err)
	p.source.insert("db.kept", `{"_id": "after"}`)
	p.source.failCommands(appName, nil, blocking(1200), "aggregate", "getMore")

	p.catchUp()

	assert.Equal(t, "running", p.status().State)
	p.requireCopyOf("db.kept")
}
