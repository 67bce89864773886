//go:build long

package integration

import (
	"maps"
	"testing"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

// The replica sets' cases again, since mongos has its own events and refuses some ways to read.
// The source has one shard, because a rename between databases needs them on the same one.
func TestEveryKindThroughMongos(t *testing.T) {
	r := newShardedRoute(t, cluster.Options{Shards: 1}, cluster.Options{Shards: 2})
	capped := maps.Clone(cappedCases)
	delete(capped, "copied") // mongos has no cloneCollectionAsCapped.
	for name, cases := range map[string]map[string]schemaCase{
		"capped": capped, "collections": collectionCases, "identity": identityCases, "schema": schemaCases, "series": seriesCases,
	} {
		r.run(name, func(p *pair) {
			p.replicateCases(cases)
			p.finishSharded()
		})
	}
	r.run("capped in steps", func(p *pair) {
		p.source.fillCapped(100)
		p.leaveCloneUnfinished()
		p.finishSharded()
	})
	r.run("capped under writes", func(p *pair) {
		p.source.fillCapped(2000)
		p.leaveCloneUnfinished()
		stop := p.keepWritingCapped(6000)
		run := p.start("once", "--run-for=1h", "--max-rate=3000")
		p.await("the clone is complete", func() bool { return !run.Running() || p.status().InitialSync.CloneCompleted })
		p.terminate(invoke.ExitDone, run)
		stop()
		p.finishSharded()
	})
}
