//go:build long

package integration

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/workload"
)

func TestShardedAtlasPrivileges(t *testing.T) {
	p := newLonePair(t, cluster.Options{Shards: 2}, cluster.Options{Shards: 2, Auth: true})
	p.source.createZones()
	first, second := p.target.Shards[0].Name, p.target.Shards[1].Name
	p = p.withURIs(p.pcsm.Source, p.target.atlasUser("admin"))
	for _, command := range []string{"check", "once"} {
		p.refusesUntouched([]string{"zone", "Atlas"}, command, "--zone=eu="+first, "--zone=us="+second)
	}

	p = p.withURIs(p.pcsm.Source, p.target.atlasUser("zoner", "enableSharding"))
	p.settle("--zone=eu="+first, "--zone=us="+second)
	p.finishSharded()
}

func TestShardedTargetWithAnArbiterIsRefused(t *testing.T) {
	p := newLonePair(t, cluster.Options{}, cluster.Options{Shards: 2})
	p.source.insert("db.c", `{"_id": 1}`)
	p.run("check")
	p.target.do("admin", `{"setDefaultRWConcern": 1, "defaultWriteConcern": {"w": "majority"}}`)
	arbiter, err := p.target.AddArbiter(t.Context(), p.target.Shards[1])
	require.NoError(t, err)
	p.await("the router knows of the arbiter", func() bool {
		hosts, _ := p.target.do("admin", `{"connPoolStats": 1}`).Lookup("replicaSets", p.target.Shards[1].Name, "hosts").ArrayOK()
		members, _ := bson.Raw(hosts).Values()
		return len(members) == 2
	})

	for _, command := range []string{"check", "once"} {
		p.refusesUntouched([]string{arbiter.Address(), "arbiter"}, command)
	}
}

// pausesBetweenTransactionsAcrossShards is given a time between the two shards' commits of one.
func pausesBetweenTransactionsAcrossShards(p *pair) {
	p.source.administer("db", splitAcross("c", `{"_id": 1}`, `{"_id": 0}`)...)
	p.settle("--delay=1h")
	events, err := p.source.collection("db.c").Watch(p.t.Context(), []bson.M{})
	require.NoError(p.t, err)
	defer events.Close(p.t.Context())
	var whole int
	var between bson.Timestamp
	for id := 1; between.IsZero(); id++ {
		require.Less(p.t, id, 200, "no transaction was committed at two times")
		p.source.inTransaction(func(ctx context.Context) error {
			_, err := p.source.collection("db.c").InsertMany(ctx, []bson.M{{"_id": id}, {"_id": -id}})
			return err
		})
		var times [2]bson.Timestamp
		for n := range times {
			require.True(p.t, events.Next(p.t.Context()), events.Err())
			times[n].T, times[n].I = events.Current.Lookup("clusterTime").Timestamp()
		}
		if id > 2 && times[0] != times[1] {
			whole, between = id-1, times[1]
		}
		// A write to one shard moves its clock ahead of the other's.
		p.source.insertNumbered("db.noise", 10*id, 10, 1)
	}

	assert.Contains(p.t, p.run("pause", "--before", timeText(between)).Stderr, "a little earlier")

	assert.EqualValues(p.t, 2*whole, p.target.count("db.c", `{}`))
}

func TestShardedSourceIsReadOnItsSecondariesThroughKills(t *testing.T) {
	p := newLonePair(t, cluster.Options{Shards: 2, Members: 2}, cluster.Options{})
	p = p.withURIs(p.source.URI("readPreference=secondary"), p.pcsm.Target)
	w := p.load(workload.Workload{})
	p.source.shardWorkload("shop")
	p.source.insertNumbered("db.c", 0, 4000, 2000)
	sentBySecondaries := func() (bytes int64) {
		for _, shard := range p.source.Shards {
			bytes += p.bytesSentBy(shard.Members[1])
		}
		return bytes
	}
	before, stop := sentBySecondaries(), p.keepWriting(w)

	p.killAtRandom(w, 4)
	stop()
	p.settle("--instance-id=victim")

	assert.Greater(t, sentBySecondaries()-before, int64(4000*2000))
	p.requireVerifiedCopy()
}
