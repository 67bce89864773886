//go:build long

package integration

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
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
