package reconcile

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/apply"
	"pcsm/replicate/cluster"
)

const (
	standbyPoll = 25 * time.Millisecond
	// A standby reads the holder's progress, and checks that it could reach the source, this often.
	goalPoll    = 100 * time.Millisecond
	sourceCheck = 3 * time.Second
	// attemptPatience bounds one round of checks, so that a hung connection is given up for another.
	attemptPatience = 10 * time.Second
	// An invocation with a goal but no time gives up on servers that it has never reached, or has lost, after these.
	firstContact = 10 * time.Second
	lostContact  = 2 * time.Minute
	// farewell bounds all that follows the release.
	farewell = time.Second
)

// invocation is the state of one call of Once.
type invocation struct {
	*Instance
	options Options
	started time.Time
	// stop ends when no more work should start.
	stop   context.Context
	cancel context.CancelFunc

	pace            *apply.Pace
	applied, copied atomic.Int64
	result          Result

	// goal is the source's time at the start, for CaughtUp.
	goal    bson.Timestamp
	reached bool
	// admitted and polled are when the source and the goal were last checked.
	admitted, polled time.Time
	// stallPatience doubles whenever it runs out, in case a step is slow and not stuck.
	stallPatience time.Duration

	heartbeats sync.WaitGroup
	roleChange chan struct{}
}

func newInvocation(ctx context.Context, in *Instance, options Options) *invocation {
	run := &invocation{
		Instance: in, options: options, started: time.Now(), pace: apply.NewPace(in.config.MaxRate),
		result: Result{Role: Standby}, stallPatience: in.stallPatience(),
	}
	// The driver would turn a deadline into maxTimeMS, so stop has none.
	run.stop, run.cancel = context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, run.cancel)
	if options.RunFor > 0 {
		time.AfterFunc(options.RunFor, run.cancel)
	}
	return run
}

// stallPatience is how long a holder may go without a commit before it counts as stuck.
func (in *Instance) stallPatience() time.Duration { return max(in.candidate.TTL, 3*time.Second) }

func newBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 25 * time.Millisecond, MaxInterval: 500 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5,
	}
}

// persist calls attempt until it is done, through transient errors, for as long as the invocation lasts.
func (run *invocation) persist(attempt func() (done bool, err error)) error {
	retry := newBackoff()
	var trouble error
	lastFine, rebuilt := run.started, run.started
	for run.stop.Err() == nil {
		done, err := attempt()
		if err == nil {
			if trouble, lastFine = nil, time.Now(); done {
				break
			}
			retry.Reset()
			continue
		}
		if run.stop.Err() != nil && errors.Is(err, context.Canceled) && !errors.Is(err, errUnfinished) {
			if trouble == nil && run.admitted.IsZero() && run.result.Role == Standby && time.Since(lastFine) > farewell {
				trouble = fmt.Errorf("no answer within the invocation's time: %w", err)
			}
			break
		}
		led := run.result.Role == Active
		if errors.Is(err, ErrNeedsPerson) || !cluster.Transient(err) || run.reached || led && !run.options.patient() {
			return err
		}
		if led && time.Since(lastFine) > run.stallPatience+lostContact && trouble == nil {
			lastFine = time.Now()
		}
		if trouble, run.admitted = err, (time.Time{}); time.Since(lastFine) > run.troublePatience() {
			break
		}
		run.log.Warn("will try again", "error", err)
		sleep(run.stop, retry.NextBackOff())
		if time.Since(lastFine) > run.Instance.stallPatience() && time.Since(rebuilt) > firstContact {
			if err := run.connect(); err != nil {
				run.log.Warn("could not make new clients", "error", err)
			}
			rebuilt = time.Now()
		}
	}
	return trouble
}

// troublePatience is how long the invocation goes on with nothing but errors.
func (run *invocation) troublePatience() time.Duration {
	switch {
	case run.options.RunFor > 0:
		return run.options.RunFor
	case !run.options.patient():
		return run.candidate.TTL - run.candidate.Margin
	case run.roleChange == nil:
		return firstContact
	}
	return lostContact
}

// bounded is the context for one round of checks.
func (run *invocation) bounded() (context.Context, context.CancelFunc) {
	patience := attemptPatience
	if !run.options.patient() {
		patience = max(farewell, run.troublePatience()-time.Since(run.started))
	}
	return context.WithTimeout(run.stop, patience)
}

// need is what the desired state asks of this invocation.
type need int

const (
	// over is nothing more; later is nothing yet.
	over need = iota
	later
	now
)

func (run *invocation) admit() (need, error) {
	ctx, cancel := run.bounded()
	defer cancel()
	c := run.clusters.Load()
	if err := c.identifyTarget(ctx); err != nil {
		return over, err
	}
	d, err := c.readDesired(ctx)
	if err == nil && d.Revision == 0 && !run.options.Resident {
		d, err = run.beginFirst(ctx, c, d)
	}
	if err != nil {
		return over, err
	}
	if d.State == Running && time.Since(run.admitted) < sourceCheck && (run.options.Goal == NoGoal || time.Since(run.polled) < goalPoll) {
		return now, nil
	}
	progress, err := c.readCheckpoint(ctx, d)
	if err != nil {
		return over, err
	}
	wanted, err := run.assess(d, progress)
	if err == nil && wanted == now {
		err = run.checkSource(ctx, c, d, progress)
	}
	if err != nil || run.options.Goal == NoGoal || wanted != now || run.polled.IsZero() {
		run.polled = time.Now()
		return wanted, err
	}
	// The holder may have reached the goal.
	run.polled = time.Now()
	if progress, _, err = replicate.ReadProgress(ctx, c.target.State(), d.Plan); err != nil || run.reaches(d, progress) {
		return over, err
	}
	return now, nil
}

// beginFirst begins the replication on a target that has never had state.
func (run *invocation) beginFirst(ctx context.Context, c *clusters, d desired) (desired, error) {
	if _, err := c.readCheckpoint(ctx, d); err != nil {
		return d, err
	}
	err := c.amend(ctx, func(d *desired) error {
		if d.Revision > 0 {
			return errUnchanged
		}
		return c.start(ctx, d, run.selection, StartOptions{})
	})
	// Another invocation may have begun it, and the documents that stood in the way may be its work.
	d, readErr := c.readDesired(ctx)
	if d.Revision > 0 || err == nil {
		err = readErr
	}
	return d, err
}

// assess says what the desired state asks for. It notes a goal that is reached.
func (run *invocation) assess(d desired, progress replicate.Progress) (need, error) {
	if d.State != Idle {
		if err := checkSelection(d, run.selection); err != nil && !run.options.Resident {
			return over, err
		}
	}
	switch {
	case run.options.Goal == FinalizeDone && d.State != Finalizing && d.State != Finalized && d.State != Failed && d.Error != "":
		return over, refuse(d.Error)
	case d.State == Running, d.State == Finalizing, d.State == Finalized && !progress.Verified():
		return now, nil
	case run.options.Resident:
		return later, nil
	case d.State == Failed:
		return over, errFailed(d)
	case d.State == Finalized:
		run.reaches(d, progress)
		return over, nil
	case run.options.Goal == NoGoal && run.options.RunFor > 0:
		return later, nil
	}
	return over, nil
}

// reaches notes and says whether the goal is reached.
func (run *invocation) reaches(d desired, progress replicate.Progress) bool {
	switch run.options.Goal {
	case CaughtUp:
		run.reached = d.State == Finalized || !run.goal.IsZero() && progress.CaughtUp(run.goal)
	case FinalizeDone:
		run.reached = d.State == Finalized
	case VerifyDone:
		run.reached = d.Plan.Verify.ID != "" && progress.Verified()
	case RepairDone:
		run.reached = d.Plan.Repair.ID != "" && progress.Repaired() && (progress.CaughtUp(bson.Timestamp{}) || d.State == Finalized)
	case NoGoal:
	}
	return run.reached
}

func (run *invocation) checkSource(ctx context.Context, c *clusters, d desired, progress replicate.Progress) (err error) {
	sealing := d.State == Finalizing && (d.Finalize.WithoutSource || progress.Checkpoint.Progress.Sealed)
	if sealing || time.Since(run.admitted) < sourceCheck {
		return nil
	}
	if err = c.checkExisting(ctx, d, progress); err == nil && run.options.Goal == CaughtUp && run.goal.IsZero() {
		run.goal, err = c.source.Now(ctx)
	}
	if err == nil {
		run.admitted = time.Now()
	}
	return err
}

func (run *invocation) acquire(wanted need) (*lease.Held, error) {
	if wanted == later && !run.options.Resident {
		return nil, lease.ErrHeld
	}
	// A signal does not cut this short: a lease that was taken but never heard of could not be released.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(run.stop), min(run.candidate.TTL-run.candidate.Margin, 3*time.Second))
	defer cancel()
	return run.clusters.Load().election.Acquire(ctx)
}

// standBy waits a moment, and says whether the invocation goes on.
func (run *invocation) standBy() bool {
	if run.options.patient() {
		sleep(run.stop, standbyPoll)
	}
	return run.options.patient()
}
