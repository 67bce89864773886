package cluster

import (
	"context"
	"time"
)

const (
	fewestWriters  = 2
	unknownWriters = 4
	mostWriters    = 8
	// distant is a round trip at which writers spend more time on their way than in the server.
	distant = 2 * time.Millisecond
)

// Writers is how many large writes the cluster can take at once. With more of those
// than it has cores, a server spends its time spinning on their locks.
func (c *Cluster) Writers(ctx context.Context) int {
	c.sizeWriters.Do(func() { c.writers = make(chan struct{}, c.countWriters(ctx)) })
	return cap(c.writers)
}

// AcquireWriter waits until the cluster has room for one more large write.
func (c *Cluster) AcquireWriter(ctx context.Context) (release func(), err error) {
	c.Writers(ctx)
	select {
	case c.writers <- struct{}{}:
		return func() { <-c.writers }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *Cluster) countWriters(ctx context.Context) int {
	if info := c.Info(); info.Sharded || info.RoundTrip > distant {
		return mostWriters
	}
	// The caller's transaction has no place for this command.
	outside, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	reply, _ := c.Run(outside, "admin", Command("hostInfo", 1)) // It takes a monitoring role, which is optional.
	if cores, known := reply.Lookup("system", "numCores").AsInt64OK(); known {
		return max(fewestWriters, min(mostWriters, int(cores)))
	}
	return unknownWriters
}
