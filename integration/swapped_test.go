package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"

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
		{"reset"}, {"reset", "--force"}, {"reset", "lease"}, {"reset", "members"}, {"reset", "recovery"}, {"start"},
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
	swapped, destructive := p.swapped(), [][]string{{"start", "--drop-existing"}, {"--port=0", "--drop-existing"}, {"--port=0", "--reset-state"}}

	swapped.refuses([]string{"swapped", "finalize"}, "reset")
	swapped.refuses([]string{"swapped", "finalize"}, "start", "--drop-existing", "--force")
	swapped.requireNoCommandWrites(destructive...)

	p.run("reset")
	swapped.refuses([]string{"swapped", "never finalized", "--force"}, "start", "--drop-existing")
	swapped.requireNoCommandWrites(destructive...)

	p.run("start", "--drop-existing")
	p.catchUp()
	p.run("finalize")
	swapped.refuses([]string{"swapped", "pcsm start"}, "once")
	swapped.requireNoCommandWrites()
}

func TestSwappedURIsWriteNothingToTheMiddleOfAChain(t *testing.T) {
	upstream, downstream := newChain(t)
	upstream.source.insert("db.c", `{"_id": 1}`)
	upstream.catchUp()
	downstream.catchUp()

	downstream.swapped().requireNoCommandWrites()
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
