package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

const codeBadValue, codeLockTimeout = 2, 24

func TestAPermanentErrorStopsEveryRunUntilResumeFromFailure(t *testing.T) {
	r := newPair(t).beginTrial()
	active := r.launchActive("active", endlessTTL)
	standby := r.launchMember("standby", endlessTTL)
	refusal := func() bson.M { return bson.M{"errorCode": codeBadValue, "namespace": markers} }

	// An error that looks permanent, but passes, is not.
	r.target.failCommands(appName, bson.M{"times": 1}, refusal(), "insert")
	r.awaitProgress(active, standby)

	// With other writes beside it, the marker could go in a bulkWrite.
	r.stopWriters()
	r.awaitProgress(active, standby)
	_, clear := r.target.failCommands(appName, nil, refusal(), "insert")
	r.mark()
	assert.Contains(t, r.waitFor(invoke.ExitNeedsPerson, active.Invocation).Output(), markers)
	assert.Contains(t, r.waitFor(invoke.ExitNeedsPerson, standby.Invocation).Output(), markers)
	clear()

	failed, before := r.status(), r.leaseNow()
	require.Equal(t, "failed", failed.State)
	assert.Contains(t, failed.Error, "BadValue")
	later := r.exits(invoke.ExitNeedsPerson, "once", "--run-for=1h")
	assert.Contains(t, later.Output(), "BadValue")
	assert.Contains(t, later.Output(), "resume --from-failure")
	assert.Equal(t, before, r.leaseNow(), "a run in the failed state should not take the lease")
	r.exits(invoke.ExitNeedsPerson, "resume")

	r.run("resume", "--from-failure")

	r.requireIntact()
}

func TestATransientErrorThatLastsFailsTheRunButNotTheReplication(t *testing.T) {
	r := newPair(t).beginTrial()
	r.stopWriters()
	r.catchUp()
	lastSuccess := r.status().LastSuccess
	r.mark()
	_, clear := r.target.failCommands(appName, nil, bson.M{"errorCode": codeLockTimeout, "namespace": markers}, "insert")

	failing := r.launchActive("failing", endlessTTL)
	r.await("it has failed more often than a permanent error may", func() bool {
		r.requireRunning(failing)
		return strings.Count(failing.Log(), "LockTimeout") > 4
	})
	r.terminate(invoke.ExitFailed, failing.Invocation)

	status := r.status()
	assert.Equal(t, "running", status.State)
	assert.Equal(t, lastSuccess, status.LastSuccess)
	clear()
	r.requireIntact()
}

func TestARunTooShortToHearFromTheTargetFails(t *testing.T) {
	p := newPair(t)

	result := p.withURIs(p.pcsm.Source, unreachableURI(t)).exits(invoke.ExitFailed, "once", "--run-for=300ms")

	assert.Contains(t, result.Stderr, "on the target")
}
