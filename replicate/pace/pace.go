// Package pace sizes steps by the time that they take, finds how many should run at once, and holds them back for the user's rate and for the target's sake.
package pace

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"pcsm/replicate/activity"
	"pcsm/replicate/clock"
)

const (
	// MostBytes is what a target with a cache of 256 MB takes in one transaction.
	MostBytes = 16 << 20
	// HugeBytes is the size of a document that has a batch to itself.
	HugeBytes = MostBytes / 2
	// MostReplyBytes keeps a few replies of the stream within a batch.
	MostReplyBytes = 3 << 20
	// DrainTime is how long steps in flight may take after the deadline. They are fenced, so they may outlast the lease.
	DrainTime = 2 * time.Second
	// A step aims at stepTime beyond its latency, and is too slow at twice that.
	stepTime       = 750 * time.Millisecond
	stepRoundTrips = 8

	firstEvents  = 4096
	fewestEvents = 1024
	mostEvents   = 65536
	// A batch in flight delays the end of a run, and a handover, by this much.
	batchTime = 200 * time.Millisecond
	// unpaidSteps is how many tenths of a second a sweep may be ahead of the user's rate.
	unpaidSteps = 8
)

// Pace is one run's.
type Pace struct {
	// Reply bounds an answer of the source's stream.
	Reply *Size
	// Batch bounds a batch of the stream, but gives way to keep a source transaction whole. Transaction does not.
	Batch, Transaction *Size
	// Sweep bounds what all of a sweep's workers have in flight together.
	Sweep *Size
	// Walkers are those workers. Lanes write a batch, and Readers read slices of a backlog.
	Walkers, Lanes, Readers Width
	// Slicing says that a backlog is being read in slices, or was when the last run ended.
	Slicing atomic.Bool
	Brake   Brake

	latency  atomic.Int64
	end      atomic.Pointer[time.Time]
	limiter  *rate.Limiter
	activity *activity.Monitor
	events   atomic.Int64
	// quickest is the shortest commit so far, which is mostly the way to the target and back.
	quickest time.Duration
}

// Sizes is what the next run starts from.
type Sizes struct {
	Reply       Stored      `bson:"reply"`
	Batch       Stored      `bson:"batch"`
	Transaction Stored      `bson:"transaction"`
	Sweep       Stored      `bson:"sweep"`
	Walkers     StoredWidth `bson:"walkers"`
	Lanes       StoredWidth `bson:"lanes"`
	Readers     StoredWidth `bson:"readers"`
	Slicing     bool        `bson:"slicing,omitempty"`
	// Events is zero unless latency is high, where a batch takes seconds to grow.
	Events int `bson:"events,omitempty"`
}

// New allows perSecond documents a second, or any number if that is zero.
func New(perSecond int, monitor *activity.Monitor) *Pace {
	p := &Pace{limiter: rate.NewLimiter(rate.Inf, mostEvents), activity: monitor}
	p.events.Store(firstEvents)
	p.Reply, p.Batch, p.Transaction, p.Sweep = newSize(MostReplyBytes, p.Aim), newSize(MostBytes, p.Aim), newSize(MostBytes, p.Aim), newSize(MostBytes, p.Aim)
	if perSecond > 0 {
		p.limiter = rate.NewLimiter(rate.Limit(perSecond), max(1, perSecond/10))
	}
	return p
}

// Resume starts from an earlier run's sizes.
func (p *Pace) Resume(sizes Sizes) {
	p.Reply.restore(sizes.Reply)
	p.Batch.restore(sizes.Batch)
	p.Transaction.restore(sizes.Transaction)
	p.Sweep.restore(sizes.Sweep)
	p.Walkers.restore(sizes.Walkers)
	p.Lanes.restore(sizes.Lanes)
	p.Readers.restore(sizes.Readers)
	p.Slicing.Store(sizes.Slicing)
	p.events.Store(int64(max(firstEvents, min(mostEvents, sizes.Events))))
}

// Sizes may be called at any time.
func (p *Pace) Sizes() Sizes {
	sizes := Sizes{
		Reply: p.Reply.stored(), Batch: p.Batch.stored(), Transaction: p.Transaction.stored(), Sweep: p.Sweep.stored(),
		Walkers: p.Walkers.stored(), Lanes: p.Lanes.stored(), Readers: p.Readers.stored(), Slicing: p.Slicing.Load(),
	}
	// It is rounded, or each batch would change what is stored. A run that has measured no latency passes on what it got.
	if events := int(p.events.Load()); events > firstEvents && (p.latencyIsHigh() || p.latency.Load() == 0) {
		sizes.Events = events / firstEvents * firstEvents
	}
	return sizes
}

// SetLatency says what a step takes however small it is: round trips, and a commit, which may wait for a slow majority.
func (p *Pace) SetLatency(roundTrip, emptyCommit time.Duration) {
	p.latency.Store(int64(stepRoundTrips*roundTrip + emptyCommit))
}

// EndAt says when the run will start no more work.
func (p *Pace) EndAt(end time.Time) { p.end.Store(&end) }

// TimeLeft is the longest duration for a run with no end.
func (p *Pace) TimeLeft() time.Duration {
	if end := p.end.Load(); end != nil {
		return time.Until(*end)
	}
	return math.MaxInt64
}

// Outlasts says that a step of that length would be abandoned, if it began now.
func (p *Pace) Outlasts(step time.Duration) bool { return step-DrainTime > p.TimeLeft() }

// Aim is how long a step should take.
func (p *Pace) Aim() time.Duration { return stepTime + time.Duration(p.latency.Load()) }

func (p *Pace) latencyIsHigh() bool { return time.Duration(p.latency.Load()) > 2*batchTime }

// RepliesAhead is how many the stream reads before they are needed. Where latency is high, they fill the largest batch.
func (p *Pace) RepliesAhead() int {
	if p.latencyIsHigh() {
		return MostBytes / MostReplyBytes
	}
	return 2
}

// Events bounds a batch of the stream.
func (p *Pace) Events() int { return min(int(p.events.Load()), p.limiter.Burst()) }

// ExpectedBatchTime is zero unless batches have grown towards their aim, in this run or in the last.
func (p *Pace) ExpectedBatchTime(travel time.Duration) time.Duration {
	if p.events.Load() <= firstEvents || p.Batch.Reduced() {
		return 0
	}
	return travel + 2*batchTime
}

// Documents bounds a step of a sweep. Each is paid for afterwards, so those under way must not add up to more than unpaidSteps.
func (p *Pace) Documents() int {
	if !p.Limited() {
		return mostEvents
	}
	return max(1, p.limiter.Burst()*unpaidSteps/max(unpaidSteps, p.Walkers.Workers()))
}

// MostWalkers keeps the steps of a sweep from getting too small to be worth their commits, and within the user's rate.
func (p *Pace) MostWalkers() int {
	return min(max(unpaidSteps/2, p.Sweep.Bytes()/smallBytes), unpaidSteps*p.limiter.Burst())
}

// ObserveEvents tunes Events for a quick handover, where Batch only keeps a run from stalling.
func (p *Pace) ObserveEvents(events int, took, travel time.Duration) {
	if p.quickest == 0 || took < p.quickest {
		p.quickest = took
	}
	if events >= fewestEvents {
		// A distant target gets longer batches, or they would be all round trips.
		fitting := int(float64(events) * float64(batchTime+min(2*p.quickest, batchTime)) / float64(max(took-travel, time.Millisecond)))
		was := p.events.Load()
		p.events.Store(max(fewestEvents, min(mostEvents, 2*was, (was+int64(fitting))/2)))
	}
}

// Rest follows a step, for as long as the brake asks, or until ctx ends.
func (p *Pace) Rest(ctx context.Context, took time.Duration) {
	if rest := p.Brake.restAfter(took); rest > 0 {
		clock.Sleep(ctx, rest)
		p.activity.OnTime()
	}
}

// Limited says that the user has set a rate.
func (p *Pace) Limited() bool { return p.limiter.Limit() != rate.Inf }

// Held says that the user's rate or the brake bounds the work, so that its throughput says nothing of the servers or the link.
func (p *Pace) Held() bool { return p.limiter.Tokens() < 0 || p.Brake.On() }

// Wait pays for count documents. It returns early, with an error, if ctx ends.
func (p *Pace) Wait(ctx context.Context, count int) error {
	for burst := p.limiter.Burst(); count > 0; count -= burst {
		if err := p.limiter.WaitN(ctx, min(count, burst)); err != nil {
			return err
		}
		p.activity.OnTime() // The user has asked for this wait.
	}
	return nil
}
