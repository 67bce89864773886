//go:build long

package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

// fillEveryKind gives the source a view, a time series, a capped collection, and all that pcsm suspends.
func (p *pair) fillEveryKind() {
	p.t.Helper()
	p.source.play("db", fillC, everyIndexType, viewOfC)
	p.source.play("series", createSeries(""), `{"collMod": "c", "expireAfterSeconds": 3600}`, measure(0, 30))
	p.source.play("capped", cappedC...)
}

// upgradeInTheClone kills the last release inside large.c and large.log, and requires that the rest is copied once.
func (p *pair) upgradeInTheClone(args ...string) {
	t, old := p.t, p.lastRelease()
	const documents = 5000
	p.fillEveryKind()
	p.source.do("large", `{"create": "log", "capped": true, "size": 100000000}`, indexC(`{"name": "plain", "key": {"a": 1}},
		{"name": "unique", "key": {"_id": 1, "b": 1}, "unique": true}, {"name": "ttl", "key": {"at": 1}, "expireAfterSeconds": 3600}`))
	p.source.insertNumbered("large.c", 0, documents, 8000)
	p.source.insertNumbered("large.log", 0, documents, 0)
	old.run(append([]string{"start"}, args...)...)
	old.interruptWhen("both are begun", func() bool { return p.target.count("large.c", `{}`) > 0 && p.target.count("large.log", `{}`) > 0 },
		"once", "--run-for=1h", "--max-rate=200")
	before, uuid := old.requireSameStatus("running"), p.target.uuidOf("large.c")
	require.Less(t, max(p.target.count("large.c", `{}`), p.target.count("large.log", `{}`)), int64(documents))
	require.NotZero(t, p.target.count(stateDatabase+".catalog", `{"indexesPending": true}`), "no index is pending")
	// One is behind the clone, and one ahead of it.
	p.source.do("large", updateID(idOf(p.target.find("large.c", bson.M{})[0]), `{"$set": {"a": 1}}`), updateID("4999", `{"$set": {"a": 2}}`))
	// The status cannot tell this: a kill may fall between a capped collection's insert and the commit that counts it.
	var lacking int64
	for _, namespace := range []string{"large.c", "large.log", "db.c", "capped.c", "series.system.buckets.c"} {
		lacking += p.source.count(namespace, `{}`) - p.target.count(namespace, `{}`)
	}

	run := p.report(p.catchUp("--json", oneID))

	assert.Equal(t, lacking, run.DocumentsCopied)
	assert.Equal(t, before.InitialSync.ClonedDocuments+lacking, run.Status.InitialSync.ClonedDocuments)
	assert.Equal(t, uuid, p.target.uuidOf("large.c"))
	p.finishUpgraded()
}

func TestUpgradeInTheClone(t *testing.T) { newPair(t).upgradeInTheClone() }

func TestUpgradeInTheCloneToAShardedTarget(t *testing.T) {
	p := newOwnPair(t, cluster.Options{}, cluster.Options{Shards: 2})

	p.upgradeInTheClone(`--shard-key=large.c={"_id":1}`)

	assert.NotContains(t, p.target.spread("large.c", `{}`), int64(0))
}

func TestUpgradeInABacklogWithUnevenLanes(t *testing.T) {
	p := newPair(t)
	old := p.lastRelease()
	const backlog = 5000
	p.fillEveryKind()
	p.source.insert("backlog.c", `{"_id": -1}`)
	old.catchUp()
	begun := old.status()
	// The documents are large enough that even the shortest batch is divided.
	p.source.insertNumbered("backlog.c", 0, backlog, 5000)
	// An open transaction takes one _id, so that its lane cannot commit while the others do.
	session, err := p.target.Client.StartSession()
	require.NoError(t, err)
	defer session.EndSession(t.Context())
	require.NoError(t, session.StartTransaction())
	_, err = p.target.collection("backlog.c").InsertOne(mongo.NewSessionContext(t.Context(), session), bson.M{"_id": 3111})
	require.NoError(t, err)
	old.interruptWhen("a lane is ahead", func() bool { return p.target.count("backlog.c", `{"_id": {"$gt": 3111}}`) > 0 }, "once", "--run-for=1h")
	require.NoError(t, session.AbortTransaction(t.Context()))
	require.False(t, old.requireSameStatus("running").Level)

	p.finishUpgraded()

	status := p.status()
	assert.EqualValues(t, backlog, status.EventsRead-begun.EventsRead)
	assert.EqualValues(t, backlog, status.EventsApplied-begun.EventsApplied)
}

func TestUpgradeWhilePaused(t *testing.T) {
	p := newPair(t)
	old := p.lastRelease()
	p.fillEveryKind()
	old.catchUp()
	old.run("pause")
	p.source.play("db", changeC)
	before := old.requireSameStatus("paused")

	p.run("once")

	assert.Equal(t, totalsOf(before), totalsOf(p.status()))
	p.run("resume")
	p.finishUpgraded()
	assert.Equal(t, before.EventsApplied+2, p.status().EventsApplied)
}

func TestUpgradeAfterAFailure(t *testing.T) {
	p := newPair(t)
	old := p.lastRelease()
	p.fillEveryKind()
	old.catchUp()
	p.target.play("db", deleteID("2"))
	p.source.play("db", changeC)
	old.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")
	before := old.requireSameStatus("failed")

	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "once").Stderr, "db.c")
	assert.Equal(t, totalsOf(before), totalsOf(p.status()))

	p.run("repair")
	assert.Equal(t, before.InitialSync, p.status().InitialSync)
	p.finishUpgraded()
}

func TestUpgradeInAVerify(t *testing.T) {
	p := newPair(t)
	old := p.lastRelease()
	p.source.insertNumbered("db.c", 0, 3000, 0)
	old.catchUp()
	p.target.play("db", deleteID("0"), deleteID("2999"))
	old.interruptWhen("the first difference is found", func() bool { return old.status().Verification.Missing > 0 }, "verify", "--max-rate=50")
	require.False(t, old.requireSameStatus("running").Verification.Completed)
	// A verify that began again would not count this one.
	_, err := p.target.collection("db.c").InsertOne(t.Context(), p.source.find("db.c", bson.M{"_id": 0})[0])
	require.NoError(t, err)

	found := p.sweep(invoke.ExitNeedsPerson, "verify", oneID)

	assert.ElementsMatch(t, []string{"db.c missing 0", "db.c missing 2999"}, differencesOf(found))
	assert.EqualValues(t, 3000, found.Documents)
	p.assertMigrated()
	p.run("repair")
	p.finishUpgraded()
}

func TestUpgradeAfterAVerifyThatFoundDifferences(t *testing.T) {
	p := newPair(t)
	old := p.lastRelease()
	p.fillEveryKind()
	old.catchUp()
	p.target.play("db", deleteID("2"))
	old.exits(invoke.ExitNeedsPerson, "verify")
	before := old.requireSameStatus("running")

	// The first meets the old format, and the second the new.
	for range 2 {
		assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "finalize").Stderr, "differences")
		p.catchUp()
		assert.Equal(t, totalsOf(before), totalsOf(p.status()))
	}

	p.run("repair")
	p.finishUpgraded()
}

func TestUpgradeAfterFinalize(t *testing.T) {
	p := newPair(t)
	old := p.lastRelease()
	p.fillEveryKind()
	old.catchUp()
	old.run("finalize")
	before := old.requireSameStatus("finalized")
	finalized := p.target.now()
	refusesToReplace := func() {
		t.Helper()
		refusal := p.exits(invoke.ExitNeedsPerson, "start", "--drop-existing").Stderr
		assert.Contains(t, refusal, "finalized")
		assert.Contains(t, refusal, "--force")
	}

	refusesToReplace()
	assert.True(t, p.sweep(invoke.ExitDone, "verify").Completed)
	p.assertMigrated()
	refusesToReplace()

	status := p.status()
	status.Verification = before.Verification
	assert.Equal(t, totalsOf(before), totalsOf(status))
	assert.Empty(t, p.target.writesSince(finalized, `^(db|series|capped)\.`))
	p.requireFinalCopy()
	p.run("start", "--drop-existing", "--force")
	p.catchUp()
	p.requireCopy()
}
