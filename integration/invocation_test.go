package integration

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

// report is the JSON answer of a command that runs an invocation.
type report struct {
	OK, Deposed     bool
	Role, Next      string
	Term            int64
	DocumentsCopied int64
	DurationSeconds float64
	Status          invoke.Status
}

func (p *pair) report(result invoke.Result) (r report) {
	p.t.Helper()
	require.NoError(p.t, json.Unmarshal([]byte(result.Stdout), &r), "%s", result)
	return r
}

// shortRun is an invocation with the shortest TTL that must work. A busy machine can starve one so short,
// which then rightly fails for want of progress. A few in a row would be a stall.
func (p *pair) shortRun(args ...string) report {
	p.t.Helper()
	const mostStarved = 3
	for starved := 0; ; starved++ {
		result := p.wait(p.start(append([]string{"once", "--json", "--lease-ttl=2s"}, args...)...))
		if starved == mostStarved || result.ExitCode != invoke.ExitFailed || !strings.Contains(result.Stdout, `"error":"no progress for `) {
			require.Equal(p.t, invoke.ExitDone, result.ExitCode, "%s", result)
			return p.report(result)
		}
	}
}

// startHolder returns an invocation that has taken the lease, and keeps it for longer than any test.
func (p *pair) startHolder(id string, args ...string) *invoke.Invocation {
	p.t.Helper()
	holder := p.start(append([]string{"once", "--json", "--lease-ttl=1h", "--instance-id=" + id}, args...)...)
	p.await(id+" holds the lease", func() bool { return !holder.Running() || p.status().Lease.Holder == id })
	require.True(p.t, holder.Running(), "the holder ended")
	return holder
}

// terminate sends SIGTERM and requires an exit code.
func (p *pair) terminate(code int, invocation *invoke.Invocation) invoke.Result {
	p.t.Helper()
	require.NoError(p.t, invocation.Signal(syscall.SIGTERM))
	return p.waitFor(code, invocation)
}

// awaitDocument waits until a running invocation has delivered a document.
func (p *pair) awaitDocument(namespace, filter string) {
	p.t.Helper()
	p.await(filter+" is in the target's "+namespace, func() bool { return p.target.count(namespace, filter) > 0 })
}

func TestOnceBeginsAReplicationAndReleasesTheLease(t *testing.T) {
	p := newPair(t)
	p.load(workload.Workload{})
	before := p.source.now()

	first := p.report(p.catchUp("--json"))

	assert.True(t, first.OK)
	assert.Equal(t, "ACTIVE", first.Role)
	assert.EqualValues(t, 600, first.DocumentsCopied)
	p.requireCopy()
	status := p.status()
	assert.Equal(t, "running", status.State)
	assert.True(t, status.Level)
	assert.True(t, status.InitialSync.Completed)
	assert.Empty(t, status.Lease.Holder)
	assert.False(t, status.LastReplicatedOpTime.TS.Before(before))

	second := p.shortRun()

	assert.Equal(t, first.Term+1, second.Term)
	assert.Zero(t, second.DocumentsCopied)
	assert.Zero(t, second.Status.Lease.Failovers)
	p.await("the checkpoint has advanced on an idle source", func() bool {
		return p.shortRun().Status.LastReplicatedOpTime.TS.After(status.LastReplicatedOpTime.TS.Timestamp)
	})
	assert.Empty(t, p.source.writesSince(before, outsideServerDatabases))
}

func TestRunForOutlastsTheTTLInOneTerm(t *testing.T) {
	p := newPair(t)
	stop := p.keepWriting(p.load(workload.Workload{Rate: 50}))
	started := time.Now()

	run := p.shortRun("--run-for=8s", "--lease-ttl=5s")

	assert.Greater(t, time.Since(started), 7*time.Second)
	assert.Equal(t, "ACTIVE", run.Role)
	assert.EqualValues(t, 1, run.Term)
	stop()
	p.catchUp()
	p.requireCopy()
}

func TestStandbyExitsOrWaitsAsItsFlagsSay(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	holder := p.startHolder("holder")

	assert.Equal(t, "STANDBY", p.shortRun().Role)
	assert.Equal(t, "STANDBY", p.shortRun("--run-for=3s").Role)

	p.source.insert("db.c", `{"_id": 2}`)
	assert.Equal(t, "STANDBY", p.report(p.catchUp("--json")).Role, "the holder reaches the goal for it")
	p.requireCopy()

	waiting := p.start("once", "--json", "--run-for=1h", "--instance-id=waiting")
	p.await("both are members", func() bool { return len(p.status().Members) == 2 })
	term := p.report(p.terminate(invoke.ExitDone, holder)).Term
	p.source.insert("db.c", `{"_id": 3}`)
	p.awaitDocument("db.c", `{"_id": 3}`)
	successor := p.report(p.terminate(invoke.ExitDone, waiting))
	assert.Equal(t, term+1, successor.Term)
	assert.Zero(t, successor.Status.Lease.Failovers)
}

func TestSignalsDrainAndRelease(t *testing.T) {
	p := newPair(t)
	w := p.load(workload.Workload{})
	p.catchUp()
	stop := p.keepWriting(w)

	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		applied := p.status().EventsApplied
		holder := p.startHolder("holder")
		p.await("events are applied", func() bool { return p.status().EventsApplied > applied })

		require.NoError(t, holder.Signal(signal))

		p.waitFor(invoke.ExitDone, holder)
		assert.Empty(t, p.status().Lease.Holder)
		p.requireLevel(w)
	}
	stop()
}

func TestAGoalThatIsNotReachedExitsFour(t *testing.T) {
	p := newPair(t)
	p.load(workload.Workload{Documents: 2000})

	outOfTime := p.exits(invoke.ExitGoalMissed, "once", "--until-caught-up", "--run-for=4s", "--max-rate=20")
	assert.Contains(t, outOfTime.Stdout, "pcsm once --until-caught-up", "the summary names the command that finishes")

	p.terminate(invoke.ExitGoalMissed, p.startHolder("interrupted", "--until-caught-up", "--max-rate=20"))
	assert.Empty(t, p.status().Lease.Holder)

	p.catchUp()
	p.requireCopy()
}

func TestTwentyRunsRaceAndOneWins(t *testing.T) {
	p := newPair(t)
	stop := p.keepWriting(p.load(workload.Workload{Rate: 50}))
	var runs []*invoke.Invocation
	for range 20 {
		runs = append(runs, p.start("once", "--json", "--lease-ttl=1h"))
	}

	var winner *invoke.Invocation
	p.await("all but one have ended", func() bool {
		running := 0
		for _, run := range runs {
			if run.Running() {
				winner, running = run, running+1
			}
		}
		return running <= 1
	})

	for _, run := range runs {
		if run != winner {
			assert.Equal(t, "STANDBY", p.report(p.waitFor(invoke.ExitDone, run)).Role)
		}
	}
	won := p.report(p.terminate(invoke.ExitDone, winner))
	assert.Equal(t, "ACTIVE", won.Role)
	assert.EqualValues(t, 1, won.Status.Lease.Term)
	stop()
	p.catchUp()
	p.requireCopy()
}
