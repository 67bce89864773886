package cluster

import (
	"cmp"
	"context"
	"time"
)

const (
	fewestWriters = 2
	// A smaller write keeps neither a core nor a link busy.
	smallestLargeWrite, smallestRemoteWrite = 8 << 10, 32 << 10
	// writerUnits stands for all the writers that there is room for, as their number changes.
	writerUnits = 1 << 20
)

// Transactions is how many large ones are likely to keep the cluster busy, before that has been measured.
func (c *Cluster) Transactions(ctx context.Context) int {
	const unknownCores = 4
	if connections := c.Connections(ctx); connections > 0 {
		return connections
	}
	return cmp.Or(c.countCores(ctx), unknownCores) + 1 // One commits while the others write.
}

// ExpectTransactions says how many will follow one another side by side, or with zero that none will.
func (c *Cluster) ExpectTransactions(count int) { c.expected.Store(int64(count)) }

// AcquireWriter waits until there is room for a write.
func (c *Cluster) AcquireWriter(ctx context.Context, bytes int) (release func(), err error) {
	writers := 0
	switch {
	case c.Remote() && bytes >= smallestRemoteWrite:
		// Were all to send at once, they would all commit at once too, and leave a shared link idle.
		writers = int(c.expected.Load()) * 3 / 4
	case !c.Remote() && bytes >= smallestLargeWrite && c.Info().RunsCommandsItself():
		writers = c.countCores(ctx) // More only cost the server context switches.
	}
	if writers == 0 {
		return func() {}, nil
	}
	weight := int64(writerUnits / writers)
	if err := c.writers.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	return func() { c.writers.Release(weight) }, nil
}

// countCores is zero if the cluster does not tell. A mongos tells only its own.
func (c *Cluster) countCores(ctx context.Context) int {
	c.counted.Do(func() {
		// The caller's transaction has no place for this command.
		outside, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		reply, _ := c.Run(outside, "admin", Command("hostInfo", 1)) // It takes a monitoring role, which is optional.
		allowed, _ := reply.Lookup("system", "numCoresAvailableToProcess").AsInt64OK()
		installed, _ := reply.Lookup("system", "numCores").AsInt64OK()
		if cores := cmp.Or(max(allowed, 0), installed); cores > 0 {
			c.cores = max(fewestWriters, int(cores))
		}
	})
	return c.cores
}
