package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
)

// holdBuilds has the target stand still in the builds of the three indexes of db.c, which earlier runs have begun.
func (p *pair) holdBuilds() (release func()) {
	p.source.insertNumbered("db.c", 0, 3000, 500)
	p.source.do("db", indexC(`{"name": "a", "key": {"a": 1}}, {"name": "b", "key": {"b": 1}}, {"name": "c", "key": {"c": 1}}`))
	p.source.insert("db.other", `{"_id": 1}`)
	_, release = p.target.hold("hangAfterStartingIndexBuildUnlocked", nil)
	p.await("a run has begun the builds", func() bool {
		p.shortRun()
		return len(p.target.operations(`{"command.createIndexes": "c", "desc": {"$regex": "^IndexBuildsCoordinator"}}`)) == 2
	})
	return release
}

func TestLongBuildsHoldUpNoNewCollectionAndGatherNoWaiters(t *testing.T) {
	p := newPair(t)
	release := p.holdBuilds()

	p.source.do("db", `{"createIndexes": "new", "indexes": [{"name": "a", "key": {"a": 1}}]}`)
	p.source.insert("db.new", `{"_id": 1}`)

	p.await("the new collection arrives", func() bool { p.shortRun(); return p.target.count("db.new", `{}`) == 1 })
	assert.Len(t, p.target.operations(`{"command.createIndexes": "c", "desc": {"$regex": "^conn"}}`), 2)
	release()
	p.catchUp()
	p.requireCopy()
}

func TestABuildThatWaitsItsTurnDoesNotBringBackADroppedIndex(t *testing.T) {
	p := newOwnPair(t, cluster.Options{}, cluster.Options{MongodArgs: []string{"--setParameter", "maxNumActiveUserIndexBuilds=2"}})
	release := p.holdBuilds()
	p.source.do("db", `{"createIndexes": "other", "indexes": [{"name": "a", "key": {"a": 1}}]}`)
	p.await("a run has left the build waiting", func() bool {
		p.shortRun()
		return len(p.target.operations(`{"command.createIndexes": "other"}`)) > 0
	})

	p.source.do("db", `{"dropIndexes": "other", "index": "a"}`)
	p.shortRun()

	release()
	p.catchUp()
	p.await("no build is left", func() bool { return len(p.target.operations(`{"command.createIndexes": {"$exists": true}}`)) == 0 })
	p.requireCopy()
}

func TestSmallCollectionsWithMoreIndexKeysThanTheCacheHoldsAreCloned(t *testing.T) {
	p := newPair(t)
	docs := make([]bson.M, 100)
	for n := range docs {
		list := make([]int32, 950)
		for at := range list {
			list[at] = int32(n*len(list) + at)
		}
		docs[n] = bson.M{"a": list, "b": n}
	}
	for n := range 8 {
		database := fmt.Sprint("db", n)
		_, err := p.source.collection(database+".c").InsertMany(t.Context(), docs)
		require.NoError(t, err)
		p.source.do(database, indexC(`{"name": "a", "key": {"a": 1}}, {"name": "ba", "key": {"b": 1, "a": 1}}`))
	}

	result := p.catchUp()

	assert.NotContains(t, result.Stderr, "will try again")
	p.requireCopy()
}

func TestCopiesThatAKillLeftUncommittedFollowTheSource(t *testing.T) {
	p := newPair(t)
	const count = 20
	for n := range count {
		p.source.insertNumbered(fmt.Sprint("db.c", n), 0, 5, 0)
	}
	awaitHit, release := p.target.hold("hangDuringBatchInsert", bson.M{"nss": "db.c7"})
	run := p.start("once", "--until-caught-up", "--instance-id=victim")
	awaitHit()
	run.Kill()
	p.wait(run)
	release()

	for n := 0; n < count; n += 4 {
		name := func(offset int) string { return fmt.Sprint("c", n+offset) }
		p.source.play("db", `{"drop": "`+name(0)+`"}`, renameCommand(name(1), name(2)), renameAway(name(3), "_2", name(3)),
			`{"create": "`+name(3)+`", "viewOn": "c2", "pipeline": []}`)
	}

	p.catchUp("--instance-id=victim")
	p.requireCopy()
}
