//go:build long

package integration

import (
	"context"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
)

const (
	// lastRelease stores format 1.
	lastRelease = "9f25411"
	releaseApp  = "pcsm-last-release"
	// oneID lets a run take the lease of one that was killed or frozen.
	oneID = "--instance-id=scheduled"
)

// releaseBuild keeps remove, since the binary lasts only while that is reachable. It goes with this process.
type releaseBuild struct {
	path   string
	remove func() error
}

var releaseBinary = sync.OnceValues(func() (build releaseBuild, err error) {
	build.path, build.remove, err = invoke.BuildRelease(context.Background(), lastRelease)
	return build, err
})

// release is the last release, aimed at a pair's clusters. Its methods are like the pair's, which run this checkout.
type release struct {
	p    *pair
	pcsm invoke.PCSM
}

func (p *pair) lastRelease() release {
	p.t.Helper()
	build, err := releaseBinary()
	require.NoError(p.t, err)
	pcsm := p.named(releaseApp).pcsm
	pcsm.Path = build.path
	return release{p, pcsm}
}

func (r release) start(args ...string) *invoke.Invocation {
	t := r.p.t
	t.Helper()
	invocation, err := r.pcsm.Start(args...)
	require.NoError(t, err)
	t.Cleanup(func() {
		invocation.Kill()
		result, err := invocation.Wait(context.Background())
		if assert.NoError(t, err) && t.Failed() {
			t.Log("the last release:", result)
		}
	})
	return invocation
}

func (r release) exits(code int, args ...string) {
	r.p.t.Helper()
	r.p.waitFor(code, r.start(args...))
}

func (r release) run(args ...string) {
	r.p.t.Helper()
	r.exits(invoke.ExitDone, args...)
}

func (r release) catchUp() {
	r.p.t.Helper()
	r.run("once", "--until-caught-up")
}

func (r release) status() invoke.Status {
	r.p.t.Helper()
	ctx, cancel := context.WithTimeout(r.p.t.Context(), patience)
	defer cancel()
	status, err := r.pcsm.Status(ctx)
	require.NoError(r.p.t, err)
	return status
}

// launch starts an instance, whose lease does not expire, and waits until it is in the group.
func (r release) launch(id string) instance {
	r.p.t.Helper()
	member := instance{r.start("once", "--run-for=3h", endlessTTL, "--instance-id="+id), id}
	r.p.awaitRecord(member, "members", `{"_id": "`+id+`"}`)
	return member
}

// launchActive returns an instance that has delivered a write.
func (r release) launchActive(id string) instance {
	r.p.t.Helper()
	active := r.launch(id)
	r.p.source.insert("db.launched", `{"_id": "`+id+`"}`)
	r.p.awaitDocument("db.launched", `{"_id": "`+id+`"}`)
	return active
}

// interruptWhen kills a run under oneID when a condition holds, and waits for what it had sent.
func (r release) interruptWhen(what string, holds func() bool, args ...string) {
	r.p.t.Helper()
	run := instance{r.start(append(args, oneID)...), "the last release"}
	r.p.await(what, func() bool { r.p.requireRunning(run); return holds() })
	run.Kill()
	r.p.await("its last command has run", func() bool {
		return len(r.p.target.operations(`{"appName": "`+releaseApp+`", "active": true, "command.hello": null, "command.isMaster": null}`)) == 0
	})
}

// totalsOf is the part of a status that neither a migration nor a run with nothing to do may change.
func totalsOf(s invoke.Status) invoke.Status {
	return invoke.Status{
		State: s.State, EventsRead: s.EventsRead, EventsApplied: s.EventsApplied, InitialSync: s.InitialSync,
		Finalization: s.Finalization, Verification: s.Verification, Repair: s.Repair,
		IncludeNamespaces: s.IncludeNamespaces, ExcludeNamespaces: s.ExcludeNamespaces,
	}
}

// requireSameStatus requires that both binaries read a state alike, and without writing.
func (r release) requireSameStatus(state string) invoke.Status {
	t := r.p.t
	t.Helper()
	old := r.status()
	require.Equal(t, state, old.State)
	defer r.p.watchForWrites()()
	status := r.p.status()
	assert.Equal(t, totalsOf(old), totalsOf(status))
	assert.Equal(t, old.LastReplicatedOpTime, status.LastReplicatedOpTime)
	assert.Equal(t, old.Level && !status.Differs, status.Level, "level")
	assert.Equal(t, old.Error, status.Error)
	return status
}

func (p *pair) assertNotMigrated() {
	p.t.Helper()
	assert.EqualValues(p.t, 1, p.target.count(replicationState, `{"format": 1}`), "the format is 1")
	assert.Zero(p.t, p.target.count(stateDatabase+".checkpoints", `{"_id": "control"}`), "the migration has begun")
}

func (p *pair) assertMigrated() {
	p.t.Helper()
	assert.EqualValues(p.t, 1, p.target.count(replicationState, `{"format": 2}`), "the format is 2")
	assert.Zero(p.t, p.target.count(stateDatabase+".catalog", `{"phase": {"$exists": false}}`), "catalog documents without a phase")
}

// finishUpgraded requires an exact copy, before and after finalize, for which nothing more is cloned.
func (p *pair) finishUpgraded() {
	p.t.Helper()
	cloned := p.status().InitialSync.ClonedDocuments
	assert.Zero(p.t, p.report(p.catchUp("--json", oneID)).DocumentsCopied)
	p.assertMigrated()
	assert.Equal(p.t, cloned, p.status().InitialSync.ClonedDocuments)
	p.requireCopy()
	p.run("finalize")
	p.requireFinalCopy()
}
