//go:build long

package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/programs"
	"pcsm/integration/workload"
)

func TestShardedCutover(t *testing.T) {
	guarded := cluster.Options{Shards: 2, Auth: true, Version: programs.SourceVersion()}
	t.Run("there and back", func(t *testing.T) {
		p := newLonePair(t, guarded, guarded).withRolesForBothWays()
		p.source.do("keys", indexC(uniqueA))
		p.source.administer("keys", splitAcross("c", `{"a": 1}`, `{"a": 5}`, `"unique": true`)...)
		p.source.insert("keys.c", `{"a": 1}`, `{"a": 9}`)
		p.migrateAndGoBack()
	})
	t.Run("users and least roles", func(t *testing.T) {
		p := newLonePair(t, guarded, guarded)
		p = p.withURIs(p.source.scramUser("pcsm", shardedSourceRoles...), p.target.scramUser("pcsm", append([]string{"restore"}, shardedTargetRoles...)...))
		p.followUsers()
		w := p.load(workload.Workload{})
		p.source.shardWorkload("shop")
		assert.NotContains(t, p.run("check").Stdout, "deadlock")
		stop := p.keepWriting(w)
		p.await("check has seen a transaction across shards", func() bool { return strings.Contains(p.run("check").Stdout, "deadlock") })
		assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "cutover").Stderr, "hostManager")
		stop()
	})

	open := cluster.Options{Shards: 2, Version: programs.SourceVersion()}
	t.Run("without authentication", func(t *testing.T) {
		p := newLonePair(t, open, open)
		p.source.do("shop", indexOrders)
		p.refusesUntouched([]string{"without authentication"}, "once", "--protect-target")
		application := p.startApplication(p.source.Client, p.target.Client)
		p.settle()
		p.exits(invoke.ExitNeedsPerson, "cutover", "--max-outage=50ms")
		p.awaitOrders(application)

		p.run("cutover", "--exec", application.MoveCommand())
		p.awaitOrders(application)
		p.requireCutOver(application)

		assert.Contains(t, p.turned().goBack(0).Stderr, "lifting the target's write block")
	})
	t.Run("failback", func(t *testing.T) {
		p := newLonePair(t, open, cluster.Options{Version: programs.SourceVersion()})
		p.source.do("db", indexC(uniqueA))
		p.source.administer("db", splitAcross("c", `{"a": 1}`, `{"a": 3}`)...)
		back := p.loseTheSource()
		back.goBack(5, "--keep-existing")
		assert.Equal(t, lostWrites, back.target.savedIDs())
	})
}
