package cluster

import (
	"context"
	"crypto/rand"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/description"
)

const (
	nearRoundTrip = 2 * time.Millisecond
	// A link is slow if it takes longer than probeTime for probeBytes, which is under 32 MB/s.
	probeBytes = 64 << 10
	probeTime  = 2 * time.Millisecond
	// It is narrow if that takes narrowTransfer, which is under 4 MB/s.
	narrowTransfer = 16 * time.Millisecond
	// A busy machine can make a near link seem distant or slow, but hardly in every probe, or by this much. So these end the probing early.
	probes                          = 5
	certainlyDistant, certainlySlow = 8 * time.Millisecond, 100 * time.Millisecond
	// setUpRoundTrips are those of a new connection, with TLS and a login.
	setUpRoundTrips = 6
	probeTimeout    = 2 * time.Second
)

// gauge is what probes have shown of a link.
type gauge struct {
	started sync.Once
	done    chan struct{}
	// quickest is how long the quickest probe took, with its round trip.
	quickest atomic.Pointer[time.Duration]
}

// Distant says that round trips take a good part of a transaction's time.
func (i Info) Distant() bool { return i.RoundTrip > nearRoundTrip }

// Remote says that the link is distant or slow, and so is likelier to be the limit than a processor. Messages are then compressed.
func (c *Cluster) Remote() bool { return c.wire.compresses.Load() }

// CommitsSlowly says that a commit waits for a link, for other members or for other shards.
func (c *Cluster) CommitsSlowly() bool {
	info := c.Info()
	return c.Remote() || info.Sharded || len(info.Hosts) > 1
}

// judgeLink goes by the round trip, until a probe knows better.
func (c *Cluster) judgeLink() {
	remote := c.Info().Distant()
	if took := c.gauge.quickest.Load(); took != nil {
		remote = *took > min(c.Info().RoundTrip, nearRoundTrip)+probeTime
	}
	c.wire.compresses.Store(remote)
	c.wire.narrow.Store(c.probeTransfer() > narrowTransfer)
}

// heartbeatRoundTrip is the driver's own measure, of the servers that take writes.
func (c *Cluster) heartbeatRoundTrip() time.Duration {
	quickest := time.Duration(math.MaxInt64)
	for _, server := range c.wire.Description().Servers {
		if server.AverageRTTSet && (server.Kind == description.ServerKindRSPrimary || server.Kind == description.ServerKindMongos) {
			quickest = min(quickest, server.AverageRTT)
		}
	}
	return quickest
}

// GaugeLink begins to measure the link to an identified cluster, once, in the background.
func (c *Cluster) GaugeLink() {
	c.gauge.started.Do(func() {
		go func() {
			c.probe(probes)
			close(c.gauge.done)
			// The start of a run is a busy moment, and a near link that is taken for a slow one would cost processor time for good.
			for n := 0; n < probes && c.isInDoubt(); n++ {
				time.Sleep(time.Second)
				c.probe(1)
			}
		}()
	})
}

func (c *Cluster) isInDoubt() bool {
	return c.Remote() && c.Info().RoundTrip < certainlyDistant && c.probeTransfer() <= narrowTransfer
}

// probe times up to most messages, and judges the link anew.
func (c *Cluster) probe(most int) {
	defer c.judgeLink()
	ctx, cancel := context.WithCancel(context.Background())
	defer time.AfterFunc(probeTimeout+2*c.Info().RoundTrip, cancel).Stop()
	defer cancel()
	padding := make([]byte, probeBytes)
	rand.Read(padding)
	for n := range most {
		started := time.Now()
		if _, err := c.Run(ctx, "admin", Command("ping", bson.Binary{Data: padding})); err != nil && ctx.Err() == nil {
			return
		}
		took, roundTrip := time.Since(started), c.Info().RoundTrip
		if quickest := c.gauge.quickest.Load(); quickest == nil || took < *quickest {
			c.gauge.quickest.Store(&took)
		}
		// The first may have had to open its connection.
		if took <= probeTime || took > certainlySlow+setUpRoundTrips*roundTrip || roundTrip >= certainlyDistant && n > 0 {
			return
		}
	}
}

// probeTransfer is how long one connection takes for probeBytes beyond a round trip, or zero if that is not known.
func (c *Cluster) probeTransfer() time.Duration {
	if took := c.gauge.quickest.Load(); took != nil {
		return max(0, *took-c.Info().RoundTrip)
	}
	return 0
}

// Connections guesses how many it takes to fill a Remote link, and is otherwise zero. One that is slow for a single connection is often
// limited for each, by its window or by a policy, and a shared one does best with few, whose large messages pack well.
func (c *Cluster) Connections(ctx context.Context) int {
	const fewest, most, transferPerConnection = 6, 32, 6 * time.Millisecond
	c.GaugeLink()
	select {
	case <-c.gauge.done:
	case <-ctx.Done():
	}
	if !c.Remote() {
		return 0
	}
	return max(fewest, min(most, int(c.probeTransfer()/transferPerConnection)))
}

// SecondaryLag is how far the slowest secondary that can be reached is behind the primary, by what their heartbeats say.
// It is zero behind a mongos, which does not tell.
func (c *Cluster) SecondaryLag() time.Duration {
	members := c.wire.Description().Servers
	primary := slices.IndexFunc(members, func(s description.Server) bool { return s.Kind == description.ServerKindRSPrimary })
	age := func(s description.Server) time.Duration { return s.LastUpdateTime.Sub(s.LastWriteTime) }
	var worst time.Duration
	for _, member := range members {
		// A passive member may be delayed on purpose.
		if primary >= 0 && member.Kind == description.ServerKindRSSecondary && !member.Passive {
			worst = max(worst, age(member)-age(members[primary]))
		}
	}
	return worst
}
