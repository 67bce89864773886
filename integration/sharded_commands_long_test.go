//go:build long

package integration

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
)

func TestEachCommandAsTheFirstThatAShardedTargetSees(t *testing.T) {
	for line := range firstCommands {
		t.Run(line, func(t *testing.T) {
			p := newOwnPair(t, cluster.Options{}, cluster.Options{Shards: 2})
			p.source.insert("db.c", `{"_id": 1}`)
			p.runAsFirst(line)
		})
	}
}

func TestAShardThatWasRemovedWithUnreadEventsIsRefusedUntilRepair(t *testing.T) {
	// 8.0 refuses by itself to resume a stream from before any removal.
	p := newOwnPair(t, cluster.Options{Shards: 3, Version: "6.0"}, cluster.Options{})
	p.source.insertNumbered("db.c", 0, 100, 0)
	p.source.administer("db", splitAcross("c", `{"_id": 1}`, `{"_id": 50}`)...)
	home, away := p.source.homeAndAway("db")
	remove := func(shard *cluster.ReplicaSet) {
		p.await("the shard is removed", func() bool {
			return p.source.do("admin", `{"removeShard": "`+shard.Name+`"}`).Lookup("state").StringValue() == "completed"
		})
	}
	p.settle()

	// One that never had data takes nothing with it.
	p.await("the checkpoint has left the last migration behind", func() bool {
		p.settle()
		last := p.source.find("config.changelog", bson.M{"time": bson.M{"$gte": p.status().LastReplicatedOpTime.ISODate}})
		return len(last) == 0
	})
	at := slices.IndexFunc(p.source.Shards, func(shard *cluster.ReplicaSet) bool { return shard != home && shard != away })
	require.GreaterOrEqual(t, at, 0)
	remove(p.source.Shards[at])
	p.settle()

	p.source.insert("db.c", `{"_id": 1000}`)
	p.source.administer("db", moveChunk("c", `{"_id": 50}`, "$home"))
	remove(away)

	p.refuses([]string{away.Name, "pcsm repair"}, "once", "--until-caught-up")
	p.run("repair")
	p.finishSharded()
}
