//go:build long

package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
	"pcsm/integration/compare"
	"pcsm/integration/model"
	"pcsm/integration/programs"
	"pcsm/integration/workload"
)

func TestShardedReshaping(t *testing.T) {
	twoShards := cluster.Options{Shards: 2, Version: programs.SourceVersion()}
	clusters := newLonePair(t, twoShards, twoShards)
	run := func(name string, test func(*pair)) {
		t.Run(name, func(t *testing.T) {
			p := pairOf(t, clusters.source.Cluster, clusters.target.Cluster)
			p.source.cleanShards()
			p.target.cleanShards()
			test(p)
		})
	}
	run("tenants", followsTenantsAcrossShards)
	run("renames", followsRenamedSchemaChanges)
	run("one cluster", renamesWithinOneCluster)
	run("queries", followsEveryKindOfQuery)
	run("out and back", func(p *pair) {
		p.source.administer("db", splitAcross("c", `{"tenant": 1}`, `{"tenant": 43}`)...)
		movesATenantOutAndBack(p)
	})
	run("names", givesANameToOneOfTwoThatBeginAtOnce)
	run("shares", givesEachCollectionToOneShare)
	run("cutover of shares", func(p *pair) { cutsOverAllShares(p) })
	run("random history", func(p *pair) { p.testRandomHistory(model.Options{Steps: 200, Reshaped: true}) })
}

// followsTenantsAcrossShards has every feature at once, and one _id on both shards.
func followsTenantsAcrossShards(p *pair) {
	const even = `{"count": {"$mod": [2, 0]}}`
	p.source.administer("db", splitAcross("c", `{"tenant": 1}`, `{"tenant": 50}`)...)
	for id := range 4 {
		p.source.insert("db.c", fmt.Sprintf(`{"_id": %d, "tenant": 42}`, id))
		p.source.insert("db.c", fmt.Sprintf(`{"_id": %d, "tenant": 77}`, id))
	}
	p.source.insert("db.c", `{"_id": "comes", "tenant": 77}`, `{"_id": "near", "tenant": 1}`, `{"_id": "goes", "tenant": 42}`)
	w := p.load(workload.Workload{Documents: 200, Rate: 50})
	p.source.shardWorkload("shop")
	stop := p.keepWriting(w)
	p = p.withName("tenant")
	p.catchUpShares(2, tenant42, "--where=shop.items="+even, "--rename=db=acme")

	p.source.administer("db",
		`{"updateOne": "c", "q": {"_id": "comes", "tenant": 77}, "u": {"$set": {"tenant": 42}}}`,
		`{"updateOne": "c", "q": {"_id": "near", "tenant": 1}, "u": {"$set": {"tenant": 42}}}`,
		`{"updateOne": "c", "q": {"_id": "goes", "tenant": 42}, "u": {"$set": {"tenant": 77}}}`,
		`{"updateOne": "c", "q": {"_id": 0, "tenant": 77}, "u": {"$set": {"other": true}}}`,
		`{"updateOne": "c", "q": {"_id": 1, "tenant": 77}, "u": {"tenant": 77, "replaced": true}}`,
		`{"updateOne": "c", "q": {"_id": 2, "tenant": 42}, "u": {"$set": {"own": true}}}`,
		`{"delete": "c", "deletes": [{"q": {"_id": 3, "tenant": 77}, "limit": 1}]}`)
	p.settle()
	stop()

	p.run("verify")
	p.run("finalize")
	filtered := compare.Options{Renamed: renaming("db.*", "acme.*"), Where: queriesOf(p.t, map[string]string{"db.c": `{"tenant": 42}`, "shop.items": even})}
	require.NoError(p.t, p.compare(filtered))
	assert.Equal(p.t, []string{"0", "1", "2", "3", "comes", "near"}, p.target.ids("acme.c"))
	assert.Contains(p.t, p.target.layout(), "acme.c")
}
