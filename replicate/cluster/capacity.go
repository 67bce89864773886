package cluster

import (
	"cmp"
	"context"
	"time"
)

const (
	fewestWriters = 2
	// A smaller write does not keep a core busy.
	smallestLargeWrite = 8 << 10
)

// Transactions is how many large ones are likely to keep the cluster busy, before that has been measured.
func (c *Cluster) Transactions(ctx context.Context) int {
	const unknownCores = 4
	if connections := c.Connections(ctx); connections > 0 {
		return connections
	}
	return cmp.Or(c.countCores(ctx), unknownCores) + 1 // One commits while the others write.
}

// AcquireWriter waits until there is room for a write. More than a near server has cores only cost it context switches.
func (c *Cluster) AcquireWriter(ctx context.Context, bytes int) (release func(), err error) {
	if c.Remote() {
		return c.awaitTurn(ctx, bytes)
	}
	if bytes < smallestLargeWrite || c.countCores(ctx) == 0 {
		return func() {}, nil
	}
	select {
	case c.writers <- struct{}{}:
		return func() { <-c.writers }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// countCores is zero if the cluster does not tell.
func (c *Cluster) countCores(ctx context.Context) int {
	c.counted.Do(func() {
		// The caller's transaction has no place for these commands.
		outside, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		reply, _ := c.Run(outside, "admin", Command("hostInfo", 1)) // It takes a monitoring role, which is optional.
		allowed, _ := reply.Lookup("system", "numCoresAvailableToProcess").AsInt64OK()
		installed, _ := reply.Lookup("system", "numCores").AsInt64OK()
		// A mongos tells only its own cores. They stand in for those of the shards, which have one each at least.
		var shards int64
		if c.Info().Sharded {
			shards, _ = c.Client.Database("config").Collection("shards").EstimatedDocumentCount(outside)
		}
		if cores := cmp.Or(max(allowed, 0), installed); cores > 0 {
			c.writers = make(chan struct{}, max(fewestWriters, cores, shards))
		}
	})
	return cap(c.writers)
}
