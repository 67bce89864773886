package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
)

// requireBrakesUntil requires that an instance slows down, goes on with its work, and speeds up after relief.
func (r *trial) requireBrakesUntil(active instance, relieve func()) {
	r.t.Helper()
	r.await("it slows down", func() bool {
		log := active.Log()
		return strings.LastIndex(log, "slowing down") > strings.LastIndex(log, "back to full speed")
	})
	r.awaitProgress(active)
	relieve()
	r.await("it speeds up", func() bool {
		log := active.Log()
		return strings.LastIndex(log, "slowing down") < strings.LastIndex(log, "back to full speed")
	})
	r.requireIntact(active)
}

func TestARunSlowsDownWhileTheTargetsReadsAreSlow(t *testing.T) {
	r := newPair(t).beginTrial()
	active := r.launchActive("active", endlessTTL)

	_, relieve := r.target.failCommands(appName, nil, blocking(300), "aggregate")

	r.requireBrakesUntil(active, relieve)
}

func TestARunSlowsDownWhileASecondaryOfTheTargetIsBehind(t *testing.T) {
	r := newOwnPair(t, cluster.Options{}, cluster.Options{Members: 3}).beginTrial()
	active := r.launchActive("active", endlessTTL)
	// One that is still in its initial sync is not watched.
	member := r.target.Members[2]
	r.await("the member is a secondary", func() bool {
		hello, err := member.Admin(t.Context(), bson.D{{Key: "hello", Value: 1}})
		return err == nil && hello.Lookup("secondary").Boolean()
	})

	stalled, err := member.Fail(t.Context(), "rsSyncApplyStop", nil, bson.M{})
	require.NoError(t, err)

	r.requireBrakesUntil(active, func() { require.NoError(t, stalled.Clear(t.Context())) })
}
