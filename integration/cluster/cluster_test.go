//go:build long

package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"pcsm/integration/cluster"
	"pcsm/integration/programs"
)

func start(t *testing.T, o cluster.Options) *cluster.Cluster {
	t.Helper()
	o.Version = programs.SourceVersion()
	c, err := cluster.Start(t.Context(), o)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func TestEveryDeploymentTakesWritesAndCleans(t *testing.T) {
	for name, o := range map[string]cluster.Options{
		"replica set":        {},
		"standalone":         {Standalone: true},
		"secure replica set": {Auth: true, TLS: true},
		"secure and sharded": {Shards: 2, Routers: 2, Auth: true, TLS: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t, o)
			_, err := c.Client.Database("db").Collection("c").InsertOne(t.Context(), bson.M{})
			require.NoError(t, err)
			require.NoError(t, c.Clean(t.Context()))
			databases, err := c.Databases(t.Context())
			require.NoError(t, err)
			assert.Empty(t, databases)
		})
	}
}

func TestAWriteSurvivesAStepDownAndARestart(t *testing.T) {
	c := start(t, cluster.Options{Members: 3})
	// Only a member that has caught up takes over at once.
	collection := c.Client.Database("db").Collection("c", options.Collection().SetWriteConcern(&writeconcern.WriteConcern{W: 3}))
	_, err := collection.InsertOne(t.Context(), bson.M{})
	require.NoError(t, err)

	require.NoError(t, c.StepDown(t.Context(), time.Minute))
	successor, err := c.Primary(t.Context())
	require.NoError(t, err)
	require.NotSame(t, c.Members[0], successor)
	require.NoError(t, successor.Restart(t.Context()))
	require.NoError(t, successor.StepUp(t.Context()))

	assert.NoError(t, collection.FindOne(t.Context(), bson.M{}).Err())
}
