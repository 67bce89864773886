package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
)

func TestAProtectedTargetTakesOnlyPCSMsWritesUntilItIsFinalized(t *testing.T) {
	p := newPair(t)
	p.source.playEveryKind("cloned")
	p.catchUp("--protect-target")
	assert.True(t, p.target.isBlocked())
	assert.Equal(t, "target", p.status().WriteBlock.Cluster)

	p.source.playEveryKind("streamed")
	p.run("pause")
	p.run("resume")
	p.withTargetAt(anotherCity).catchUp()
	p.requireVerifiedCopy()
	assert.False(t, p.status().CanWrite)

	p.run("finalize")
	p.requireFinalCopy()
	assert.False(t, p.target.isBlocked())
	assert.True(t, p.status().CanWrite)
	assert.Nil(t, p.status().WriteBlock)
}

func TestAProtectedTargetIsOpenedByUnblockOrReset(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	p.refuses([]string{"pcsm amend --protect-target"}, "once", "--protect-target")
	holder := p.startHolder("holder")

	p.run("amend", "--protect-target")
	assert.True(t, p.target.isBlocked())
	p.source.insert("db.c", `{"_id": 2}`)
	p.awaitDocument("db.c", `{"_id": 2}`)
	p.terminate(invoke.ExitDone, holder)
	p.run("unblock")
	p.catchUp("--protect-target")
	assert.False(t, p.target.isBlocked())
	assert.Nil(t, p.status().WriteBlock)

	p.run("reset")
	p.run("start", "--drop-existing", "--protect-target")
	assert.True(t, p.target.isBlocked())
	p.run("reset")
	assert.False(t, p.target.isBlocked())
}

func TestTheOldSourceStaysBlockedUntilUnblock(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp("--protect-target")
	p.run("cutover")
	assert.False(t, p.target.isBlocked())

	assert.Contains(t, p.run("reset").Stderr, "pcsm unblock")
	assert.Equal(t, p.source.Name, p.status().WriteBlock.Name)
	assert.Contains(t, p.run("unblock").Stdout, "not blocked")
	assert.True(t, p.source.isBlocked())

	requireNoWrite := p.watchForWrites()
	p.withURIs("", p.pcsm.Source).run("unblock")
	requireNoWrite()
	assert.False(t, p.source.isBlocked())
	assert.Nil(t, p.status().WriteBlock)
}

func TestABlockOfOthersIsLiftedOnlyByForce(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	p.source.do("admin", `{"setUserWriteBlockMode": 1, "global": true}`)

	p.exits(invoke.ExitNeedsPerson, "cutover", "--max-outage=1ms")
	p.swapped().refuses([]string{"not pcsm's", "--force"}, "unblock")
	assert.True(t, p.source.isBlocked())

	p.swapped().run("unblock", "--force")
	assert.False(t, p.source.isBlocked())
}

func TestWritesToTheOldSourceAreReported(t *testing.T) {
	p := newPair(t)
	p.cutOver()
	assert.Nil(t, p.status().SourceWrites)

	p.source.insert(orders, `{"_id": "late"}`, `{"_id": "later"}`)

	require.NotNil(t, p.status().SourceWrites)
	assert.Equal(t, map[string]int64{orders: 2}, p.status().SourceWrites.Namespaces)
	assert.Contains(t, p.run("status").Stdout, "2 writes (2 in shop.orders)")
	assert.Contains(t, p.exits(invoke.ExitNeedsPerson, "check").Stdout, "2 writes (2 in shop.orders)")
	assert.Nil(t, p.withURIs(unreachableURI(t), p.pcsm.Target).status().SourceWrites)
}
