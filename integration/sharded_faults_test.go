//go:build long

package integration

import (
	"fmt"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

func repairsThroughMongos(p *pair) {
	p.source.administer("db", byK...)
	p.source.administer("db", keyed("lost", `"k": %d`), `{"shardCollection": "$db.lost", "key": {"_id": 1}}`)
	p.settle()
	p.target.administer("db", `{"drop": "lost"}`, `{"updateOne": "c", "q": {"_id": 2, "k": 20}, "u": {"$set": {"k": 95}}}`,
		`{"delete": "c", "deletes": [{"q": {"_id": 3}, "limit": 0}]}`,
		`{"insert": "c", "documents": [{"_id": "extra", "k": 60}, {"_id": 4, "k": 61}]}`)

	p.exits(invoke.ExitNeedsPerson, "verify")

	found := p.status().Verification
	assert.Equal(p.t, int64(1), found.Catalog)
	for _, id := range []string{"2", "3", "4", `"extra"`} {
		assert.Contains(p.t, fmt.Sprintf("%s", found.Differences), " "+id+"}")
	}
	p.run("repair")
	p.finishSharded()
}

// throughRouter is a pair whose pcsm reaches the target through one mongos alone.
func (p *pair) throughRouter(n int, app string) *pair {
	return p.withURIs(p.pcsm.Source, p.target.RouterURI(p.target.Routers[n], targetWriter, "appName="+app))
}

// The frozen holder's deadline is an hour away, and its transaction lies open on the shards.
func fencesAHolderOfAnotherMongos(p *pair) {
	sameID := []string{"--lease-ttl=1h", "--instance-id=same"}
	p.source.administer("db", byK...)
	p.settle()
	var owner side
	for n, count := range p.target.spread("db.c", `{"k": 0}`) {
		shard := p.target.shard(p.target.Shards[n])
		shard.setParameter("transactionLifetimeLimitSeconds", 3600)
		if count > 0 {
			owner = shard
		}
	}
	p.source.insert("db.c", `{"_id": "in flight", "k": 0}`)
	awaitInsert, release := owner.hold("hangDuringBatchInsert", bson.M{"nss": "db.c"})
	frozen := p.throughRouter(0, frozenApp).start(append([]string{"once", "--json"}, sameID...)...)
	awaitInsert()
	require.NoError(p.t, frozen.Signal(syscall.SIGSTOP))
	release()
	p.await("the frozen holder's transaction lies open", func() bool {
		return len(owner.operations(`{"type": "idleSession", "transaction": {"$exists": true}}`)) > 0
	})
	p.source.do("db", `{"delete": "c", "deletes": [{"q": {"_id": "in flight"}, "limit": 0}]}`)

	p.throughRouter(1, appName).settle(sameID...)
	p.requireCopy()
	p.source.insert("db.c", `{"_id": "after the takeover", "k": 0}`)
	require.NoError(p.t, frozen.Signal(syscall.SIGCONT))

	assert.True(p.t, p.report(p.waitFor(invoke.ExitDone, frozen)).Deposed)
	assert.Zero(p.t, p.target.count("db.c", `{"_id": {"$type": "string"}}`), "the old holder committed after the takeover")
	p.finishSharded()
}

// disruptWhileReplicating requires that one invocation delivers a write after each disruption, and ends with an exact copy.
func (p *pair) disruptWhileReplicating(disruptions ...func()) {
	p.t.Helper()
	w := p.load(workload.Workload{Rate: 40})
	p.source.shardWorkload("shop")
	p.settle()
	run := p.start("once", "--run-for=1h")
	for n, disrupt := range disruptions {
		p.write(w, 100)
		disrupt()
		marker := fmt.Sprintf(`{"_id": "after disruption %d"}`, n)
		p.source.insert("shop.items", marker)
		p.await(marker+" arrives", func() bool { return !run.Running() || p.target.count("shop.items", marker) > 0 })
	}
	p.terminate(invoke.ExitDone, run)
	p.finishSharded()
	require.NoError(p.t, w.CheckBalance(p.t.Context(), p.target.Client))
}

func survivesTheLossOfAMongos(p *pair) {
	var disruptions []func()
	for _, s := range []side{p.source, p.target} {
		disruptions = append(disruptions, s.Routers[0].Kill, func() {
			require.NoError(p.t, s.Routers[0].Restart(p.t.Context()))
			s.Routers[1].Kill()
		}, func() { require.NoError(p.t, s.Routers[1].Restart(p.t.Context())) })
	}
	p.disruptWhileReplicating(disruptions...)
}

func survivesShardElections(p *pair) {
	var disruptions []func()
	for _, s := range []side{p.source, p.target} {
		for _, set := range s.Shards {
			disruptions = append(disruptions, func() { p.stepDownPrimary(s.shard(set)) })
		}
	}
	p.disruptWhileReplicating(disruptions...)
}
