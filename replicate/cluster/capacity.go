package cluster

import (
	"cmp"
	"context"
	"time"
)

const (
	fewestWriters = 2
	unknownCores  = 4
	mostWriters   = 8
	// A large write keeps a core busy for about writeTime, and any for a millisecond with bytesPerMillisecond.
	writeTime           = 20 * time.Millisecond
	bytesPerMillisecond = 25 << 10
	smallestLargeWrite  = 8 << 10
)

// Distant says that round trips take a good part of a transaction's time.
func (i Info) Distant() bool { return i.RoundTrip > 2*time.Millisecond }

// countWriters says how many large writes the cluster can take at once. More of those
// than keep its cores busy only cost it context switches.
func (c *Cluster) countWriters(ctx context.Context) int {
	c.sizeWriters.Do(func() {
		cores := c.countCores(ctx)
		onTheirWay := (time.Duration(cores)*c.Info().RoundTrip + writeTime/2) / writeTime
		c.writers = make(chan struct{}, min(mostWriters, max(fewestWriters, cores+int(onTheirWay))))
	})
	return cap(c.writers)
}

// Transactions is how many large ones keep the cluster busy: one more commits while the others write.
func (c *Cluster) Transactions(ctx context.Context) int {
	if c.Info().Distant() {
		return mostWriters
	}
	return min(mostWriters, c.countWriters(ctx)+1)
}

// AcquireWriter waits until the cluster has room for a write. One that spends more time on its way than in the server need not.
func (c *Cluster) AcquireWriter(ctx context.Context, bytes int) (release func(), err error) {
	if bytes < max(smallestLargeWrite, int(c.Info().RoundTrip.Milliseconds())*bytesPerMillisecond) {
		return func() {}, nil
	}
	c.countWriters(ctx)
	select {
	case c.writers <- struct{}{}:
		return func() { <-c.writers }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *Cluster) countCores(ctx context.Context) int {
	// The caller's transaction has no place for these commands.
	outside, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	reply, _ := c.Run(outside, "admin", Command("hostInfo", 1)) // It takes a monitoring role, which is optional.
	allowed, _ := reply.Lookup("system", "numCoresAvailableToProcess").AsInt64OK()
	installed, _ := reply.Lookup("system", "numCores").AsInt64OK()
	cores := cmp.Or(max(allowed, 0), installed, unknownCores)
	// A mongos tells only its own cores. They stand in for those of the shards, which have one each at least.
	var shards int64
	if c.Info().Sharded {
		shards, _ = c.Client.Database("config").Collection("shards").EstimatedDocumentCount(outside)
	}
	return int(max(cores, shards))
}
