package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

// goOnWithout runs the command that a failed replication's status gives, and catches up.
func (p *pair) goOnWithout(namespace string) {
	p.t.Helper()
	status := p.status()
	require.Equal(p.t, "failed", status.State)
	require.Equal(p.t, "pcsm amend --exclude-namespaces '"+namespace+"'", status.GoOnWithout, status.Error)
	p.run(strings.Fields(strings.ReplaceAll(status.GoOnWithout, "'", ""))[1:]...)
	p.settle()
}

func (p *pair) requireCopyBut(namespaces ...string) {
	p.t.Helper()
	ignored := func(namespace string) bool { return slices.Contains(namespaces, namespace) }
	require.NoError(p.t, p.compare(compare.Options{BeforeFinalize: true, Ignored: ignored}))
}

const uniqueAndExpiring = `{"key": {"u": 1}, "name": "u", "unique": true}, {"key": {"at": 1}, "name": "at", "expireAfterSeconds": 99}`

func TestAReplicationThatFailedOnOneCollectionGoesOnAfterOneCommand(t *testing.T) {
	p := newPair(t)
	p.source.play("db", `{"insert": "c", "documents": [{"_id": 1, "u": 1}, {"_id": 2, "u": 2, "pad": "$pad"}]}`, indexC(uniqueAndExpiring))
	p.source.insertNumbered("db.other", 0, 100, 10)
	p.catchUp()
	p.target.play("db", deleteID("2"))
	p.source.play("db", updateID("2", `{"$set": {"n": 1}}`))
	p.source.insertNumbered("db.other", 100, 1, 10)
	result := p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")
	assert.Contains(t, result.Stderr, "pcsm amend --exclude-namespaces 'db.c'")
	failedAt := p.target.now()

	p.goOnWithout("db.c")

	p.requireCopyBut("db.c")
	assert.LessOrEqual(t, len(p.target.writesSince(failedAt, `^db\.other`)), 1)
	assert.EqualValues(t, 102, p.status().InitialSync.ClonedDocuments)
	assert.Equal(t, []string{"1"}, p.target.ids("db.c"))
	assert.Equal(t, p.source.indexSpecs("db.c"), p.target.indexSpecs("db.c"))
	p.run("verify")
}

// amendsBothWays also has what left come back, changed on both sides.
func amendsBothWays(p *pair) {
	for _, db := range []string{"kept", "leaving", "coming"} {
		p.source.play(db, `{"insert": "c", "documents": [{"_id": 1, "u": 1}]}`, indexC(uniqueAndExpiring), `{"create": "v", "viewOn": "c", "pipeline": []}`)
	}
	p.source.play("coming", `{"create": "capped", "capped": true, "size": 4096}`, `{"insert": "capped", "documents": [{"_id": 2}, {"_id": 1}]}`)
	p.source.play("coming_series", createSeries(""), measure(0, 5))
	p.settle("--exclude-namespaces=coming*")

	p.run("amend", "--exclude-namespaces", " *ving ")
	for _, db := range []string{"kept", "leaving", "coming"} {
		p.source.insert(db+".c", `{"_id": 2, "u": 2}`)
	}
	p.settle()

	p.requireCopyBut("leaving.c", "leaving.v")
	p.run("verify")
	assert.Equal(p.t, []string{"1"}, p.target.ids("leaving.c"))
	_, err := p.target.collection("leaving.c").InsertOne(p.t.Context(), bson.M{"u": 1})
	assert.True(p.t, mongo.IsDuplicateKeyError(err), err)
	assert.Contains(p.t, p.target.indexSpecs("leaving.c")["at"], `"expireAfterSeconds":99`)

	p.target.insert("leaving.c", `{"_id": "own", "u": 2}`)
	assert.Contains(p.t, p.exits(invoke.ExitNeedsPerson, "amend", "--exclude-namespaces=").Stderr, "--keep-existing")
	p.run("amend", "--exclude-namespaces=", "--keep-existing")
	p.settle()

	assert.Len(p.t, p.target.savedIDs(), 1)
	p.requireVerifiedCopyThroughFinalize()
}

func TestAmendTakesCollectionsInAndLetsOthersGo(t *testing.T) { amendsBothWays(newPair(t)) }

func TestAmendmentsUnderLoadAndKillsEndInAnExactCopy(t *testing.T) {
	p := newPair(t)
	shop, other := p.load(workload.Workload{}), p.load(workload.Workload{Database: "other"})
	p.run("start", "--include-namespaces=shop")
	stopShop, stopOther := p.keepWriting(shop), p.keepWriting(other)
	for _, include := range []string{"shop,other", "other", "*o*.items", "*"} {
		p.killAtRandom(shop, 2)
		p.run("amend", "--keep-existing", "--include-namespaces", include)
		shop.Seed++
	}
	active := p.launchActive("active")
	for _, exclude := range []string{"other", ""} {
		p.run("amend", "--keep-existing", "--exclude-namespaces", exclude)
		p.source.insert("shop.marks", `{"_id": "after `+exclude+`"}`)
		p.awaitDocument("shop.marks", `{"_id": "after `+exclude+`"}`)
	}
	stopShop()
	stopOther()
	p.dismiss(active)
	p.catchUp()

	p.requireVerifiedCopyThroughFinalize()
}

func TestAmendOfAPausedReplicationWaitsForTheResume(t *testing.T) {
	p := newPair(t)
	p.source.insert("a.c", `{"_id": 1}`)
	p.source.insert("b.c", `{"_id": 1}`)
	p.catchUp("--include-namespaces=a")
	p.run("pause")

	p.run("amend", "--include-namespaces=a,b")

	assert.Equal(t, "paused", p.status().State)
	p.run("resume")
	assert.False(t, p.status().Level)
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "once", "--include-namespaces=a").Stderr, "pcsm amend")
	p.run("finalize", "--force")
	p.requireFinalCopy()
}

func TestAmendRefusesWhatIsLikelyAMistake(t *testing.T) {
	p := newPair(t)
	p.source.insert("a.c", `{"_id": 1}`)
	p.source.insert("b.c", `{"_id": 1}`)
	p.target.insert("b.c", `{"_id": "own"}`)
	p.catchUp("--include-namespaces=a")

	p.refuses([]string{`"typo*.*" matches nothing`, "--force"}, "amend", "--include-namespaces=a,typo*")
	p.refuses([]string{"b.c", "--keep-existing"}, "amend", "--include-namespaces=a,b")
	assert.Contains(t, p.run("amend", "--exclude-namespaces=*.typo").Stderr, "matches nothing")
	p.run("amend", "--include-namespaces=a,b", "--keep-existing")
	p.catchUp()

	p.requireCopy()
	assert.Len(t, p.target.savedIDs(), 1)
}

func TestPatternsTakeAStarAnywhere(t *testing.T) {
	p := newPair(t)
	write := func(id string) {
		for _, namespace := range []string{"shop_eu.orders", "shop_eu.tmp_1", "shop_us.a.tmp_", "shops.orders", "log.x+y_2026", "log.xxy_2026"} {
			p.source.insert(namespace, `{"_id": `+id+`}`)
		}
	}
	write("1")
	patterns := []string{"--include-namespaces=shop_*,*.x+y_*6", "--exclude-namespaces=*.tmp_*,nothing.*"}
	assert.Contains(t, p.run(append([]string{"check"}, patterns...)...).Stdout, `"nothing.*" matches nothing`)
	p.catchUp(patterns...)
	write("2")
	p.catchUp()

	p.requireCopyOf("shop_eu.orders", "shop_us.a.tmp_", "log.x+y_2026")
	assert.EqualValues(t, 3, p.status().EventsRead, "the server should filter")
}

func TestAFinalizeThatCannotRestoreAnIndexCanBeEnded(t *testing.T) {
	p := newPair(t)
	p.source.play("db", `{"insert": "c", "documents": [{"_id": 1, "u": 1}]}`, indexC(uniqueAndExpiring))
	p.catchUp()
	p.target.insert("db.c", `{"_id": 2, "u": 1}`)
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "finalize").Stderr, "--force")

	p.run("finalize", "--force")

	p.run("finalize")
	status := p.status()
	assert.True(t, status.OK && status.Finalization.Completed)
	assert.Len(t, status.Finalization.UnsuccessfulIndexes, 1)
}

func TestAPromotionKnowsOfAnAmendmentThatNoRunHasTakenIn(t *testing.T) {
	p := newPair(t)
	p.source.insert("a.c", `{"_id": 1}`)
	p.source.insert("b.c", `{"_id": 1}`)
	p.catchUp("--include-namespaces=a")
	p.run("amend", "--include-namespaces=a,b")

	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "finalize", "--without-source").Stderr, "unfinished")
	assert.Contains(t, p.wait(p.start("finalize", "--without-source", "--force")).Output(), "amendment")
}

func TestAVerifyCoversWhatCameInMeanwhile(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("a.c", 0, 3000, 1000)
	p.source.insert("b.c", `{"_id": 1}`)
	p.catchUp("--include-namespaces=a")
	p.interruptSweep("verify", verificationOf)

	p.run("amend", "--include-namespaces=a,b")

	assert.GreaterOrEqual(t, p.sweep(invoke.ExitDone, "verify").Documents, int64(3001))
}

func TestARenameOntoTheTargetsOwnCollectionGoesOnWithoutThat(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	p.target.insert("db.taken", `{"_id": "own"}`)
	p.source.do("admin", `{"renameCollection": "db.c", "to": "db.taken"}`)
	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	p.goOnWithout("db.taken")

	assert.Equal(t, []string{"own"}, p.target.ids("db.taken"))
	p.refuses([]string{"db.taken", "--keep-existing"}, "amend", "--exclude-namespaces=")
}
