package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/compare"
	"pcsm/integration/invoke"
)

// testElections lets harm befall the source and then the target, under an ACTIVE and a STANDBY.
func testElections(t *testing.T, harms ...func(*trial, side)) {
	r := newOwnPair(t, threeMembers, threeMembers).beginTrial()
	active := r.launchActive("active", endlessTTL)
	standby := r.launchMember("standby", endlessTTL)
	before := r.leaseNow()

	for _, harm := range harms {
		for _, s := range []side{r.source, r.target} {
			r.awaitProgress(active, standby)
			harm(r, s)
			r.reviveWriters()
		}
	}

	r.awaitProgress(active, standby)
	assert.Equal(t, before, r.leaseNow(), "an election within the TTL should not move the lease")
	r.requireIntact(standby, active)
}

func TestPrimariesThatStepDownOrAreKilledLoseNothing(t *testing.T) {
	testElections(t, (*trial).stepDownPrimary, (*trial).killPrimary)
}

func TestATargetIsPromotedAfterItsSourceIsDestroyedUnderWrites(t *testing.T) {
	r := newOwnPair(t, oneMember, oneMember).beginTrial()
	active := r.launchActive("active")
	r.awaitProgress(active)
	source := r.source.primary()

	source.Kill()
	promoted := r.withURIs("", r.pcsm.Target).run("finalize", "--without-source")

	r.waitFor(invoke.ExitDone, active.Invocation)
	status := r.status()
	assert.Equal(t, "finalized", status.State)
	assert.True(t, status.Level)
	assert.Contains(t, promoted.Stdout, status.LastReplicatedOpTime.ISODate.Format("15:04:05"))
	require.NoError(t, r.workload.CheckBalance(t.Context(), r.target.Client))
	// The source comes back only as the witness of what it held at that time.
	require.NoError(t, source.Restart(t.Context()))
	r.source.primary()
	require.NoError(t, r.compare(compare.Options{SourceAt: status.LastReplicatedOpTime.TS.Timestamp}))
}
