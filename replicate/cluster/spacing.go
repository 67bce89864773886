package cluster

import (
	"context"
	"sync"
	"time"

	"pcsm/replicate/clock"
)

// A smaller write does not keep a link busy.
const smallestSpacedWrite = 32 << 10

// spacing spreads the writes across a link evenly over the time that one takes. Writes that begin together stay
// together: they contend for the server all at once, and then leave the link idle while they all commit.
type spacing struct {
	mutex        sync.Mutex
	transactions int
	next         time.Time
	// perByte is a moving average of how long writes take, in seconds.
	perByte float64
}

// ExpectTransactions says how many will follow one another side by side, or with zero that none will.
func (c *Cluster) ExpectTransactions(count int) {
	c.spacing.mutex.Lock()
	defer c.spacing.mutex.Unlock()
	c.spacing.transactions = count
}

func (c *Cluster) awaitTurn(ctx context.Context, bytes int) (done func(), err error) {
	const usualCompression, weightOfLatest, longestWait = 4, 0.125, time.Second
	s := &c.spacing
	s.mutex.Lock()
	if s.transactions == 0 || bytes < smallestSpacedWrite {
		s.mutex.Unlock()
		return func() {}, nil
	}
	if s.perByte == 0 {
		s.perByte = c.probeTransfer().Seconds() / probeBytes / usualCompression
	}
	wait := max(0, min(longestWait, time.Until(s.next)))
	s.next = time.Now().Add(wait + time.Duration(s.perByte*float64(bytes)/float64(s.transactions)*float64(time.Second)))
	s.mutex.Unlock()

	clock.Sleep(ctx, wait)
	started := time.Now()
	return func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.perByte += (time.Since(started).Seconds()/float64(bytes) - s.perByte) * weightOfLatest
	}, ctx.Err()
}
