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

	stalled, err := r.target.Members[2].Fail(t.Context(), "rsSyncApplyStop", nil, bson.M{})
	require.NoError(t, err)

	r.requireBrakesUntil(active, func() { require.NoError(t, stalled.Clear(t.Context())) })
}
