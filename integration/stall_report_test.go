package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

const (
	waitingSinceMetric = "waiting_since_timestamp_seconds"
	snapshotWindow     = "minSnapshotHistoryWindowInSeconds"
	// scheduledID lets a run take over the lease that the one before did not release.
	scheduledID = "--instance-id=scheduled"
)

// runOrStall is an invocation that may get nowhere.
func (p *pair) runOrStall(args ...string) invoke.Result {
	p.t.Helper()
	result := p.wait(p.start(append([]string{"once"}, args...)...))
	require.Contains(p.t, []int{invoke.ExitDone, invoke.ExitFailed}, result.ExitCode, "%s", result)
	return result
}

// requireWaiting requires that the status says what the replication waits for, with all of the words.
func (p *pair) requireWaiting(words ...string) invoke.WaitingFor {
	p.t.Helper()
	status := p.status()
	require.NotNil(p.t, status.WaitingFor, "the status says %q, and not what it waits for", status.Info)
	assert.NotEmpty(p.t, status.WaitingFor.What)
	assert.NotZero(p.t, status.WaitingFor.Since)
	for _, word := range words {
		assert.Contains(p.t, status.WaitingFor.What, word)
	}
	return *status.WaitingFor
}

func (p *pair) assertNotWaiting() {
	p.t.Helper()
	status := p.status()
	assert.Nil(p.t, status.WaitingFor)
	assert.NotEqual(p.t, "Stalled", status.Info)
}

// invocationDetails has what the history says of each instance's invocation.
func (p *pair) invocationDetails() map[string]string {
	p.t.Helper()
	var answer struct {
		Events []struct{ Kind, InstanceID, Detail string }
	}
	require.NoError(p.t, json.Unmarshal([]byte(p.run("history", "--json").Stdout), &answer))
	byInstance := map[string]string{}
	for _, event := range answer.Events {
		if event.Kind == "invocation" {
			byInstance[event.InstanceID] = event.Detail
		}
	}
	return byInstance
}

func TestEveryRunWithoutItsSourceShowsInStatusAndHistory(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	lastSuccess, cutOff := p.status().LastSuccess, p.withURIs(unreachableURI(t), p.pcsm.Target)

	var first invoke.WaitingFor
	for n := range 3 {
		id := fmt.Sprint("run", n)
		cutOff.exits(invoke.ExitFailed, "once", "--lease-ttl=2s", "--instance-id="+id)

		assert.Contains(t, p.invocationDetails()[id], "source", id)
		waiting := p.requireWaiting("source")
		assert.NotEmpty(t, waiting.Error)
		if n == 0 {
			first = waiting
		}
		assert.Equal(t, first.Since, waiting.Since)
	}

	status := p.status()
	assert.Equal(t, "Stalled", status.Info)
	assert.Equal(t, lastSuccess, status.LastSuccess)
	p.shortRun()
	p.assertNotWaiting()
}

func TestAStandbyWithoutItsSourceDoesNotCallTheHolderStalled(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	holder := p.startHolder("holder")

	standby := p.withURIs(unreachableURI(t), p.pcsm.Target).start("once", "--lease-ttl=2s")

	// The holder could soon clear what the standby set, so one look at the end is not enough.
	p.await("the standby has ended", func() bool {
		ended := !standby.Running()
		require.Nil(t, p.status().WaitingFor)
		return ended
	})
	p.terminate(invoke.ExitDone, holder)
	p.assertNotWaiting()
}

// forgetSnapshots has the source keep no history, until restore is called.
func (p *pair) forgetSnapshots() (restore func()) {
	p.source.insertNumbered("db.c", 0, 100, 0)
	p.source.setParameter(snapshotWindow, 0)
	return func() { p.source.setParameter(snapshotWindow, 300) }
}

func (p *pair) requireWaitingForSnapshots() {
	p.t.Helper()
	waiting := p.requireWaiting()
	assert.Contains(p.t, waiting.What+waiting.Error, snapshotWindow)
	assert.Zero(p.t, p.status().LastSuccess)
}

func TestASourceThatKeepsNoSnapshotsIsNamedByCheckAndByRuns(t *testing.T) {
	p := newPair(t)
	restore := p.forgetSnapshots()

	check := p.wait(p.start("check"))
	assert.Equal(t, invoke.ExitNeedsPerson, check.ExitCode)
	assert.Contains(t, check.Output(), snapshotWindow)

	p.exits(invoke.ExitFailed, "once", "--lease-ttl=3s", "--run-for=8s") // Beginning is progress, and can take most of a shorter run.
	p.requireWaitingForSnapshots()

	restore()
	p.catchUp()
	p.requireCopy()
	p.assertNotWaiting()
}

func TestAVerifyEndsWithTheErrorThatAnotherHolderMet(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	holder := p.startHolder("holder")
	_, clear := p.source.failCommands(appName, nil, bson.M{"errorCode": codeBadValue, "namespace": "db.c"}, "find", "aggregate")

	result := p.exits(invoke.ExitNeedsPerson, "verify")

	assert.Contains(t, result.Output(), "BadValue")
	status := p.status()
	assert.Contains(t, status.Verification.Error, "BadValue")
	assert.Equal(t, "running", status.State)
	require.True(t, holder.Running(), "the holder ended")
	p.source.insert("db.c", `{"_id": 2}`)
	p.awaitDocument("db.c", `{"_id": 2}`)

	clear()
	assert.Empty(t, p.sweep(invoke.ExitDone, "verify").Error)
}

// insertAtomically inserts into db.c in one transaction.
func (s side) insertAtomically(documents []bson.D) {
	s.t.Helper()
	s.inTransaction(func(ctx context.Context) error {
		_, err := s.collection("db.c").InsertMany(ctx, documents)
		return err
	})
}

func TestWaitingForTheRateLimitIsNoStall(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": "before"}`)
	p.catchUp()
	term := p.status().Lease.Term
	// At this rate the transaction takes several TTLs.
	p.source.insertAtomically(numberedDocuments(0, 6000, 0))

	run := p.start("once", "--json", "--run-for=1h", "--lease-ttl=2s", "--max-rate=500")
	p.awaitDocument("db.c", `{"_id": 5999}`)
	p.source.insert("db.c", `{"_id": "after"}`)
	p.awaitDocument("db.c", `{"_id": "after"}`)
	result := p.terminate(invoke.ExitDone, run)

	assert.NotContains(t, result.Stderr, "no progress")
	assert.Equal(t, term+1, p.status().Lease.Term)
	p.assertNotWaiting()
	p.requireCopy()
}

// requireProgressOrAdvice requires that a short run inside a transaction applies more of it, or says how to.
func (p *pair) requireProgressOrAdvice() {
	p.t.Helper()
	before := p.status()
	result := p.runOrStall("--lease-ttl=2s", scheduledID)
	if after := p.status(); after.EventsApplied == before.EventsApplied {
		require.Equal(p.t, invoke.ExitFailed, result.ExitCode, "nothing was applied by %s", result)
		assert.Contains(p.t, result.Stderr, "no progress")
		assert.Equal(p.t, before.LastSuccess, after.LastSuccess)
		p.requireWaiting("--run-for")
	}
}

// To resume inside a transaction, the source reads it again from its start. A failpoint stands in for a huge one.
func TestARunTooShortToResumeInsideATransactionAsksForALongerOne(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": "before"}`)
	p.catchUp()
	p.source.insertAtomically(numberedDocuments(0, 2200, 10_000))
	// The rate limit holds the run after the transaction's first batch. On a signal it would apply the rest.
	run := p.start("once", "--run-for=1h", "--max-rate=1", scheduledID)
	p.awaitDocument("db.c", `{"_id": 0}`)
	run.Kill()
	p.wait(run)
	require.False(t, p.status().Level, "the target is inside the transaction")
	_, clear := p.source.failCommands(appName, nil, blocking(5000), "getMore", "aggregate")

	p.requireProgressOrAdvice()

	clear()
	p.catchUp()
	p.requireCopy()
	p.assertNotWaiting()
}
