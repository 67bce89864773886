package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

// turned is the pair in the other direction.
func (p *pair) turned() *pair {
	back := p.swapped()
	back.source, back.target = p.target, p.source
	return back
}

// goBack starts the way back, and requires that it compares nothing and copies only so many documents.
func (p *pair) goBack(copied int64, args ...string) invoke.Result {
	p.t.Helper()
	result := p.run(append([]string{"start"}, args...)...)
	p.settle()
	status := p.status()
	assert.Equal(p.t, copied, status.InitialSync.ClonedDocuments)
	assert.Zero(p.t, status.Repair.Documents)
	p.requireVerifiedCopy()
	return result
}

func TestTheWayBackCopiesOnlyWhatHasChanged(t *testing.T) {
	p := newReversiblePair(t)
	w := p.load(workload.Workload{})
	p.source.playEveryKind("kinds")
	p.replicateSuspended()
	assert.Contains(t, p.run("check").Stdout, "it is open")
	untouched := p.source.uuidOf("db.c")

	for round := range 3 {
		p.run("cutover")
		p = p.turned()
		p.write(w, 200)
		p.source.insert("db.c", fmt.Sprintf(`{"_id": "round %d", "email": %d}`, round, round))
		p.source.do("kinds", `{"insert": "capped", "documents": [{}]}`, fmt.Sprintf(`{"insert": "new%d", "documents": [{}]}`, round))
		p.source.play("kinds", renameCommand(fmt.Sprint("new", round), fmt.Sprint("renamed", round)))
		assert.False(t, p.status().CanWrite)
		p.swapped().exits(invoke.ExitNeedsPerson, "verify")
		before := p.target.now()

		p.goBack(0)

		p.run("amend", "--protect-target=false")
		assert.True(t, p.target.isBlocked())
		assert.Empty(t, p.target.savedIDs())
		assert.NotContains(t, fmt.Sprint(p.target.writesSince(before, `^db\.`)), "ndexBuild")
		assert.Nil(t, p.swapped().status().SourceWrites)
	}
	p.run("cutover")
	p.requireFinalCopy()
	assert.Equal(t, untouched, p.target.uuidOf("db.c"))
	p.refuses([]string{"finalized", "--force"}, "start", "--keep-existing")
}

func TestTheWayBackFollowsEverySchemaChangeSinceTheCutover(t *testing.T) {
	p := newReversiblePair(t)
	p.playSchemaCases(firstPart)
	p.catchUp()
	p.run("cutover")
	back := p.turned()
	back.playSchemaCases(secondPart)

	back.run("start")
	back.catchUp()

	back.requireVerifiedCopyThroughFinalize()
}

// loseTheSource promotes a standby that lacks some writes, and then lets its applications write.
func (p *pair) loseTheSource() (back *pair) {
	p.t.Helper()
	p.source.do("db", indexC(uniqueA))
	for id := range 6 {
		p.source.insert("db.c", fmt.Sprintf(`{"_id": %d, "a": %d}`, id, id))
	}
	p.source.insertNumbered("db.untouched", 0, 100, 0)
	p.catchUp()
	p.source.do("db", updateID("1", `{"$set": {"lost": true}}`), updateID("2", `{"$set": {"lost": true}}`), deleteID("3"), deleteID("4"))
	p.source.insert("db.c", `{"_id": "lost", "a": 10}`, `{"_id": "on both", "a": 11}`)
	// These reach the standby before anyone has promoted it.
	p.target.insert("db.c", `{"_id": "early", "a": 10}`)
	p.withURIs("", p.pcsm.Target).run("finalize", "--without-source")
	p.target.do("db", updateID("2", `{"$set": {"new": true}}`), updateID("4", `{"$set": {"new": true}}`), updateID("5", `{"$set": {"new": true}}`))
	p.target.insert("db.c", `{"_id": "on both", "a": 12}`)
	return p.turned()
}

var lostWrites = []string{"db.c 1", "db.c 2", "db.c lost", "db.c on both"}

func TestFailbackSavesAndSweepsOnlyTheWritesThatTheStandbyNeverGot(t *testing.T) {
	back := newReversiblePair(t).loseTheSource()
	back.refuses([]string{"6 writes (6 in db.c)", "--keep-existing"}, "start")

	assert.Contains(t, back.goBack(5, "--keep-existing").Stderr, "6 writes")

	assert.Equal(t, lostWrites, back.target.savedIDs())
	assert.EqualValues(t, len(lostWrites), back.status().Repair.Saved)
	assert.EqualValues(t, 2, back.target.count(displacedDocuments, `{"document.lost": true}`))
	back.run("cutover")
	back.requireFinalCopy()
}

func TestFailbackSavesWhatTheOldSourceHasReshaped(t *testing.T) {
	p := newReversiblePair(t)
	for _, name := range []string{"dropped", "renamed", "indexed", "validated"} {
		p.source.insert("db."+name, `{"_id": 1}`)
	}
	p.source.do("db", `{"collMod": "validated", "validator": {"b": 1}}`, createCapped(`"size": 4096`), `{"insert": "c", "documents": [{"_id": 1}]}`)
	p.catchUp()
	p.run("finalize")
	p.source.play("db", `{"drop": "dropped"}`, renameCommand("renamed", "other"), `{"insert": "created", "documents": [{"_id": 2}]}`,
		`{"createIndexes": "indexed", "indexes": [{"name": "a", "key": {"a": 1}}]}`, `{"collMod": "validated", "validator": {"a": 1}}`,
		`{"insert": "c", "documents": [{"_id": 2}]}`)
	back := p.turned()

	back.run("start", "--keep-existing")
	back.catchUp()

	back.requireVerifiedCopyThroughFinalize()
	assert.Equal(t, []string{"db.c 1", "db.c 2", "db.created 2", "db.other 1"}, back.target.savedIDs())
}

func TestTheWayBackComparesEverythingIfTheStateIsGone(t *testing.T) {
	p := newReversiblePair(t)
	p.replicateSuspended()
	p.run("cutover")
	p.run("reset")
	back := p.turned()
	back.source.insert("db.c", `{"_id": 2, "email": "b"}`)

	back.run("start")

	assert.Contains(t, back.catchUp().Stderr, "everything is compared")
	assert.Zero(t, back.status().InitialSync.ClonedDocuments)
	back.requireVerifiedCopy()
	assert.Contains(t, back.run("reset").Stderr, "stay blocked")
	back.requireFinalCopy()
}

func TestKeepExistingRewritesOnlyWhatDiffersOnAnUnrelatedTarget(t *testing.T) {
	p := newPair(t)
	for _, s := range []side{p.source, p.target} {
		s.do("db", indexC(`{"name": "u", "key": {"u": 1}, "unique": true, "sparse": true}, {"name": "at", "key": {"at": 1}, "expireAfterSeconds": 60}`))
		s.insertNumbered("db.c", 0, 500, 0)
	}
	p.source.do("db", updateID("1", `{"$set": {"a": 1}}`), deleteID("2"))
	p.source.insert("db.c", `{"_id": "newer"}`)
	p.source.insert("db.new", `{"_id": 1}`)
	p.target.insert("db.old", `{"_id": 1}`)
	p.target.insert("theirs.c", `{"_id": 1}`)
	p.refuses([]string{"--keep-existing"}, "start")
	before := p.target.now()

	p.run("start", "--keep-existing")
	p.catchUp()

	repair := p.status().Repair
	assert.Equal(t, []int64{0, 1, 1, 1, 2}, []int64{repair.Catalog, repair.Missing, repair.Different, repair.Extra, repair.Saved})
	assert.Equal(t, []string{"db.c 1", "db.c 2"}, p.target.savedIDs())
	assert.NotContains(t, fmt.Sprint(p.target.writesSince(before, `^db\.`)), "ndexBuild")
	assert.Equal(t, []string{"db.old catalog"}, differencesOf(p.sweep(invoke.ExitNeedsPerson, "verify")))
	p.run("repair", "--drop-existing")
	p.run("finalize")
	p.target.do("theirs", `{"drop": "c"}`)
	p.requireFinalCopy()
}

func TestTheWayBackToAnOlderVersion(t *testing.T) {
	p := newOwnPair(t, cluster.Options{Version: "6.0"}, cluster.Options{Version: "8.0"})
	w := p.load(workload.Workload{})
	p.replicateSuspended()
	assert.Contains(t, p.run("check").Stdout, "db.series")
	p.run("cutover")
	back := p.turned()
	back.write(w, 200)

	back.goBack(0)

	for _, second := range []int{30, 10, 20} {
		_, err := back.source.collection("db.series").InsertOne(t.Context(), bson.M{"t": bson.DateTime(4e12 + second*1000)})
		require.NoError(t, err)
	}
	assert.Contains(t, back.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up").Stderr, "db.series")
	assert.Contains(t, back.status().Error, "cannot hold")
}
