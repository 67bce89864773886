package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
)

var belongsToApplications = []string{"finalized", "shop.orders (2 documents)", "--force"}

// cutOver finalizes a copy of shop.orders, to which an application then writes.
func (p *pair) cutOver(args ...string) {
	p.t.Helper()
	p.source.insert("shop.orders", `{"_id": "before"}`)
	p.catchUp(args...)
	p.run("finalize")
	p.target.insert("shop.orders", `{"_id": "since the cutover"}`)
}

func TestAPromotedTargetIsReplacedOnlyByForceOnTheCommandLine(t *testing.T) {
	p := newPair(t)
	p.cutOver()
	p.pcsm.Env = []string{"PCSM_DROP_EXISTING=true", "PCSM_FORCE=true"}
	refusesEveryWay := func(serviceArgs ...string) {
		t.Helper()
		p.refuses(belongsToApplications, "start")
		p.refuses(belongsToApplications, "start", "--drop-existing")
		advice := p.exits(invoke.ExitNeedsPerson, "check").Stdout
		assert.Contains(t, advice, "destroy")
		assert.NotContains(t, advice, "pcsm start --drop-existing")
		server := p.serveAPI(append(serviceArgs, "--drop-existing")...)
		assert.Contains(t, server.ask(http.StatusOK, http.MethodPost, "/start", "").Error, "finalized")
		server.ask(http.StatusBadRequest, http.MethodPost, "/start", `{"force": true}`)
		p.terminate(invoke.ExitDone, server.Invocation)
		p.run("once")
		assert.Equal(t, []string{"before", "since the cutover"}, p.target.ids("shop.orders"))
	}

	refusesEveryWay()
	p.run("reset")
	refusesEveryWay("--reset-state")
	p.run("reset", "--force")
	p.target.play("shop", renameCommand("orders", "old"), renameCommand("old", "orders"))
	refusesEveryWay()

	assert.Contains(t, p.run("start", "--drop-existing", "--force").Stderr, "applications may have written")
	p.catchUp()
	p.requireCopy()
	// The new copy has never been anyone's.
	p.run("reset")
	p.run("start", "--drop-existing")
}

func TestAPromotedCollectionThatWasMadeAgainIsStillTheApplications(t *testing.T) {
	p := newPair(t)
	p.cutOver()
	p.target.do("shop", `{"drop": "orders"}`)
	p.target.insert("shop.orders", `{"_id": 1}`, `{"_id": 2}`)
	p.refuses(belongsToApplications, "start", "--drop-existing")

	// It can also come back between the start and the clone.
	p.target.do("shop", `{"drop": "orders"}`)
	p.run("start", "--drop-existing")
	p.target.insert("shop.orders", `{"_id": 3}`)
	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")
	p.refuses([]string{"shop.orders", "--force"}, "repair", "--drop-existing")
	assert.Equal(t, []string{"3"}, p.target.ids("shop.orders"))

	p.run("repair", "--drop-existing", "--force")
	assert.Equal(t, []string{"shop.orders 3"}, p.target.savedIDs())
	p.requireCopy()
}

func TestAStartAfterFinalizeNeedsNoForceWhereNothingIsAtStake(t *testing.T) {
	p := newPair(t)
	p.cutOver("--include-namespaces=shop")
	p.source.insert("crm.people", `{"_id": 1}`)
	p.target.insert("crm.people", `{"_id": "never finalized"}`)

	p.run("start", "--drop-existing", "--include-namespaces=crm")
	p.catchUp()
	p.run("finalize")
	assert.Equal(t, []string{"before", "since the cutover"}, p.target.ids("shop.orders"))

	p.target.do("shop", `{"dropDatabase": 1}`)
	p.target.do("crm", `{"dropDatabase": 1}`)
	server := p.serveAPI()
	server.command("/start", "")
	p.await("it has cloned", func() bool { return server.status().InitialSync.Completed })
	p.requireCopy()
}

func TestStartListsWhatItWillDropAndAsksOnATerminal(t *testing.T) {
	p := newPair(t)
	for count, namespace := range []string{"db.c", "db.a", "db.b"} {
		p.source.insert(namespace, `{"_id": "new"}`)
		p.target.insertNumbered(namespace, 0, count+1, 0)
	}
	p.target.insert("db.kept", `{"_id": 1}`)
	keyboard, terminal, err := pty.Open()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = keyboard.Close(), terminal.Close() })
	p.pcsm.Terminal = terminal
	answer := func(code int, line string) string {
		t.Helper()
		start := p.start("start", "--drop-existing")
		p.await("it asks", func() bool { return strings.Contains(start.Log(), "[y/N]") || !start.Running() })
		assert.Equal(t, "idle", p.status().State)
		_, err := keyboard.WriteString(line)
		require.NoError(t, err)
		return strings.Join(strings.Fields(p.waitFor(code, start).Stderr), " ")
	}

	requireNoWrite := p.watchForWrites()
	assert.Contains(t, answer(invoke.ExitNeedsPerson, "\n"), "db.a 2 documents db.b 3 documents db.c 1 document Drop them?")
	answer(invoke.ExitNeedsPerson, "no\n")
	requireNoWrite()
	answer(invoke.ExitDone, " Yes \r\n")

	p.catchUp()
	assert.Equal(t, []string{"new"}, p.target.ids("db.b"))
	assert.Equal(t, []string{"1"}, p.target.ids("db.kept"))
}

func TestWhatHasArrivedSinceTheStartIsSavedBeforeItIsDropped(t *testing.T) {
	p := newPair(t)
	for _, namespace := range []string{"db.agreed", "db.grown", "db.new"} {
		p.source.insert(namespace, `{"_id": "the source's"}`)
	}
	p.target.insert("db.agreed", `{"_id": "listed"}`)
	p.target.insert("db.grown", `{"_id": "listed"}`)
	p.run("start", "--drop-existing")
	p.target.insert("db.grown", `{"_id": "since"}`)
	p.target.insert("db.new", `{"_id": "since"}`)

	assert.Contains(t, p.catchUp().Stderr, displacedDocuments)

	p.requireCopy()
	assert.Equal(t, []string{"db.grown listed", "db.grown since", "db.new since"}, p.target.savedIDs())
}

func TestAnOldCopyOfWhatTheSourceHasDroppedGoesWithDropExisting(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.source.insert("db.dropped", `{"_id": 1}`)
	p.source.do("db", `{"create": "view", "viewOn": "dropped", "pipeline": []}`)
	p.catchUp()
	p.run("reset")
	p.run("reset")
	p.source.do("db", `{"drop": "dropped"}`, `{"drop": "view"}`)

	assert.Contains(t, p.run("start", "--drop-existing").Stderr, "db.dropped")
	p.catchUp()

	p.requireVerifiedCopy()
}

func TestAnOldCopyThatStaysIsADifference(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.dropped", `{"_id": 1}`)
	p.catchUp()
	p.run("reset")
	p.source.do("db", `{"drop": "dropped"}`)
	p.source.insert("db.c", `{"_id": 1}`)

	p.run("start")
	p.catchUp()

	assert.Equal(t, []string{"db.dropped catalog"}, differencesOf(p.sweep(invoke.ExitNeedsPerson, "verify")))
}

func TestAPatternThatMatchesNothingDoesNotHideWhatAStartWouldDestroy(t *testing.T) {
	p := newPair(t)
	p.cutOver()
	p.pcsm.Env = []string{"PCSM_DROP_EXISTING=true", "PCSM_INCLUDE_NAMESPACES=shop.*,crm.*"}

	// Whoever added --force for the sake of the pattern would lose the orders.
	assert.NotContains(t, p.refuses(belongsToApplications, "start").Stderr, "pcsm start --force")
}

func TestAWriteSinceTheStartThatKeepsTheCountIsSavedToo(t *testing.T) {
	p := newPair(t)
	for _, database := range []string{"agreed", "exchanged", "updated"} {
		p.source.insert(database+".c", `{"_id": "the source's"}`)
		p.target.insert(database+".c", `{"_id": 1, "paid": 0}`, `{"_id": 2, "paid": 0}`)
	}
	p.run("start", "--drop-existing")
	p.target.do("updated", updateID("1", `{"$set": {"paid": 1}}`))
	p.target.do("exchanged", deleteID("1"), `{"insert": "c", "documents": [{"_id": 3, "paid": 0}]}`)

	p.catchUp()

	p.requireCopy()
	assert.Equal(t, []string{"exchanged.c 2", "exchanged.c 3", "updated.c 1", "updated.c 2"}, p.target.savedIDs())
}

func TestAnEmptyPromotedCollectionIsNotReplacedByALaterReplication(t *testing.T) {
	p := newPair(t)
	p.source.do("queue", indexC(uniqueA))
	p.catchUp()
	p.run("finalize")
	promoted := p.target.uuidOf("queue.c")
	p.source.do("queue", `{"dropDatabase": 1}`)
	p.source.insert("crm.people", `{"_id": 1}`)
	p.run("start")
	p.catchUp()
	p.source.insert("queue.c", `{"_id": 1}`)

	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up").Stderr, "queue.c")
	p.refuses([]string{"queue.c", "--force"}, "repair", "--drop-existing")
	assert.Equal(t, promoted, p.target.uuidOf("queue.c"))

	p.run("repair", "--drop-existing", "--force")
	p.requireCopy()
}
