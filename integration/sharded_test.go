package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"pcsm/integration/cluster"
	"pcsm/integration/workload"
)

func TestAShardedClusterIsCopiedWithItsLayoutWhileChunksMove(t *testing.T) {
	twoShards := cluster.Options{Shards: 2}
	p := newOwnPair(t, twoShards, twoShards)
	w := p.load(workload.Workload{Documents: 200, Rate: 50})
	p.source.administer("shop", splitAcross("items", `{"_id": 1}`, `{"_id": 100}`)...)
	p.source.administer("shop", splitAcross("people", `{"age": 1}`, `{"age": 50}`)...)
	p.source.insert("shop.people", `{"_id": 1, "age": 20}`, `{"_id": 2, "age": 70}`, `{"_id": 3}`)
	p.source.administer("shop", `{"addShardToZone": "$away", "zone": "old"}`,
		`{"updateZoneKeyRange": "$db.people", "min": {"age": 50}, "max": {"age": {"$maxKey": 1}}, "zone": "old"}`)
	stop := p.keepWriting(w)

	p.settle("--zone=old=" + p.target.Shards[1].Name)
	p.source.administer("shop",
		moveChunk("items", `{"_id": 0}`, "$away"),
		`{"updateOne": "people", "q": {"_id": 1, "age": 20}, "u": {"$set": {"age": 60}}}`,
		`{"updateOne": "people", "q": {"_id": 3, "age": null}, "u": {"$set": {"age": 80}}}`)
	stop()

	p.finishSharded()
	assert.Equal(t, []int64{0, 3}, p.target.spread("shop.people", `{}`))
	assert.NotContains(t, p.target.spread("shop.items", `{}`), int64(0))
}

func TestALookAtAShardsHistoryReadsLittleOfItsBacklog(t *testing.T) {
	p := newOwnPair(t, cluster.Options{Shards: 1}, oneMember)
	p.source.insert("db.c", `{"_id": "first"}`)
	p.catchUp()
	const backlog = 40_000
	p.source.insertNumbered("db.c", 0, backlog, 0)
	shard := p.source.shard(p.source.Shards[0])
	returned := func() int64 {
		return shard.do("admin", `{"serverStatus": 1}`).Lookup("metrics", "document", "returned").AsInt64()
	}
	before := returned()

	p.run("check")

	assert.Greater(t, returned()-before, int64(100), "the check has not looked")
	assert.Less(t, returned()-before, int64(backlog/4))
}
