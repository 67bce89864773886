package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
)

const indexByA = `{"name": "by_a", "key": {"a": 1}}`

// beginHeldBuild adds indexes to a replicated db.c, and leaves their build standing at a failpoint of the target.
func (p *pair) beginHeldBuild(indexes string) (release func()) {
	p.t.Helper()
	p.source.insertNumbered("db.c", 0, 100, 0)
	p.catchUp()
	// A build can be aborted at this failpoint. At most others a dropIndexes would wait, and block the collection.
	awaitHit, release := p.target.hold("hangAfterIndexBuildFirstDrain", nil)
	p.source.do("db", indexC(indexes))
	p.await("a run has begun the build", func() bool { p.runOrStall("--lease-ttl=2s"); return p.target.isBuilding() })
	awaitHit()
	return release
}

func (s side) isBuilding() bool {
	s.t.Helper()
	return len(s.operations(`{"command.createIndexes": "c"}`)) > 0
}

// requireWriteArrives inserts into db.c, and requires that short runs succeed and deliver it.
func (p *pair) requireWriteArrives(text string) {
	p.t.Helper()
	p.source.insert("db.c", text)
	for range 3 {
		if p.shortRun(); p.target.count("db.c", text) == 1 {
			return
		}
	}
	require.Fail(p.t, text+" is held up")
}

func TestARenameBehindABuildShowsAsAStallUntilTheBuildEnds(t *testing.T) {
	p := newPair(t)
	metrics := p.pushMetrics()
	release := p.beginHeldBuild(indexByA)
	p.source.insert("db.c", `{"_id": "before"}`)
	p.source.play("db", renameCommand("c", "d"))

	// This run applies a write before it comes to wait, so it may succeed.
	p.runOrStall("--lease-ttl=3s")
	lastSuccess := p.status().LastSuccess
	assert.NotNil(t, p.status().WaitingFor)
	result := p.exits(invoke.ExitFailed, "once", "--lease-ttl=2s")

	assert.Contains(t, result.Stderr, "no progress")
	waiting, status := p.requireWaiting("db.c", "index build"), p.status()
	assert.Equal(t, "running", status.State)
	assert.Equal(t, "Stalled", status.Info)
	assert.Equal(t, lastSuccess, status.LastSuccess)
	assert.InDelta(t, waiting.Since.Unix(), metrics.value(waitingSinceMetric), 1)
	assert.Regexp(t, "Waiting for.*index build", p.run("status").Stdout)

	release()
	p.catchUp()

	p.requireCopy()
	assert.Equal(t, "Replicating Changes", p.status().Info)
	assert.NotContains(t, p.run("status", "--json").Stdout, "waitingFor")
	assert.NotContains(t, p.run("status").Stdout, "Waiting for")
	assert.Zero(t, metrics.value(waitingSinceMetric))
}

func TestDroppingAnIndexAbortsItsBuildAndHoldsUpNoWrite(t *testing.T) {
	const drop = `{"dropIndexes": "c", "index": "by_a"}`
	for name, c := range map[string]struct {
		indexes string
		then    []string
	}{
		"alone":          {indexByA, []string{drop}},
		"and made again": {indexByA, []string{drop, indexC(`{"name": "by_a", "key": {"a": -1, "b": 1}}`)}},
		"among others":   {indexByA + `, {"name": "b", "key": {"b": 1}}, {"name": "c", "key": {"c": 1}}`, []string{drop}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			release := p.beginHeldBuild(c.indexes)
			drops := p.target.timesRun("dropIndexes")

			p.source.play("db", c.then...)

			p.requireWriteArrives(`{"_id": "first"}`)
			p.requireWriteArrives(`{"_id": "second"}`)
			assert.Greater(t, p.target.timesRun("dropIndexes"), drops, "the build is aborted")
			release()
			p.catchUp()
			p.await("no build is left", func() bool { return !p.target.isBuilding() })
			p.requireCopy()
		})
	}
}

// modifyBehindABuild changes the validator of db.c and two of its finished indexes, while the target builds a third.
func (p *pair) modifyBehindABuild() (release func()) {
	p.t.Helper()
	p.source.do("db", indexC(`{"name": "h", "key": {"h": 1}}, {"name": "expiry", "key": {"at": 1}, "expireAfterSeconds": 3600}`))
	release = p.beginHeldBuild(indexByA)
	p.source.do("db", `{"collMod": "c", "validator": {"_id": {"$exists": true}}}`,
		`{"collMod": "c", "index": {"name": "h", "hidden": true}}`,
		`{"collMod": "c", "index": {"name": "expiry", "expireAfterSeconds": 7200}}`)
	return release
}

func TestACollModBehindABuildHoldsUpNoWriteAndTakesEffectLater(t *testing.T) {
	p := newPair(t)
	release := p.modifyBehindABuild()

	p.requireWriteArrives(`{"_id": "later"}`)

	release()
	p.catchUp()
	p.requireVerifiedCopyThroughFinalize()
}

func TestACollModBehindABuildSurvivesAKill(t *testing.T) {
	p := newPair(t)
	release := p.modifyBehindABuild()
	victim := p.startHolder("victim")
	p.source.insert("db.c", `{"_id": "later"}`)
	p.awaitDocument("db.c", `{"_id": "later"}`)

	victim.Kill()
	p.wait(victim)

	release()
	p.catchUp("--instance-id=victim")
	p.requireVerifiedCopyThroughFinalize()
}

func TestACollModBehindABuildSurvivesTheLossOfTheSource(t *testing.T) {
	p := newPair(t)
	release := p.modifyBehindABuild()
	p.requireWriteArrives(`{"_id": "later"}`)

	finalize := p.withURIs("", p.pcsm.Target).start("finalize", "--without-source", "--force")
	p.await("the finalize has begun", func() bool { return !finalize.Running() || p.status().State != "running" })
	release()

	p.waitFor(invoke.ExitDone, finalize)
	p.requireFinalCopy()
}
