package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/programs"
)

// newReversiblePair has clusters of which neither is the older.
func newReversiblePair(t *testing.T) *pair {
	if programs.SourceVersion() == programs.TargetVersion() {
		return newPair(t)
	}
	version := cluster.Options{Version: programs.SourceVersion()}
	return newOwnPair(t, version, version)
}

func (p *pair) swapped() *pair { return p.withURIs(p.pcsm.Target, p.pcsm.Source) }

// requireNoCommandWrites runs every command, whatever its exit code.
func (p *pair) requireNoCommandWrites(more ...[]string) {
	p.t.Helper()
	for _, args := range append(more, [][]string{
		{"once"}, {"once", "--run-for=1s"}, {"once", "--until-caught-up"}, {"check"}, {"status"}, {"history"}, {"pause"}, {"resume"}, {"stepdown"},
		{"finalize"}, {"finalize", "--without-source"}, {"finalize", "--without-source", "--force"}, {"verify"}, {"repair", "--drop-existing", "--force"},
		{"reset"}, {"reset", "--force"}, {"reset", "lease"}, {"reset", "members"}, {"reset", "recovery"},
		{"cutover"}, {"unblock"}, {"amend", "--copy-users"},
	}...) {
		requireNoWrite := p.watchForWrites()
		result := p.wait(p.start(args...))
		assert.Contains(p.t, []int{invoke.ExitDone, invoke.ExitNeedsPerson}, result.ExitCode, "%s", result)
		requireNoWrite()
	}
}

func TestSwappedURIsWriteNothing(t *testing.T) {
	p := newReversiblePair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	p.source.insert("db.c", `{"_id": "only in production"}`)
	swapped, destructive := p.swapped(), [][]string{{"start"}, {"start", "--keep-existing"}, {"start", "--drop-existing"}, {"--port=0", "--drop-existing"}, {"--port=0", "--reset-state"}}

	for _, command := range []string{"reset", "cutover", "finalize", "verify"} {
		swapped.refuses([]string{"swapped", "finalize"}, command)
	}
	swapped.refuses([]string{"swapped", "finalize"}, "start", "--drop-existing", "--force")
	swapped.requireNoCommandWrites(destructive...)

	p.run("reset")
	swapped.refuses([]string{"swapped", "never finalized", "--force"}, "start", "--drop-existing")
	swapped.requireNoCommandWrites(destructive...)

	p.run("start", "--drop-existing")
	p.catchUp()
	assert.Contains(t, p.run("finalize").Stdout, "the source is not blocked")
	assert.Contains(t, p.run("once").Stdout, "nothing is being replicated")
	swapped.refuses([]string{"swapped", "pcsm start"}, "once")
	swapped.requireNoCommandWrites()
}

func TestSwappedURIsAreRefusedBesideANeighbourOfALaterRelease(t *testing.T) {
	p := newReversiblePair(t)
	named := p.withName("named")
	p.source.insert("later.c", `{"_id": 1}`)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp("--include-namespaces=later")
	named.catchUp("--include-namespaces=db")
	p.target.setInState(`{"features": ["from-a-later-release"]}`)

	for _, swapped := range []*pair{named.swapped(), p.swapped()} {
		swapped.refuses([]string{"swapped", "finalize"}, "start", "--drop-existing", "--force")
	}
}

func TestSwappedURIsWriteNothingToTheMiddleOfAChain(t *testing.T) {
	upstream, downstream := newChain(t)
	upstream.source.insert("db.c", `{"_id": 1}`)
	upstream.catchUp()
	downstream.catchUp()

	downstream.swapped().requireNoCommandWrites([]string{"start"})
}

func TestTheFirstRunDoesNotBeginTowardsTheLargerCluster(t *testing.T) {
	p := newReversiblePair(t)
	p.source.insertNumbered("shop.orders", 0, 100, 0)
	p.target.insert("test.stray", `{"_id": 1}`)

	p.swapped().refuses([]string{"swapped", "more selected data", "pcsm start"}, "once")
	assert.Contains(t, p.swapped().exits(invoke.ExitNeedsPerson, "check").Stdout, "swapped")
	p.target.insert("shop.orders", `{"_id": "stray"}`)
	p.swapped().refuses([]string{"may be swapped", "shop.orders (100 documents)", "for good"}, "once")

	p.swapped().run("start", "--include-namespaces=test")
}

func TestTheWayBackKeepsTheSelection(t *testing.T) {
	p := newReversiblePair(t)
	p.source.insert("other.keep", `{"_id": "the old cluster's"}`)
	p.target.insert("other.keep", `{"_id": "the new cluster's"}`)
	p.cutOver("--include-namespaces=shop")
	p.run("reset")
	back := p.swapped()

	back.refuses([]string{"other.keep", "--force"}, "start", "--drop-existing", "--include-namespaces=shop,other")
	back.run("start", "--drop-existing")
	back.catchUp()

	assert.Equal(t, []string{"shop.*"}, back.status().IncludeNamespaces)
	assert.Equal(t, []string{"the old cluster's"}, p.source.ids("other.keep"))
	assert.Equal(t, []string{"before", "since the cutover"}, p.source.ids("shop.orders"))
	// What is on the old cluster is now only a copy.
	back.run("reset")
	back.run("start", "--drop-existing")
}

func TestTheWayBackIsRefusedIfTheOldSourceHasWritesOfItsOwn(t *testing.T) {
	p := newReversiblePair(t)
	p.source.do("shop", `{"createIndexes": "sessions", "indexes": [{"name": "at", "key": {"at": 1}, "expireAfterSeconds": 3600}]}`)
	p.source.insert("shop.sessions", `{"_id": 1}`)
	p.cutOver()
	p.source.do("shop", `{"delete": "sessions", "deletes": [{"q": {}, "limit": 0}]}`)
	p.source.insert("shop.orders", `{"_id": "sent to the old cluster"}`)

	p.swapped().refuses([]string{"shop.orders", "never got", "--force"}, "start", "--drop-existing")

	p.swapped().run("start", "--drop-existing", "--force")
	p.swapped().catchUp()
	assert.Equal(t, []string{"before", "since the cutover"}, p.source.ids("shop.orders"))
}

func TestTheWayBackTakesAPatternThatNoLongerMatches(t *testing.T) {
	p := newReversiblePair(t)
	p.source.insert("shop.scratch", `{"_id": 1}`)
	p.cutOver("--include-namespaces=shop.orders,shop.scratch")
	p.target.do("shop", `{"drop": "scratch"}`)

	p.swapped().run("start", "--drop-existing")

	p.swapped().catchUp()
	assert.Equal(t, []string{"before", "since the cutover"}, p.source.ids("shop.orders"))
}

func TestTheWayBackFromAFlawedCopyIsRefused(t *testing.T) {
	t.Parallel()
	for name, promote := range map[string]func(*pair){
		"incomplete": func(p *pair) {
			p.leaveLaterCloneUnfinished()
			p.withURIs("", p.pcsm.Target).exits(invoke.ExitNeedsPerson, "finalize", "--without-source")
		},
		"known to differ": func(p *pair) {
			p.source.play("shop", fillC)
			p.catchUp()
			p.target.play("shop", deleteID("2"))
			p.exits(invoke.ExitNeedsPerson, "verify")
			p.run("finalize", "--force")
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newReversiblePair(t)
			promote(p)
			require.Equal(t, "finalized", p.status().State)

			// Only the old source has what the copy lacks.
			p.swapped().refuses([]string{"incomplete or known to differ", "--force"}, "start", "--drop-existing")

			p.swapped().run("start", "--drop-existing", "--force")
		})
	}
}

func TestTheOldURIsAreSwappedOnceTheWayBackRuns(t *testing.T) {
	p := newReversiblePair(t)
	p.cutOver()
	p.swapped().run("start", "--drop-existing")
	p.swapped().catchUp()
	p.target.insert("shop.orders", `{"_id": "not copied back yet"}`)

	// Exit code 0 would tell a script that the cutover back is done.
	for _, args := range [][]string{{"finalize"}, {"finalize", "--without-source"}, {"verify"}, {"once", "--until-caught-up"}} {
		p.refuses([]string{"swapped"}, args...)
	}
}

func TestTheWayBackDropsWhatApplicationsHaveDroppedSinceTheCutover(t *testing.T) {
	p := newReversiblePair(t)
	p.source.insert("shop.dropped", `{"_id": 1}`)
	p.cutOver()
	p.target.do("shop", `{"drop": "dropped"}`)
	back := pairOf(t, p.target.Cluster, p.source.Cluster)

	assert.Contains(t, back.run("start", "--drop-existing").Stderr, "shop.dropped")
	back.catchUp()

	back.requireVerifiedCopy()
}

func TestTheWayBackWithoutACloneDropsThatToo(t *testing.T) {
	p := newReversiblePair(t)
	p.cutOver()
	p.target.do("shop", `{"drop": "orders"}`)
	p.target.insert("shop.new", `{"_id": 1}`)

	p.turned().goBack(0)
}
