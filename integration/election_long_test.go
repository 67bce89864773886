//go:build long

package integration

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
)

func TestARollingRestartOfEitherClusterLosesNothing(t *testing.T) {
	testElections(t, func(r *trial, s side) {
		primary := s.primary()
		for _, member := range append(s.othersThan(primary), primary) {
			require.NoError(t, member.Shutdown(t.Context()))
			r.rejoin(member)
			r.reviveWriters()
			r.awaitProgress()
		}
	})
}

// On the source, pcsm must never have read what is rolled back. On the target, its own commits are.
func TestARollbackOnEitherClusterLosesNothing(t *testing.T) {
	testElections(t, func(r *trial, s side) {
		primary := s.primary()
		var stops []*cluster.Failpoint
		for _, secondary := range s.othersThan(primary) {
			stop, err := secondary.Fail(t.Context(), "stopReplProducer", nil, nil)
			require.NoError(t, err)
			stops = append(stops, stop)
		}
		for _, stop := range stops {
			require.NoError(t, stop.AwaitHit(t.Context()))
		}
		s.do("shop", `{"insert": "items", "documents": [{"_id": "doomed"}], "writeConcern": {"w": 1, "j": true}}`)
		r.await("a write to the items or a checkpoint waits for a majority", func() bool {
			// An insert's clock stops before it waits.
			return len(s.operations(`{"$or": [{"command.insert": "items", "command.autocommit": null}, {"secs_running": {"$gte": 1}, "$or": [
				{"command.commitTransaction": 1}, {"command.update": {"$in": ["items", "checkpoints"]}}, {"command.delete": "items"}]}]}`)) > 0
		})

		primary.Kill()
		for _, stop := range stops {
			require.NoError(t, stop.Clear(t.Context()))
		}
		r.replacePrimary(s, primary)
		r.rejoin(primary)

		r.await("the old primary has rolled back", func() bool {
			doomed, err := primary.Client.Database("shop").Collection("items").CountDocuments(t.Context(), bson.M{"_id": "doomed"})
			return err == nil && doomed == 0
		})
		_, err := os.Stat(primary.DataDir() + "/rollback")
		require.NoError(t, err, "the server keeps what it has rolled back")
	})
}

// withoutPrimary returns when a set of one member has its primary back.
func (s side) withoutPrimary(period time.Duration) {
	s.t.Helper()
	require.NoError(s.t, s.StepDown(s.t.Context(), period))
	s.primary()
}

// The TTL is the default, 10 s.
func TestATargetWithoutAPrimaryCausesNoFlapping(t *testing.T) {
	r := newOwnPair(t, oneMember, oneMember).beginTrial()
	active := r.launchActive("active")
	standby := r.launchMember("standby")
	before := r.leaseNow()

	r.target.withoutPrimary(4 * time.Second)
	r.awaitProgress(active, standby)
	require.Equal(t, before, r.leaseNow(), "after an outage within the TTL")

	r.target.withoutPrimary(15 * time.Second)
	r.awaitProgress(active, standby)
	assert.Equal(t, before.Term+1, r.leaseNow().Term, "after an outage beyond the TTL")
	r.requireIntact(active, standby)
}

func TestASourceWithoutAPrimaryForLongerThanTheTTLIsWaitedFor(t *testing.T) {
	r := newOwnPair(t, oneMember, oneMember).beginTrial()
	active := r.launchActive("active", shortestTTL)
	standby := r.launchMember("standby", shortestTTL)

	r.source.withoutPrimary(15 * time.Second)

	r.reviveWriters()
	r.awaitProgress(active, standby)
	r.requireIntact(active, standby)
}

// An instance can be talking to a former primary, which has less than the checkpoint covers.
func TestASourceMemberThatLagsIsNotTakenForARestoredBackup(t *testing.T) {
	r := newOwnPair(t, threeMembers, oneMember).beginTrial()
	lagging := r.source.othersThan(r.source.primary())[0]
	stop, err := lagging.Fail(t.Context(), "rsSyncApplyStop", nil, nil)
	require.NoError(t, err)
	r.mark()
	require.NoError(t, stop.AwaitHit(t.Context()))
	r.mark()
	r.catchUp()

	result := r.withURIs("mongodb://"+lagging.Address()+"/?directConnection=true", r.pcsm.Target).exits(invoke.ExitFailed, "once", shortestTTL)

	assert.NotContains(t, result.Stderr, "pcsm reset")
	require.NoError(t, stop.Clear(t.Context()))
	r.requireIntact()
}
