package reconcile

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/apply"
	"pcsm/replicate/clock"
)

const (
	standbyPoll     = 25 * time.Millisecond
	acquirePatience = 3 * time.Second
	// A farewell gets time for its questions and for a new connection, with TLS and a login.
	leastFarewell, mostFarewell = 2 * time.Second, 5 * time.Second
	farewellRoundTrips          = 12
)

// invocation is the state of one call of Once.
type invocation struct {
	*Instance
	options Options
	started time.Time
	// stop ends when no more work should start.
	stop   context.Context
	cancel context.CancelFunc
	// stopped tells once when stop ended.
	stopped chan time.Time

	pace            *apply.Pace
	applied, copied atomic.Int64
	result          Result

	// goal is the source's time at the start, for CaughtUp.
	goal    bson.Timestamp
	reached bool
	// admitted and polled are when the source and the goal were last checked.
	admitted, polled time.Time
	// generation is the replication for which the source was checked.
	generation string
	// failures counts the passes that have been tried again since work last went on.
	failures int
	// lastFine is when the servers last did what was asked of them.
	lastFine time.Time
	// admitPatience and stepPatience double whenever they run out, in case the work is slow and not stuck.
	admitPatience, stepPatience time.Duration

	heartbeats sync.WaitGroup
	roleChange chan struct{}
}

func newInvocation(ctx context.Context, in *Instance, options Options) *invocation {
	run := &invocation{
		Instance: in, options: options, started: time.Now(), pace: apply.NewPace(in.config.MaxRate),
		result: Result{Role: Standby}, lastFine: time.Now(), admitPatience: firstContact, stepPatience: in.stallPatience(),
	}
	// The driver would turn a deadline into maxTimeMS, so stop has none.
	run.stop, run.cancel = context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, run.cancel)
	run.stopped = make(chan time.Time, 1)
	context.AfterFunc(run.stop, func() { run.stopped <- time.Now() })
	if options.RunFor > 0 {
		time.AfterFunc(options.RunFor, run.cancel)
	}
	return run
}

// farewell bounds the release, and again all that follows it.
func (c *clusters) farewell() time.Duration {
	return min(leastFarewell+farewellRoundTrips*c.target.Info().RoundTrip, mostFarewell)
}

func (run *invocation) acquire(wanted need) (*lease.Held, error) {
	if wanted == later && !run.options.Resident {
		return nil, lease.ErrHeld
	}
	// A signal does not cut this short: a lease that was taken but never heard of could not be released.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(run.stop), min(run.candidate.TTL-run.candidate.Margin, acquirePatience))
	defer cancel()
	return run.clusters.Load().election.Acquire(ctx)
}

// standBy waits a moment, and says whether the invocation goes on.
func (run *invocation) standBy() bool {
	if run.options.patient() {
		clock.Sleep(run.stop, standbyPoll)
	}
	return run.options.patient()
}
