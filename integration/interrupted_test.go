package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
)

// interruptWhen runs pcsm until a condition holds, and kills it there.
func (p *pair) interruptWhen(what string, holds func() bool, args ...string) {
	p.t.Helper()
	invocation := p.start(append(args, "--instance-id=interrupted")...)
	p.await(what, holds)
	invocation.Kill()
	p.wait(invocation)
}

func TestAnUnfinishedRepairNeverTouchesAPromotedTarget(t *testing.T) {
	p := newPair(t)
	p.source.insertNumbered("db.c", 0, 3000, 0)
	p.catchUp()
	p.interruptWhen("the repair has begun", func() bool {
		return p.target.count(stateDatabase+".ranges", `{"action": "repair", "planned": true}`) > 0
	}, "repair", "--max-rate=20")

	promotion := p.withURIs("", p.pcsm.Target).exits(invoke.ExitNeedsPerson, "finalize", "--without-source", "--instance-id=interrupted")
	assert.Contains(t, promotion.Stderr, "db.c")
	assert.Equal(t, "finalized", p.status().State)
	assert.False(t, p.status().Level)

	p.target.insert("db.c", `{"_id": "after the promotion"}`)
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "verify").Stdout, "after the promotion")
	assert.EqualValues(t, 3001, p.target.count("db.c", `{}`))
}

func TestARepairThatNeverBeganDoesNotBlockAPromotion(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	p.target.insert("db.c", `{"_id": 2}`)
	p.source.insert("db.c", `{"_id": 2}`)
	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")
	p.source.fail("failCommand", nil, bson.M{"appName": appName, "failCommands": bson.A{"listDatabases"}, "errorCode": 6})
	p.interruptWhen("the repair is asked for", func() bool { return p.status().State == "running" }, "repair")

	p.withURIs("", p.pcsm.Target).run("finalize", "--without-source", "--instance-id=interrupted")
	assert.Equal(t, "finalized", p.status().State)
}

func TestAnAbandonedCappedWriteDoesNotLandLater(t *testing.T) {
	p := newPair(t)
	p.source.do("db", `{"create": "log", "capped": true, "size": 100000}`, `{"insert": "log", "documents": [{"_id": 1, "v": 0}]}`)
	p.catchUp()
	slow := p.target.fail("failCommand", bson.M{"times": 1}, bson.M{
		"appName": appName, "namespace": "db.log", "failCommands": bson.A{"update"}, "blockConnection": true, "blockTimeMS": 30_000,
	})
	p.source.do("db", `{"update": "log", "updates": [{"q": {"_id": 1}, "u": {"$set": {"v": 1}}}]}`)
	p.interruptWhen("the write is under way", func() bool { return slow.AwaitHit(t.Context()) == nil }, "once", "--until-caught-up")

	p.source.do("db", `{"update": "log", "updates": [{"q": {"_id": 1}, "u": {"$set": {"v": 2}}}]}`)
	p.catchUp("--instance-id=interrupted")
	p.await("the server is done with the first write", func() bool { return len(p.target.operations(`{"command.update": "log"}`)) == 0 })
	p.requireCopy()
}

func TestCappedDriftOutlastsAResumeAndAnInterruptedRepairRemovesIt(t *testing.T) {
	p := newPair(t)
	p.source.do("db", `{"create": "log", "capped": true, "size": 100000}`, `{"insert": "log", "documents": [{"_id": 1, "v": 0}]}`,
		`{"createIndexes": "log", "indexes": [{"name": "v", "key": {"v": 1}}]}`)
	p.catchUp()
	p.target.do("db", `{"delete": "log", "deletes": [{"q": {}, "limit": 0}]}`)
	p.source.do("db", `{"update": "log", "updates": [{"q": {"_id": 1}, "u": {"$set": {"v": 1}}}]}`)
	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")
	p.run("resume", "--from-failure")
	p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")

	p.target.fail("failCommand", bson.M{"times": 1}, bson.M{"appName": appName, "failCommands": bson.A{"createIndexes"}, "closeConnection": true})
	p.run("repair")
	p.requireCopy()
}

func TestDropExistingCoversWhatTheSourceChangesBeforeItIsCloned(t *testing.T) {
	p := newPair(t)
	// These keep every worker busy, so that the small collections have no copy yet.
	for n := range 9 {
		p.source.insertNumbered(fmt.Sprint("db.large", n), 0, 500, 0)
	}
	for _, namespace := range []string{"db.dropped", "db.output"} {
		p.source.insert(namespace, `{"_id": "new"}`)
		p.target.insert(namespace, `{"_id": "old"}`)
	}
	p.run("start", "--drop-existing")
	p.interruptWhen("the clone has begun", func() bool { return p.target.count("db.large0", `{}`)+p.target.count("db.large1", `{}`) > 0 },
		"once", "--until-caught-up", "--max-rate=20")

	p.source.do("db", `{"drop": "dropped"}`, `{"aggregate": "large0", "pipeline": [{"$out": "output"}], "cursor": {}}`)
	p.catchUp("--instance-id=interrupted")
	p.requireCopy()
}

func TestFinalizeJoinsTheBuildThatAnEarlierRunBegan(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1, "a": 1}`)
	p.source.do("db", `{"createIndexes": "c", "indexes": [{"name": "plain", "key": {"a": 1}}]}`,
		`{"createIndexes": "c", "indexes": [{"name": "unique", "key": {"a": 1}, "unique": true}]}`)
	p.catchUp()
	awaitHit, release := p.target.hold("hangAfterStartingIndexBuild", nil)
	p.interruptWhen("the build has begun", func() bool { awaitHit(); return true }, "finalize", "--force")
	p.exits(invoke.ExitGoalMissed, "finalize", "--run-for=4s", "--instance-id=interrupted")
	release()

	p.run("finalize")
	assert.Zero(t, p.target.count("local.oplog.rs", fmt.Sprintf(`{"o.abortIndexBuild": "c", "o.indexes.name": %q}`, "unique")))
	p.requireFinalCopy()
}

func TestVerifyAndRepairGetThroughManyExtraDocumentsAndLongIDs(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 0}`, `{"_id": "last"}`)
	p.source.insert("db.long", `{"_id": 0}`)
	p.catchUp()
	p.target.insertNumbered("db.c", 1, 5_000, 0)
	for n := range 100 {
		p.target.insert("db.long", fmt.Sprintf(`{"_id": "%0200000d"}`, n))
	}

	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "verify").Stderr, "5100 differences")
	p.run("repair")
	p.requireCopy()
}

func TestACapThatIsNarrowedDuringItsCloneEvictsNothing(t *testing.T) {
	p := newPair(t)
	p.source.do("db", `{"create": "log", "capped": true, "size": 100000}`)
	p.source.insertNumbered("db.log", 0, 500, 0)
	p.interruptWhen("the clone has begun", func() bool { return p.target.count("db.log", `{}`) > 0 }, "once", "--until-caught-up", "--max-rate=20")

	p.source.do("db", `{"collMod": "log", "cappedSize": 4096, "cappedMax": 3}`)
	p.catchUp("--instance-id=interrupted")
	p.requireCopy()
}
