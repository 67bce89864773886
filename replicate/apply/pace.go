package apply

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

const (
	mostBytes    = 16 << 20
	fewestBytes  = 64 << 10
	firstEvents  = 4096
	fewestEvents = 1024
	mostEvents   = 65536
	// A batch in flight delays the end of a run, and a handover, by this much.
	batchTime = 200 * time.Millisecond
)

// Pace sizes batches by what the target has shown it can take, and holds them to the user's rate.
type Pace struct {
	bytes, events int
	limiter       *rate.Limiter
	// quickest is the shortest commit so far, which is mostly the way to the target and back.
	quickest time.Duration
}

// NewPace allows perSecond documents a second, or any number if that is zero.
func NewPace(perSecond int) *Pace {
	p := &Pace{bytes: mostBytes, events: firstEvents, limiter: rate.NewLimiter(rate.Inf, mostEvents)}
	if perSecond > 0 {
		p.limiter = rate.NewLimiter(rate.Limit(perSecond), max(1, perSecond/10))
	}
	return p
}

// Bytes bounds what all open transactions hold together.
func (p *Pace) Bytes() int { return p.bytes }

// Events bounds a batch of the stream.
func (p *Pace) Events() int { return min(p.events, p.limiter.Burst()) }

// Documents bounds a batch of a sweep.
func (p *Pace) Documents() int { return p.limiter.Burst() }

// Shrink halves the bytes, after a transaction was too large for the target's cache.
func (p *Pace) Shrink() { p.bytes = max(p.bytes/2, fewestBytes) }

// observe learns from a batch. A smaller one would not have shortened its travel.
func (p *Pace) observe(events int, took, travel time.Duration) {
	if p.quickest == 0 || took < p.quickest {
		p.quickest = took
	}
	if events >= fewestEvents {
		// A distant target gets longer batches, or they would be all round trips.
		fitting := int(float64(events) * float64(batchTime+min(2*p.quickest, batchTime)) / float64(max(took-travel, time.Millisecond)))
		p.events = max(fewestEvents, min(mostEvents, 2*p.events, (p.events+fitting)/2))
	}
}

// Wait pays for count documents. It returns early, with an error, if ctx ends.
func (p *Pace) Wait(ctx context.Context, count int) error {
	for burst := p.limiter.Burst(); count > 0; count -= burst {
		if err := p.limiter.WaitN(ctx, min(count, burst)); err != nil {
			return err
		}
	}
	return nil
}
