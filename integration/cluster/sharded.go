package cluster

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
)

func (c *Cluster) startSharded(ctx context.Context) error {
	c.Shards = make([]*ReplicaSet, c.options.Shards)
	var starts errgroup.Group
	starts.Go(func() error { return c.startConfigAndRouters(ctx) })
	for i := range c.Shards {
		starts.Go(func() (err error) {
			c.Shards[i], err = c.startShard(ctx, i)
			return err
		})
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	for _, shard := range c.Shards {
		if err := c.register(ctx, shard); err != nil {
			return err
		}
	}
	return c.hastenResharding(ctx)
}

// hastenResharding lifts the minutes that a resharding would otherwise take, however little it copies.
func (c *Cluster) hastenResharding(ctx context.Context) error {
	config := c.Config.Members[0]
	known, err := config.Admin(ctx, bson.D{{Key: "getParameter", Value: "*"}})
	for _, name := range []string{"reshardingMinimumOperationDurationMillis", "reshardingDelayBeforeRemainingOperationTimeQueryMillis"} {
		if err == nil && !known.Lookup(name).IsZero() {
			_, err = config.Admin(ctx, bson.D{{Key: "setParameter", Value: 1}, {Key: name, Value: 0}})
		}
	}
	return err
}

func (c *Cluster) startConfigAndRouters(ctx context.Context) (err error) {
	if c.Config, err = c.startReplicaSet(ctx, c.options.Name+"-config", 1, "--configsvr"); err != nil {
		return err
	}
	for range max(c.options.Routers, 1) {
		router, err := c.startServer(ctx, filepath.Join(filepath.Dir(c.mongod), "mongos"), []string{
			"--configdb", c.Config.seedList(),
			"--setParameter", "mongosShutdownTimeoutMillisForSignaledShutdown=100",
		})
		if err != nil {
			return err
		}
		c.Routers = append(c.Routers, router)
	}
	return nil
}

// AddShard starts one more shard and adds it to the cluster.
func (c *Cluster) AddShard(ctx context.Context) (*ReplicaSet, error) {
	shard, err := c.startShard(ctx, len(c.Shards))
	if err != nil {
		return nil, err
	}
	c.Shards = append(c.Shards, shard)
	return shard, c.register(ctx, shard)
}

func (c *Cluster) startShard(ctx context.Context, number int) (*ReplicaSet, error) {
	// A chunk cannot move back until its orphans are gone, which by default takes a quarter of an hour.
	return c.startReplicaSet(ctx, fmt.Sprintf("%s-shard%d", c.options.Name, number), c.options.Members,
		"--shardsvr", "--setParameter", "orphanCleanupDelaySecs=0")
}

// register adds a shard under the name of its replica set.
func (c *Cluster) register(ctx context.Context, shard *ReplicaSet) error {
	_, err := c.Routers[0].Admin(ctx, bson.D{{Key: "addShard", Value: shard.seedList()}})
	return err
}

func (r *ReplicaSet) seedList() string { return r.Name + "/" + addresses(r.Members) }

// RouterURI is URIAs through one mongos alone.
func (c *Cluster) RouterURI(router *Server, user *url.Userinfo, extra ...string) string {
	return c.uri(user, router.Address(), extra...)
}
