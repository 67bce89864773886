//go:build long

package integration

import (
	"net/url"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/programs"
)

// The roles that the manual names for sharded clusters. Every case below runs with no others.
var (
	shardedSourceRoles = []string{"readAnyDatabase", "backup"}
	shardedTargetRoles = []string{"readWriteAnyDatabase", "dbAdminAnyDatabase", "clusterManager"}

	sourceReader = url.UserPassword("reader", "throwaway")
	targetWriter = url.UserPassword("writer", "throwaway")
)

// shardedRoute runs cases one after another on two clusters, which are costly to start.
type shardedRoute struct {
	t              *testing.T
	source, target *cluster.Cluster
}

func startGuarded(t *testing.T, o cluster.Options) *cluster.Cluster {
	t.Helper()
	o.Auth = true
	started := startCluster(t, o).Cluster
	for user, roles := range map[*url.Userinfo][]string{sourceReader: shardedSourceRoles, targetWriter: shardedTargetRoles} {
		password, _ := user.Password()
		_, err := started.CreateUser(t.Context(), user.Username(), password, roles...)
		require.NoError(t, err)
	}
	return started
}

func newShardedRoute(t *testing.T, source, target cluster.Options) shardedRoute {
	t.Helper()
	source.Name, source.Version = "source", programs.SourceVersion()
	target.Name, target.Version = "target", programs.TargetVersion()
	return shardedRoute{t, startGuarded(t, source), startGuarded(t, target)}
}

func (r shardedRoute) run(name string, test func(*pair)) {
	r.t.Run(name, func(t *testing.T) {
		p := pairOf(t, r.source, r.target)
		defer p.source.logCrashes()
		defer p.target.logCrashes()
		p.source.cleanShards()
		p.target.cleanShards()
		test(p.withURIs(r.source.URIAs(sourceReader, "appName="+appName), r.target.URIAs(targetWriter, "appName="+appName)))
	})
}

func (r shardedRoute) runHistories() {
	r.run("keys", func(p *pair) { p.replicateSharded(keyCases) })
	r.run("schema", func(p *pair) { p.replicateSharded(schemaOnShardsCases) })
	r.run("relocations", func(p *pair) { p.replicateSharded(relocationCases) })
	r.run("aborted movePrimary", followsAnAbortedMovePrimary)
	r.run("begun inside a movePrimary", beginsInsideAMovePrimary)
	r.run("half a move in the stream", func(p *pair) { p.settleAroundHalfAMove(false) })
	r.run("half a move in the clone", func(p *pair) { p.settleAroundHalfAMove(true) })
	r.run("wandering keys", func(p *pair) { p.replicateWanderers() })
	r.run("wide links", followsAcrossWideLinks)
	r.run("resharding", func(p *pair) { p.replicateSharded(reshardingCases) })
}

// logCrashes shows the last words of servers that have ended.
func (s side) logCrashes() {
	for _, server := range s.Servers() {
		if !server.Running() {
			log, _ := os.ReadFile(server.LogFile())
			s.t.Logf("%s has ended with %s:\n%s", server.Address(), server.State(), regexp.MustCompile(`.*"s":"F".*`).FindAll(log, 3))
		}
	}
}

// cleanShards removes what an earlier case has left, its zones and settings too.
func (s side) cleanShards() {
	s.t.Helper()
	require.NoError(s.t, s.Clean(s.t.Context()))
	if s.Config == nil {
		return
	}
	config := s.shard(s.Config)
	config.do("config", `{"delete": "tags", "deletes": [{"q": {}, "limit": 0}]}`,
		`{"update": "shards", "updates": [{"q": {}, "u": {"$unset": {"tags": 1}}, "multi": true}]}`)
	_, err := config.collection("config.settings").DeleteMany(s.t.Context(), bson.M{"_id": bson.M{"$in": bson.A{"balancer", "chunksize"}}})
	require.NoError(s.t, err)
}

func TestShardedToSharded(t *testing.T) {
	r := newShardedRoute(t, cluster.Options{Shards: 2, Routers: 2}, cluster.Options{Shards: 2, Routers: 2})
	r.runHistories()
	r.run("one id on two shards", copiesOneIDOnTwoShards)
	r.run("zones", copiesZones)
	r.run("another key", shardsByAnotherKey)
	r.run("wandering on another key", func(p *pair) { p.replicateWanderers(`--shard-key=db.c={"other":1}`) })
	r.run("short runs", arrangesAcrossShortRuns)
	r.run("level", isLevelOnlyWhenQuiet)
	r.run("advice", advisesOnSharding)
	r.run("orphans", leavesOrphansAlone)
	r.run("orphan in the way", waitsForAnOrphanOnTheTarget)
	r.run("balancer", copiesWhileChunksMove)
	r.run("target relocations", survivesRelocationsOnTheTarget)
	r.run("repair", repairsThroughMongos)
	r.run("amend", amendsBothWays)
	r.run("mistaken drop", recoversFromADrop)
	r.run("pause between transactions", pausesBetweenTransactionsAcrossShards)
	r.runRandomHistories(3)
	r.run("frozen holder", fencesAHolderOfAnotherMongos)
	r.run("lost mongos", survivesTheLossOfAMongos)
	r.run("added source shard", func(p *pair) { p.followAnAddedShard(p.source) })
	r.run("three shards to two", spreadsTheClone)
	r.run("added target shard", func(p *pair) { p.followAnAddedShard(p.target) })
}

func TestShardedToReplicaSet(t *testing.T) {
	r := newShardedRoute(t, cluster.Options{Shards: 2}, cluster.Options{})
	r.runHistories()
	r.run("one id on two shards", refusesOneIDOnTwoShards)
	r.run("zones", placesZonesOnAReplicaSet)
	r.runRandomHistories(2)
	r.run("balancer", copiesWhileChunksMove)
}

func TestReplicaSetToSharded(t *testing.T) {
	r := newShardedRoute(t, cluster.Options{}, cluster.Options{Shards: 3})
	r.run("shard key", shardsOnTheWay)
	r.run("spread", spreadsTheClone)
	r.run("empty name", replacesWithAnEmptyName)
	r.run("unrecorded rename", finalizesAfterAnUnrecordedRename)
	r.run("key's index", keepsAnIndexForAGivenKey)
	r.run("unique index", refusesAKeyThatAUniqueIndexDoesNotBeginWith)
}

func TestShardElections(t *testing.T) {
	twoMembers := cluster.Options{Shards: 2, Members: 2}
	newShardedRoute(t, twoMembers, twoMembers).run("both sides", survivesShardElections)
}

func followsAcrossWideLinks(p *pair) {
	p.source.administer("db", `{"shardCollection": "$db.c", "key": {"_id": "hashed"}}`)
	p.source.insertNumbered("db.c", -20_000, 10_000, 400)
	far, _, _ := p.across(wideLink)
	far.catchUp()

	p.killAcrossWideLinks("db.c", 3)

	require.Greater(p.t, p.mostLanes(), int64(1))
	require.Positive(p.t, p.source.slicesRead())
	p.requireCopy()
}

func finalizesAfterAnUnrecordedRename(p *pair) {
	const rename = `{"renameCollection": "db.new", "to": "db.c", "dropTarget": true}`
	p.source.insert("db.c", `{"_id": "old"}`)
	p.source.insert("db.new", `{"_id": "new"}`)
	p.catchUp()
	p.source.do("admin", rename)
	p.source.insert("db.c", `{"_id": "after"}`)
	p.target.do("admin", rename) // As by a holder that was killed before its commit.

	p.run("finalize")

	p.requireFinalCopy()
}

// replacesWithAnEmptyName has a replacement that crashes a mongos of 8.0 if it is sent to a sharded collection as it came.
func replacesWithAnEmptyName(p *pair) {
	names := []string{"sharded", "whole", "shardedByHand"}
	for _, name := range names {
		p.source.insert("db."+name, `{"_id": 1, "k": 1}`)
	}
	p.catchUp(`--shard-key=db.sharded={"k": 1}`)
	p.target.do("admin", `{"shardCollection": "db.shardedByHand", "key": {"_id": 1}}`)
	for _, name := range names {
		p.source.do("db", `{"update": "`+name+`", "updates": [{"q": {"_id": 1}, "u": {"k": 1, "": 2}}]}`)
	}

	p.catchUp()

	for _, name := range names {
		assert.Equal(p.t, p.source.find("db."+name, bson.M{}), p.target.find("db."+name, bson.M{}))
	}
}
