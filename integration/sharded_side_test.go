package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

var routedToAdmin = []string{
	"shardCollection", "split", "moveChunk", "movePrimary", "refineCollectionShardKey", "reshardCollection",
	"moveCollection", "unshardCollection", "addShardToZone", "removeShardFromZone", "updateZoneKeyRange",
}

// administer is play for a sharded cluster. $home stands for the database's primary shard, and $away for the next.
// {"updateOne": collection, "q": …, "u": …} is a retryable write, as a change of a shard key must be.
func (s side) administer(database string, commands ...string) {
	s.t.Helper()
	for _, command := range commands {
		if strings.Contains(command, "$home") || strings.Contains(command, "$away") {
			home, away := s.homeAndAway(database)
			command = strings.NewReplacer("$home", home.Name, "$away", away.Name).Replace(command)
		}
		switch name := document(s.t, command)[0].Key; {
		case name == "updateOne":
			s.updateOne(database, strings.ReplaceAll(command, "$pad", deltaPadding))
		case name == "moveChunk":
			s.moveChunk(strings.ReplaceAll(command, `"$db`, `"`+database))
		case slices.Contains(routedToAdmin, name):
			s.do("admin", strings.ReplaceAll(command, `"$db`, `"`+database))
		default:
			s.play(database, command)
		}
	}
}

// moveChunk waits its turn: a shard takes part in one move at a time, and the balancer or pcsm may be at another.
func (s side) moveChunk(command string) {
	s.t.Helper()
	const conflictingOperationInProgress = 117
	var err error
	pairOf(s.t, s.Cluster, s.Cluster).await("no other chunk is moving", func() bool {
		err = s.Client.Database("admin").RunCommand(s.t.Context(), document(s.t, command)).Err()
		refusal, refused := errors.AsType[mongo.ServerError](err)
		return !refused || !refusal.HasErrorCode(conflictingOperationInProgress)
	})
	require.NoError(s.t, err, command)
}

func (s side) updateOne(database, command string) {
	s.t.Helper()
	var parsed struct {
		Collection string `bson:"updateOne"`
		Q, U       bson.D
	}
	require.NoError(s.t, bson.UnmarshalExtJSON([]byte(command), false, &parsed))
	collection := s.collection(database + "." + parsed.Collection)
	if strings.HasPrefix(parsed.U[0].Key, "$") {
		require.NoError(s.t, collection.FindOneAndUpdate(s.t.Context(), parsed.Q, parsed.U).Err(), command)
	} else {
		require.NoError(s.t, collection.FindOneAndReplace(s.t.Context(), parsed.Q, parsed.U).Err(), command)
	}
}

func (s side) homeAndAway(database string) (home, away *cluster.ReplicaSet) {
	s.t.Helper()
	found := s.find("config.databases", bson.M{"_id": database})
	require.Len(s.t, found, 1, database)
	at := slices.IndexFunc(s.Shards, func(shard *cluster.ReplicaSet) bool { return shard.Name == found[0].Lookup("primary").StringValue() })
	return s.Shards[at], s.Shards[(at+1)%len(s.Shards)]
}

func (s side) find(namespace string, filter bson.M) (found []bson.Raw) {
	s.t.Helper()
	cursor, err := s.collection(namespace).Find(s.t.Context(), filter)
	require.NoError(s.t, err)
	require.NoError(s.t, cursor.All(s.t.Context(), &found))
	return found
}

// shard is one shard, reached around mongos. What it counts includes orphans.
func (s side) shard(set *cluster.ReplicaSet) side {
	s.t.Helper()
	direct := side{&cluster.Cluster{ReplicaSet: set}, s.t}
	direct.Client = direct.primary().Client
	return direct
}

// spread counts a collection's documents on each shard.
func (s side) spread(namespace, filter string) (counts []int64) {
	s.t.Helper()
	for _, set := range s.Shards {
		counts = append(counts, s.shard(set).count(namespace, filter))
	}
	return counts
}

// splitAcross shards the collection c of a database by key, and moves all from middle on to a second shard.
func splitAcross(c, key, middle string, options ...string) []string {
	return []string{
		`{"shardCollection": "$db.` + c + `", "key": ` + strings.Join(append([]string{key}, options...), ", ") + `}`,
		`{"split": "$db.` + c + `", "middle": ` + middle + `}`,
		moveChunk(c, middle, "$away"),
	}
}

func moveChunk(c, find, to string) string {
	return `{"moveChunk": "$db.` + c + `", "find": ` + find + `, "to": "` + to + `", "_waitForDelete": true}`
}

// shardWorkload spreads a loaded workload, so that its transfers cross shards.
func (s side) shardWorkload(database string) {
	s.t.Helper()
	s.administer(database, splitAcross("items", `{"_id": 1}`, `{"_id": 5}`)...)
	s.administer(database, splitAcross("savings", `{"_id": 1}`, `{"_id": 10}`)...)
}

// layout has the shard key and the zone ranges of each sharded collection.
func (s side) layout() map[string][]string {
	s.t.Helper()
	users := bson.M{"$not": bson.Regex{Pattern: `^config\.`}}
	layout := map[string][]string{}
	for _, collection := range s.find("config.collections", bson.M{"_id": users, "unsplittable": bson.M{"$ne": true}}) {
		layout[collection.Lookup("_id").StringValue()] = []string{describeKey(s.relaxed(collection, "key"), collection.Lookup("unique").Boolean())}
	}
	for _, zone := range s.find("config.tags", bson.M{"ns": users}) {
		namespace := zone.Lookup("ns").StringValue()
		layout[namespace] = append(layout[namespace],
			fmt.Sprintf("zone %s from %s to %s", zone.Lookup("tag"), s.relaxed(zone, "min"), s.relaxed(zone, "max")))
		slices.Sort(layout[namespace])
	}
	return layout
}

func describeKey(key string, unique bool) string {
	return fmt.Sprintf("key %s, unique %t", key, unique)
}

func (s side) relaxed(doc bson.Raw, field string) string {
	s.t.Helper()
	text, err := bson.MarshalExtJSON(doc.Lookup(field).Document(), false, false)
	require.NoError(s.t, err)
	return string(text)
}

// settle catches up through as many invocations as it takes: a sharded cluster's schema changes are slow.
func (p *pair) settle(args ...string) {
	p.t.Helper()
	const mostRuns = 8
	for run := 1; ; run++ {
		result := p.wait(p.start(append([]string{"once", "--until-caught-up", "--run-for=30s", "--log-level=debug"}, args...)...))
		if result.ExitCode != invoke.ExitGoalMissed || run == mostRuns {
			require.Equal(p.t, invoke.ExitDone, result.ExitCode, "%s", result)
			return
		}
	}
}

// finishSharded requires an exact copy before and after finalize, with the source's keys and zones if both sides are sharded.
func (p *pair) finishSharded() {
	p.t.Helper()
	p.settle()
	p.requireVerifiedCopy()
	p.run("finalize", "--force")
	p.requireFinalCopy()
	if p.source.Config != nil && p.target.Config != nil {
		require.Equal(p.t, p.source.layout(), p.target.layout())
	}
}

func (s side) uuidOf(namespace string) *bson.Binary {
	s.t.Helper()
	collection := s.collection(namespace)
	listed, err := collection.Database().ListCollectionSpecifications(s.t.Context(), bson.M{"name": collection.Name()})
	require.NoError(s.t, err)
	require.Len(s.t, listed, 1)
	return listed[0].UUID
}
