//go:build long

package integration

import (
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

const idOnBothShards = `{"insert": "c", "documents": [{"_id": "both", "k": 1, "pad": "$pad"}, {"_id": "both", "k": 99, "pad": "$pad"}]}`

func copiesOneIDOnTwoShards(p *pair) {
	for _, database := range []string{"cloned", "streamed"} {
		p.source.administer(database, byK...)
	}
	p.source.administer("cloned", idOnBothShards)
	p.settle()
	p.source.administer("streamed", idOnBothShards)
	for _, database := range []string{"cloned", "streamed"} {
		p.source.administer(database, `{"updateOne": "c", "q": {"_id": "both", "k": 99}, "u": {"$set": {"only": "this"}}}`)
	}
	p.settle()
	p.requireVerifiedCopy()
	p.source.administer("streamed", `{"delete": "c", "deletes": [{"q": {"_id": "both", "k": 1}, "limit": 1}]}`)
	p.finishSharded()
}

func refusesOneIDOnTwoShards(p *pair) {
	requireNamed := func() {
		result := p.exits(invoke.ExitNeedsPerson, "once", "--until-caught-up")
		for _, word := range []string{"db.c", `"both"`, "shards"} {
			assert.Contains(p.t, result.Output(), word)
		}
	}
	p.source.administer("db", byK...)
	p.source.administer("db", idOnBothShards)
	requireNamed()
	p.source.administer("db", `{"delete": "c", "deletes": [{"q": {"_id": "both", "k": 1}, "limit": 1}]}`)
	p.run("repair")
	p.settle()
	p.requireCopy()

	p.source.insert("db.c", `{"_id": "both", "k": 2}`)
	requireNamed()
	p.source.administer("db", `{"delete": "c", "deletes": [{"q": {"_id": "both", "k": 99}, "limit": 1}]}`)
	p.run("repair")
	p.finishSharded()
}

// leaveOrphans moves the chunk of db.c that has k 0 to the other shard, and keeps its old copies from being deleted.
func (s side) leaveOrphans() {
	s.t.Helper()
	for n, count := range s.spread("db.c", `{"k": 0}`) {
		if count > 0 {
			s.shard(s.Shards[n]).fail("suspendRangeDeletion", nil, nil)
			s.do("admin", `{"moveChunk": "db.c", "find": {"k": 0}, "to": "`+s.Shards[1-n].Name+`"}`)
		}
	}
	require.Equal(s.t, []int64{1, 1}, s.spread("db.c", `{"k": 0}`))
}

func leavesOrphansAlone(p *pair) {
	p.source.administer("db", byK...)
	p.source.leaveOrphans()
	p.source.administer("db", touch("c", 2, `"k": 3`)...)
	p.settle()
	p.requireCopy()
	p.target.leaveOrphans()
	p.source.administer("db", around()...)
	p.finishSharded()
}

// On the target alone, the document's new key belongs to the shard that has its orphan.
func waitsForAnOrphanOnTheTarget(p *pair) {
	p.source.administer("db", byK...)
	p.settle()
	p.target.do("admin", `{"split": "db.c", "middle": {"k": 20}}`)
	p.target.leaveOrphans()
	p.source.administer("db", `{"updateOne": "c", "q": {"_id": 0, "k": 0}, "u": {"$set": {"k": 25}}}`)

	run := p.start("once", "--until-caught-up")
	p.await("the run has met the orphan often", func() bool { return !run.Running() || strings.Count(run.Log(), "orphanCleanupDelaySecs") > 3 })
	for _, set := range p.target.Shards {
		p.target.shard(set).do("admin", `{"configureFailPoint": "suspendRangeDeletion", "mode": "off"}`)
	}

	assert.Contains(p.t, p.waitFor(invoke.ExitDone, run).Stderr, "orphanCleanupDelaySecs")
	p.finishSharded()
}

// moveItems moves each half of the workload's items to the other shard of two.
func (s side) moveItems(round int) {
	s.t.Helper()
	if s.Config == nil {
		return
	}
	s.moveChunk(`{"moveChunk": "shop.items", "find": {"_id": 0}, "to": "` + s.Shards[round%2].Name + `", "_waitForDelete": true}`)
}

func (s side) balancerSettings() []bson.Raw { return s.find("config.settings", bson.M{}) }

func copiesWhileChunksMove(p *pair) {
	const smallChunks = `{"update": "settings", "updates": [{"q": {"_id": "chunksize"}, "u": {"$set": {"value": 1}}, "upsert": true}]}`
	w := p.load(workload.Workload{Rate: 40})
	p.source.shardWorkload("shop")
	p.source.administer("shop", `{"shardCollection": "$db.grown", "key": {"device": 1}}`, `{"shardCollection": "$db.jumbo", "key": {"kind": 1}}`)
	p.source.insertReadings("shop.jumbo", 900, 10_000)
	p.source.markJumbo("shop.jumbo")
	sides := []side{p.source}
	if p.target.Config != nil {
		sides = append(sides, p.target)
	}
	var settings [][]bson.Raw
	for _, s := range sides {
		s.do("config", smallChunks)
		settings = append(settings, s.balancerSettings())
	}
	stop := p.keepWriting(w)
	p.leaveCloneUnfinished()
	p.source.insertReadings("shop.grown", 2000, 3000)

	run := p.start("once", "--run-for=1h", "--max-rate=300")
	p.source.moveItems(0)
	p.source.moveItems(1)
	p.await("the clone is complete", func() bool { return !run.Running() || p.status().InitialSync.CloneCompleted })
	for round := range 3 {
		p.source.moveItems(round)
		p.target.moveItems(round)
	}
	p.await("the source's balancer has moved a chunk", func() bool {
		counts := p.source.spread("shop.grown", `{}`)
		return counts[0] > 0 && counts[1] > 0
	})
	p.terminate(invoke.ExitDone, run)
	p.run("verify")
	stop()

	p.finishSharded()
	for n, s := range sides {
		assert.Equal(p.t, settings[n], s.balancerSettings())
	}
}

func survivesRelocationsOnTheTarget(p *pair) {
	p.source.administer("db", byK...)
	p.source.administer("db", keyed("plain", `"k": %d`))
	p.settle()
	p.target.administer("db", `{"movePrimary": "$db", "to": "$away"}`)
	p.target.administer(stateDatabase, `{"movePrimary": "$db", "to": "$away"}`)
	p.source.administer("db", touch("plain", 1, `"k": 1`)...)
	p.settle()
	p.requireCopy()
	if p.target.majorVersion() >= 8 {
		p.target.administer("db", `{"moveCollection": "$db.plain", "toShard": "$away"}`,
			`{"reshardCollection": "$db.c", "key": {"k": 1}, "forceRedistribution": true, "numInitialChunks": 2}`)
	}
	p.source.administer("db", around(touch("plain", 2, `"k": 2`)...)...)
	p.finishSharded()
}

// The recipient has made every collection under a new UUID by the time that it fails to read the first.
func followsAnAbortedMovePrimary(p *pair) {
	for _, name := range []string{"kept", "dropped", "again", "renamed"} {
		p.source.administer("db", keyed(name, `"k": %d`))
	}
	p.settle()
	kept := p.target.uuidOf("db.kept")
	home, away := p.source.homeAndAway("db")
	const badValue = 2
	failpoint := p.source.shard(home).fail("failCommand", nil,
		bson.M{"failCommands": bson.A{"find"}, "namespace": "db.kept", "errorCode": badValue, "failInternalCommands": true})
	require.False(p.t, p.source.attempt(p.t.Context(), "admin", `{"movePrimary": "db", "to": "`+away.Name+`"}`))
	require.NoError(p.t, failpoint.Clear(p.t.Context()))

	for _, name := range []string{"kept", "dropped", "again", "renamed"} {
		p.source.administer("db", touch(name, 1, `"k": 1`)...)
	}
	p.source.administer("db", `{"drop": "dropped"}`, `{"drop": "again"}`, `{"insert": "again", "documents": [{"_id": "new"}]}`)
	if p.source.majorVersion() >= 7 { // 6.0 leaves the copy behind, and then refuses this.
		p.source.administer("db", `{"renameCollection": "$db.renamed", "to": "$db.other"}`)
	}
	p.finishSharded()
	assert.Equal(p.t, kept, p.target.uuidOf("db.kept"), "it was cloned again")
}

// The stream then starts after the creates of the move, and so meets its drops without warning.
func beginsInsideAMovePrimary(p *pair) {
	p.source.administer("db", keyed("renamed", `"k": %d`), keyed("dropped", `"k": %d`))
	home, away := p.source.homeAndAway("db")
	copying := p.source.shard(home).fail("failCommand", bson.M{"times": 1},
		bson.M{"failCommands": bson.A{"find"}, "namespace": "db.renamed", "blockConnection": true, "blockTimeMS": 5000, "failInternalCommands": true})
	var mover errgroup.Group
	move := document(p.t, `{"movePrimary": "db", "to": "`+away.Name+`"}`)
	mover.Go(func() error { return p.source.Client.Database("admin").RunCommand(p.t.Context(), move).Err() })
	require.NoError(p.t, copying.AwaitHit(p.t.Context()))
	p.settle()
	require.NoError(p.t, mover.Wait())

	p.source.administer("db", `{"insert": "dropped", "documents": [{"_id": "last"}]}`, `{"drop": "dropped"}`,
		`{"movePrimary": "$db", "to": "$away"}`, `{"renameCollection": "$db.renamed", "to": "$db.other"}`)
	p.finishSharded()
}

// settleAroundHalfAMove holds a document's move between its insert on one shard and its delete on the other.
// There either a schema change falls, or the clone takes its snapshot.
func (p *pair) settleAroundHalfAMove(cloning bool) {
	p.source.administer("db", byK...)
	p.source.administer("other", keyed("c", `"k": %d`))
	if !cloning {
		p.settle()
	}
	home, away := p.source.homeAndAway("db")
	awaitHit, release := p.source.shard(home).hold("hangBeforeCommitingTxn", nil)
	var mover errgroup.Group
	mover.Go(func() error {
		return p.source.collection("db.c").FindOneAndUpdate(p.t.Context(), bson.M{"_id": 0, "k": 0}, bson.M{"$set": bson.M{"k": 99}}).Err()
	})
	awaitHit()
	p.await("the insert has committed", func() bool { return p.source.shard(away).count("db.c", `{"k": 99}`) == 1 })
	p.source.administer("other", `{"createIndexes": "c", "indexes": [{"name": "k", "key": {"k": 1}}]}`)
	var run *invoke.Invocation
	if cloning {
		run = p.start("once", "--run-for=1h")
		p.await("the clone has begun", func() bool { return !run.Running() || p.target.count("other.c", `{}`) > 0 })
	}
	release()
	require.NoError(p.t, mover.Wait())
	if cloning {
		p.await("the clone is complete", func() bool { return !run.Running() || p.status().InitialSync.CloneCompleted })
		p.terminate(invoke.ExitDone, run)
	}
	p.source.administer("db", around()...)
	p.finishSharded()
}

// followAnAddedShard adds it under one run, whose clone is held back by its rate and whose stream is open.
func (p *pair) followAnAddedShard(s side) {
	w := p.load(workload.Workload{Rate: 10})
	p.source.shardWorkload("shop")
	stop := p.keepWriting(w)
	run := p.start("once", "--run-for=1h", "--max-rate=60")
	p.await("the clone has begun", func() bool { return !run.Running() || p.target.count("shop.items", `{}`) > 0 })

	added, err := s.AddShard(p.t.Context())
	require.NoError(p.t, err)
	s.administer("shop", moveChunk("items", `{"_id": -1}`, added.Name))
	p.source.insert("shop.items", `{"_id": -1}`)

	p.await("the new shard's write arrives", func() bool { return !run.Running() || p.target.count("shop.items", `{"_id": -1}`) > 0 })
	p.terminate(invoke.ExitDone, run)
	stop()
	p.finishSharded()
}
