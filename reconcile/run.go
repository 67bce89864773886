package reconcile

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/activity"
	"pcsm/replicate/clock"
	"pcsm/replicate/pace"
	"pcsm/replicate/state"
)

const (
	standbyPoll    = 25 * time.Millisecond
	acquireTimeout = 3 * time.Second
	// Cleaning up gets time for its questions and for a new connection, with TLS and a login.
	shortestCleanUp, longestCleanUp = 2 * time.Second, 5 * time.Second
	cleanUpRoundTrips               = 12
)

var (
	awaitingSource = activity.Wait{What: "the source to answer"}
	awaitingTarget = activity.Wait{What: "the target to answer"}
)

// run is one call of Once. It carries out what [decide] says, and observes the result.
type run struct {
	in      *Instance
	log     *slog.Logger
	options Options
	started time.Time
	// signal is the caller's context. stop ends with it or with the run's time, and then no more work starts.
	signal, stop context.Context
	cancel       context.CancelFunc
	stoppedAt    atomic.Pointer[time.Time]

	activity        *activity.Monitor
	pace            *pace.Pace
	health          health
	membership      membership
	cutover         ownCutover
	applied, copied atomic.Int64
	result          Result

	// desired is the state as last read.
	desired state.Replication
	// goal is the source's time soon after the start, for CaughtUp.
	goal    bson.Timestamp
	reached bool
	// sharePrepared says that the share that the run was given has its state.
	sharePrepared bool
	// checked says that the first check has begun.
	checked bool
	// firstLook is nil unless that check has led straight to the lease.
	firstLook *firstLook
	// proven and polled are when the source and the goal were last checked, the source for provenFor's replication.
	proven, polled time.Time
	provenFor      string

	// term is nil while the run does not hold the lease.
	term    *term
	backoff *backoff.ExponentialBackOff
	// lastHealthy is when the servers last did what was asked of them.
	lastHealthy, connected time.Time
	// These double whenever they run out, in case the work is slow and not hung.
	checkTimeout, silenceTimeout time.Duration
}

func newRun(ctx context.Context, in *Instance, options Options) *run {
	now := time.Now()
	r := &run{
		in: in, log: in.log, options: options, started: now, signal: ctx, activity: activity.New(), result: Result{Role: Standby},
		backoff: newBackoff(), lastHealthy: now, connected: now, checkTimeout: firstContact,
	}
	r.pace, r.silenceTimeout = pace.New(in.config.MaxRate, r.activity), r.limits().silence()
	// The driver would turn a deadline into maxTimeMS, so stop has none.
	r.stop, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, r.cancel)
	context.AfterFunc(r.stop, func() { r.stoppedAt.Store(new(time.Now())) })
	if options.RunFor > 0 {
		time.AfterFunc(options.RunFor, r.cancel)
	}
	return r
}

func (r *run) clusters() *clusters { return r.in.clusters.Load() }

func (r *run) limits() limits {
	c, candidate := r.clusters(), r.in.candidate
	l := limits{Options: r.options, ttl: candidate.TTL, leaseTime: candidate.TTL - candidate.Margin, roundTrip: c.target.Info().RoundTrip}
	if c.source != nil {
		l.roundTrip = max(l.roundTrip, c.source.Info().RoundTrip)
	}
	return l
}

// cleanUpTimeout bounds the release, and again all that follows it.
func (c *clusters) cleanUpTimeout() time.Duration {
	return min(shortestCleanUp+cleanUpRoundTrips*c.target.Info().RoundTrip, longestCleanUp)
}

func (r *run) do(a action) observation {
	o := observation{last: a}
	switch {
	case a.retry && !r.backOff(a):
		o.demand, o.err = workNow, a.err
	case a.step == check:
		o.demand, o.err = r.check()
	case a.step == acquire:
		o.err = r.acquire()
	case a.step == standBy:
		r.noteHealthy()
		clock.Sleep(r.stop, standbyPoll)
	case a.step == work:
		o.demand, o.err = r.work()
	case a.step == recordFailure:
		o.err = r.recordFailure(a.err)
	case a.step == release:
		r.release(a)
	}
	return r.observe(o)
}

func (r *run) observe(o observation) observation {
	o.limits, o.joined, o.reached, o.activity = r.limits(), r.membership.joined(), r.reached, r.activity.Read()
	o.stopped, o.signalled = r.stop.Err() != nil || r.signal.Err() != nil, r.signal.Err() != nil
	if at := r.stoppedAt.Load(); at != nil {
		o.sinceStop = time.Since(*at)
	}
	o.sinceHealthy, o.sinceNewClients, o.deposed = time.Since(r.lastHealthy), time.Since(r.connected), r.result.Deposed
	if c := r.clusters(); o.err != nil {
		o.noMembers = c.target.KnowsNoMember() || c.source != nil && c.source.KnowsNoMember()
	}
	if t := r.term; t != nil {
		o.termEnded, o.sinceCommit, o.failures = t.ending.Err() != nil, t.held.Idle(), t.failures
		o.deposed = errors.Is(o.err, lease.ErrDeposed) || errors.Is(context.Cause(t.ending), lease.ErrDeposed)
	}
	return o
}

// noteHealthy is for a run that has no work, or has done it without an error.
func (r *run) noteHealthy() {
	r.lastHealthy = time.Now()
	r.backoff.Reset()
	r.activity.OnTime()
	r.activity.SweepMoves()
}

// backOff says whether there is still time for another try.
func (r *run) backOff(a action) bool {
	ctx, message := r.stop, "will try again"
	if r.term != nil {
		ctx, message = r.term.ending, "will try again from the checkpoint"
	}
	r.log.Warn(message, "error", a.err)
	r.proven = time.Time{}
	clock.Sleep(ctx, r.backoff.NextBackOff())
	if a.newClients {
		r.log.Warn("making new clients")
		if err := r.in.connect(); err != nil {
			r.log.Warn("could not make new clients", "error", err)
		}
		r.connected = time.Now()
	}
	return ctx.Err() == nil
}

func (r *run) acquire() error {
	// A signal does not cut this short: a lease that was taken but never heard of could not be released.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.stop), min(r.limits().leaseTime, acquireTimeout))
	defer cancel()
	held, err := r.clusters().election.Acquire(ctx)
	if err == nil {
		r.beginTerm(held)
	} else if errors.Is(err, lease.ErrHeld) && r.wantsToAsk(r.desired) {
		return cmp.Or(r.askForLease(ctx), err)
	}
	return err
}
