package integration

import (
	"encoding/json"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
	"pcsm/integration/process"
	"pcsm/integration/workload"
)

// unreachableURI names a port on loopback where nothing listens.
func unreachableURI(t *testing.T) string {
	t.Helper()
	port, err := process.ReservePort()
	require.NoError(t, err)
	t.Cleanup(port.Release)
	return "mongodb://" + port.Address() + "/?serverSelectionTimeoutMS=200"
}

func TestStatusNeedsOnlyTheTargetAndHasPerconasFields(t *testing.T) {
	p := newPair(t)
	fields := func() (object map[string]json.RawMessage) {
		result := p.withURIs("", "").run("--target", p.pcsm.Target, "status", "--json")
		require.NoError(t, json.Unmarshal([]byte(result.Stdout), &object))
		return object
	}
	idle := fields()
	assert.JSONEq(t, `"idle"`, string(idle["state"]))
	assert.NotContains(t, idle, "initialSync")
	databases, err := p.target.Databases(t.Context())
	require.NoError(t, err)
	assert.Empty(t, databases, "status wrote to the target")

	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	p.source.insert("db.c", `{"_id": 2}`, `{"_id": 3}`)
	p.catchUp()

	running := fields()
	for _, name := range []string{"ok", "state", "info", "level", "lagTimeSeconds", "eventsRead", "eventsApplied"} {
		assert.Contains(t, running, name)
	}
	assert.Regexp(t, `"ts":"\d+\.\d+".*"isoDate":"`, string(running["lastReplicatedOpTime"]))
	for _, name := range []string{`"completed":true`, `"cloneCompleted":true`, `"estimatedCloneSizeBytes":`, `"clonedSizeBytes":`} {
		assert.Contains(t, string(running["initialSync"]), name)
	}
	status := p.status()
	assert.EqualValues(t, 2, status.EventsApplied)
	assert.Contains(t, p.run("status").Stdout, "running")
	p.await("the lag grows while nothing runs", func() bool { return p.status().LagTimeSeconds > status.LagTimeSeconds })
}

func TestPauseAndResumeBetweenRuns(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.run("start")
	assert.Equal(t, "running", p.status().State)
	p.catchUp()

	p.run("pause")
	p.source.insert("db.c", `{"_id": 2}`)
	p.run("once", "--lease-ttl=1h")

	assert.Equal(t, "paused", p.status().State)
	assert.EqualValues(t, 1, p.target.count("db.c", `{}`))
	p.run("resume")
	p.catchUp()
	p.requireCopy()
}

func TestPauseAndResumeReachARunningInvocation(t *testing.T) {
	p := newPair(t)
	w := p.load(workload.Workload{})
	p.catchUp()
	holder := p.startHolder("holder", "--run-for=1h")

	p.run("pause")
	p.await("a write stays behind", func() bool {
		p.source.insert("db.probes", `{}`)
		time.Sleep(500 * time.Millisecond)
		return p.target.count("db.probes", `{}`) < p.source.count("db.probes", `{}`)
	})
	p.write(w, 50)
	p.source.insert("db.c", `{"_id": "written while paused"}`)
	assert.Equal(t, "paused", p.status().State)

	p.run("resume")
	p.awaitDocument("db.c", `{}`)
	p.terminate(invoke.ExitDone, holder)
	p.requireCopy()
}

func TestResetClearsStateButNeitherDataNorTheTerm(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	term := p.report(p.catchUp("--json")).Term

	p.withURIs("", p.pcsm.Target).run("reset")

	p.requireCopy()
	p.source.insert("db.c", `{"_id": 2}`)
	p.run("once", "--lease-ttl=1h")
	assert.Equal(t, "idle", p.status().State, "a forgotten schedule begins nothing")
	assert.EqualValues(t, 1, p.target.count("db.c", `{}`))

	p.run("start", "--drop-existing")
	assert.Greater(t, p.report(p.catchUp("--json")).Term, term)
	p.requireCopy()
}

func TestPartialResetsClearOnlyTheirPart(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	p.startHolder("dead").Kill()
	before := p.status()

	p.run("reset", "lease", "--force")
	freed := p.status()
	assert.Empty(t, freed.Lease.Holder)
	assert.GreaterOrEqual(t, freed.Lease.Term, before.Lease.Term)

	p.run("reset", "members")
	assert.Zero(t, p.target.count(stateDatabase+".members", `{"role": {"$exists": true}}`))

	p.source.insert("db.c", `{"_id": 2}`)
	resumed := p.report(p.catchUp("--json"))
	assert.Greater(t, resumed.Term, before.Lease.Term)
	assert.Zero(t, resumed.DocumentsCopied, "the checkpoint was lost")

	p.run("reset", "recovery")
	forgotten := p.status()
	assert.Zero(t, forgotten.LastReplicatedOpTime)
	assert.GreaterOrEqual(t, forgotten.Lease.Term, resumed.Term)
	p.requireCopy()
}

func TestVersionNamesTheToolchain(t *testing.T) {
	p := newPair(t).withURIs("", "")
	assert.Contains(t, p.run("version").Stdout, runtime.Version())
	assert.True(t, p.report(p.run("version", "--json")).OK)
}

func TestWrongUsageExitsTwo(t *testing.T) {
	p := newPair(t)
	for _, args := range [][]string{
		{"onse"},
		{"once", "--no-such-flag"},
		{"once", "stray"},
		{"once", "--run-for=soon"},
		{"once", "--lease-ttl=2s", "--lease-margin=2s"},
		{"once", "--source=not-a-uri"},
		{"reset", "everything"},
	} {
		assert.NotEmpty(t, p.exits(invoke.ExitUsage, args...).Stderr)
	}
	p.withURIs("", p.pcsm.Target).exits(invoke.ExitUsage, "once")
	p.withURIs("", "").exits(invoke.ExitUsage)
	assert.Equal(t, "idle", p.status().State)
}

func TestAnUnreachableClusterExitsOneAndTheNextRunSucceeds(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()

	p.withURIs("", unreachableURI(t)).exits(invoke.ExitFailed, "status")
	p.withURIs(p.pcsm.Source, unreachableURI(t)).exits(invoke.ExitFailed, "once", "--lease-ttl=2s")
	failed := p.withURIs(unreachableURI(t), p.pcsm.Target).exits(invoke.ExitFailed, "once", "--json", "--lease-ttl=2s")

	assert.False(t, p.report(failed).OK)
	assert.Contains(t, failed.Stderr, "source")
	p.source.insert("db.c", `{"_id": 2}`)
	p.catchUp()
	p.requireCopy()
}

func TestEveryCommandOutlastsATransientError(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	const staleShardVersion = 63
	const failures = 4 // A run reads three things ahead that it can do without.
	for _, args := range [][]string{
		{"check"}, {"status"}, {"history"}, {"reset"}, {"start"}, {"pause"}, {"resume"}, {"stepdown"}, {"once", "--until-caught-up"},
		{"verify"}, {"repair", "--dry-run"}, {"repair"}, {"finalize"}, {"reset", "lease"}, {"reset", "members"}, {"reset", "recovery"},
	} {
		p.target.failCommands(appName, bson.M{"times": failures}, bson.M{"errorCode": staleShardVersion}, "find", "aggregate")
		assert.Contains(t, p.run(args...).Stderr, "will try again")
	}

	// A start whose write was made is not refused for its own sake.
	p.target.failCommands(appName, bson.M{"times": 1}, unacknowledged(), "update")
	p.run("start", "--drop-existing", "--force")
}
