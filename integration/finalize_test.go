package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

// replicateConstraints replicates db.c, which has a unique index and a TTL index.
func (p *pair) replicateConstraints() {
	p.t.Helper()
	p.source.do("db", `{"createIndexes": "c", "indexes": [
		{"name": "email", "key": {"email": 1}, "unique": true},
		{"name": "expiry", "key": {"at": 1}, "expireAfterSeconds": 3600}]}`)
	p.source.insert("db.c", `{"_id": 1, "email": "a"}`)
	p.catchUp()
	p.requireCopy()
}

func TestFinalizeCatchesUpRestoresIndexesAndEndsTheReplication(t *testing.T) {
	p := newPair(t)
	p.replicateConstraints()
	p.source.insert("db.c", `{"_id": 2, "email": "b"}`)

	p.run("finalize")

	p.requireFinalCopy()
	status := p.status()
	assert.Equal(t, "finalized", status.State)
	assert.True(t, status.Finalization.Completed)
	assert.WithinRange(t, status.Finalization.CompletedAt, status.Finalization.StartedAt, time.Now().Add(time.Minute))

	p.source.insert("db.c", `{"_id": 3, "email": "c"}`)
	p.run("once", "--lease-ttl=1h")
	assert.Zero(t, p.target.count("db.c", `{"_id": 3}`))
	p.refuses([]string{"finalized"}, "repair")
}

func TestFinalizeIsCarriedOutByARunningHolder(t *testing.T) {
	p := newPair(t)
	p.replicateConstraints()
	p.startHolder("holder")

	p.run("finalize")

	p.requireFinalCopy()
}

func TestFinalizeWithoutSourcePromotesTheTargetAsItIs(t *testing.T) {
	p := newPair(t)
	p.replicateConstraints()
	reached := p.status().LastReplicatedOpTime.TS

	result := p.withURIs(unreachableURI(t), p.pcsm.Target).run("finalize", "--without-source")

	assert.Contains(t, result.Stdout, fmt.Sprintf("%d.%d", reached.T, reached.I))
	assert.Equal(t, "finalized", p.status().State)
	p.requireFinalCopy()
}

func TestFinalizeReportsAnIndexThatItCannotRestore(t *testing.T) {
	p := newPair(t)
	p.replicateConstraints()
	p.target.insert("db.c", `{"_id": "stray", "email": "a"}`)

	result := p.exits(invoke.ExitNeedsPerson, "finalize")

	assert.Contains(t, result.Output(), "email")
	unsuccessful := p.status().Finalization.UnsuccessfulIndexes
	require.Len(t, unsuccessful, 1)
	index := unsuccessful[0]
	assert.Equal(t, []string{"db.c", "email", "failed"}, []string{index.Namespace, index.IndexName, index.Type})
	assert.JSONEq(t, `{"email": 1}`, string(index.Keys))
	assert.NotEmpty(t, index.Reason)
}

func TestFinalizeIsRefusedUntilTheCloneIsCompleteAndTheWritersStop(t *testing.T) {
	p := newPair(t)
	w := p.load(workload.Workload{})
	p.run("start")
	p.refuses([]string{"clone"}, "finalize")
	p.refuses([]string{"clone"}, "finalize", "--force")
	p.catchUp()
	stop := p.keepWriting(w)

	before := p.target.now()
	result := p.exits(invoke.ExitNeedsPerson, "finalize")

	assert.Contains(t, result.Stderr, "shop.")
	assert.Contains(t, result.Stderr, "--force")
	assert.Empty(t, p.target.writesSince(before, outsideServerDatabases))

	p.run("finalize", "--force")
	stop()
	assert.Equal(t, "finalized", p.status().State)
	p.requireLevel(w)
}
