package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/programs"
)

func TestFinalizeIsRefusedUntilAKnownDifferenceIsGone(t *testing.T) {
	t.Parallel()
	for name, mend := range map[string]func(*pair){
		"by repair": func(p *pair) { p.run("repair") },
		"by hand":   func(p *pair) { p.target.play("db", deleteID(`"stray"`)); p.run("verify") },
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			p.source.insertNumbered("db.c", 0, 2000, 0)
			p.catchUp()
			p.target.insert("db.c", `{"_id": "stray"}`)
			p.exits(invoke.ExitNeedsPerson, "verify")

			p.refuses([]string{"differences", "pcsm repair", "--force"}, "finalize")
			p.refuses([]string{"differences", "--force"}, "finalize", "--without-source")
			// A verify that has not come to the difference yet does not clear it.
			p.exits(invoke.ExitGoalMissed, "verify", "--max-rate=10", "--run-for=2s")
			p.refuses([]string{"differences"}, "finalize")
			p.exits(invoke.ExitNeedsPerson, "verify")

			mend(p)
			p.run("finalize")
			p.requireFinalCopy()
		})
	}
}

func TestFinalizeComparesTheCatalogs(t *testing.T) {
	p := newPair(t)
	p.source.do("db", indexC(`{"name": "a", "key": {"a": 1}}`), `{"create": "view", "viewOn": "c", "pipeline": []}`)
	p.source.insert("db.other", `{"_id": 1}`)
	p.catchUp()
	for damage, words := range map[string]string{
		`{"drop": "other"}`:                                "db.other: the target does not have it",
		`{"drop": "view"}`:                                 "db.view: the target does not have it",
		`{"dropIndexes": "c", "index": "a"}`:               "db.c: index a is missing",
		`{"collMod": "c", "validator": {"a": {"$gt": 0}}}`: "db.c: options differ: validator",
		`{"create": "added"}`:                              "db.added: the source does not have it",
	} {
		p.target.do("db", damage)
		p.refuses([]string{words, "pcsm repair", "--force"}, "finalize")
		p.run("repair", "--drop-existing")
	}

	p.target.do("db", `{"drop": "other"}`)
	p.refuses([]string{"db.other", "--force"}, "finalize", "--without-source")
	p.run("finalize", "--force")
	result := p.exits(invoke.ExitNeedsPerson, "verify")
	assert.NotContains(t, result.Stderr, "pcsm repair")
}

func TestFinalizeIsCalledOffByADifferenceThatOnlyCatchingUpShows(t *testing.T) {
	p := newPair(t)
	p.source.do("db", indexC(`{"name": "a", "key": {"a": 1}}`))
	p.catchUp()
	p.target.do("db", `{"dropIndexes": "c", "index": "a"}`)
	p.source.do("db", `{"collMod": "c", "validator": {"a": {"$gt": 0}}}`)

	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "finalize").Stderr, "index a is missing")

	assert.Equal(t, "running", p.status().State)
	p.run("repair")
	p.source.do("db", `{"create": "late"}`, `{"dropIndexes": "c", "index": "a"}`)
	p.run("finalize")
	p.requireFinalCopy()
}

func TestFinalizeIsRefusedWhileTheSourceBuildsAnIndex(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	awaitHit, release := p.source.hold("hangAfterStartingIndexBuildUnlocked", nil)
	built := make(chan error, 1)
	go func() {
		built <- p.source.Client.Database("db").RunCommand(t.Context(), document(t, indexC(`{"name": "a", "key": {"a": 1}}`))).Err()
	}()
	awaitHit()

	p.refuses([]string{"building an index on db.c", "--force"}, "finalize")

	release()
	require.NoError(t, <-built)
	p.run("finalize")
	p.requireFinalCopy()
}

func TestFinalizeWithoutASourceThatAnswersAndIsAheadIsRefused(t *testing.T) {
	p := newPair(t)
	p.replicateConstraints()
	p.source.insert("db.c", `{"_id": 2}`)

	p.refuses([]string{"db.c", "`pcsm finalize`", "--force"}, "finalize", "--without-source")

	p.run("finalize", "--without-source", "--force")
	assert.Equal(t, []string{"1"}, p.target.ids("db.c"))
}

func TestFinalizeWithoutASourceThatHasNothingMoreIsAllowed(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp("--include-namespaces=db")
	p.source.insert("other.c", `{"_id": 1}`)

	p.run("finalize", "--without-source")

	assert.Equal(t, "finalized", p.status().State)
}

// newChain returns two replications, of which the second has the first's target as its source.
func newChain(t *testing.T) (upstream, downstream *pair) {
	upstream = newPair(t)
	last := startCluster(t, cluster.Options{Name: "last", Version: programs.TargetVersion()})
	return upstream, pairOf(t, upstream.target.Cluster, last.Cluster)
}

func TestUnreadableStateOnTheSourceDoesNotPreventAFinalize(t *testing.T) {
	upstream, downstream := newChain(t)
	upstream.source.insert("db.c", `{"_id": 1}`)
	upstream.catchUp()
	upstream.run("finalize")
	upstream.target.setInState(`{"features": ["from-a-later-release"]}`)
	named := downstream.withName("named")

	named.catchUp()
	named.run("finalize")

	assert.Equal(t, []string{"1"}, named.target.ids("db.c"))
}

func TestTheEndOfAChainIsFinalizedLast(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"with the source": {"finalize"}, "without it": {"finalize", "--without-source"}} {
		t.Run(name, func(t *testing.T) {
			upstream, downstream := newChain(t)
			upstream.replicateConstraints()
			downstream.catchUp()
			ending := downstream
			if len(args) > 1 {
				ending = downstream.withURIs("", downstream.pcsm.Target)
			}

			ending.refuses([]string{"itself an unfinalized copy", "--force"}, args...)

			upstream.run("finalize")
			downstream.catchUp()
			ending.run(args...)
			pairOf(t, upstream.source.Cluster, downstream.target.Cluster).requireFinalCopy()
		})
	}
}

// leaveRepairUnfinished begins a repair, which compares next to nothing.
func (p *pair) leaveRepairUnfinished() {
	p.t.Helper()
	repair := p.start("repair", "--max-rate=20")
	p.await("the repair has begun", func() bool { return !repair.Running() || p.status().Repair.Documents > 0 })
	p.terminate(invoke.ExitGoalMissed, repair)
}

// leaveLaterCloneUnfinished renames a collection into the selection, and copies only its start.
func (p *pair) leaveLaterCloneUnfinished() {
	p.t.Helper()
	p.source.insert("shop.orders", `{"_id": 1}`)
	p.source.insertNumbered("shop.staging", 0, 3000, 0)
	p.catchUp("--exclude-namespaces=shop.staging")
	p.source.do("admin", `{"renameCollection": "shop.staging", "to": "shop.large"}`)
	renamed := p.source.now()
	run := p.start("once", "--run-for=1h", "--max-rate=20")
	p.awaitDocument("shop.large", `{}`)
	p.await("the stream has passed the rename", func() bool { return !p.status().LastReplicatedOpTime.TS.Before(renamed) })
	p.terminate(invoke.ExitDone, run)
	require.Less(p.t, p.target.count("shop.large", `{}`), int64(3000))
}

func TestFinalizeWithoutASourceThatCouldCompleteTheCopyIsRefused(t *testing.T) {
	t.Parallel()
	for name, leaveUnfinished := range map[string]func(*pair){
		"a clone": (*pair).leaveLaterCloneUnfinished,
		"a repair": func(p *pair) {
			p.source.insertNumbered("db.c", 0, 3000, 0)
			p.catchUp()
			p.leaveRepairUnfinished()
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			leaveUnfinished(p)

			p.refuses([]string{"--force"}, "finalize", "--without-source")

			p.catchUp()
			p.run("finalize")
			p.requireFinalCopy()
		})
	}
}

func TestATargetThatHasDriftedIsPromotedOnlyByForce(t *testing.T) {
	p := newPair(t)
	p.source.play("db", fillC)
	p.catchUp()
	p.target.play("db", deleteID("2"))
	p.source.play("db", changeC)
	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")
	sourceGone := p.withURIs("", p.pcsm.Target)

	sourceGone.refuses([]string{"--force"}, "finalize", "--without-source")

	sourceGone.run("finalize", "--without-source", "--force")
	assert.Equal(t, "finalized", p.status().State)
}
