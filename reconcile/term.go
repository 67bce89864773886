package reconcile

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/catalog"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/sweep"
)

const (
	watchPoll = 50 * time.Millisecond
	// drainTime is how long batches in flight may take after the deadline. They are fenced, so they may outlast the lease.
	drainTime = 2 * time.Second
	// handoverTime is how long an instance that gave the lease up lets others go first.
	handoverTime = 500 * time.Millisecond
)

var (
	errStepDown = errors.New("asked to step down")
	// errUnfinished is a term that ended in trouble.
	errUnfinished = cluster.Unavailable("the term ended before its work did")
	errStalled    = cluster.Unavailable("no progress")
)

// term is an invocation's time as ACTIVE under one term of the lease.
type term struct {
	*invocation
	*clusters
	held *lease.Held
	// ending says that no more work should start, and abort that what is in flight should be abandoned.
	ending, abort context.Context
	end           context.CancelCauseFunc
	abortNow      context.CancelFunc
	// revision is the latest of the desired state that the watcher has seen.
	revision atomic.Int64
	deadline time.Time
	setbacks setbacks
	// yielding lets other instances go first after the release.
	yielding bool
}

func (run *invocation) lead(held *lease.Held) *term {
	t := &term{invocation: run, clusters: run.clusters.Load(), held: held}
	// Later terms must show work, or an instance that can take the lease and do nothing else would never give up.
	if run.result.Term == 0 {
		run.lastFine = time.Now()
	}
	run.result.Role, run.result.Term, run.result.Deposed = Active, held.Term, false
	run.become(held.Term)
	run.log.Info("ACTIVE", "term", held.Term, "instance", run.ID())
	t.ending, t.end = context.WithCancelCause(held.Context())
	t.abort, t.abortNow = context.WithCancel(context.Background())
	stopped := context.AfterFunc(run.stop, func() { t.end(errors.New("the invocation is ending")) })
	context.AfterFunc(t.ending, func() {
		stopped()
		switch cause := context.Cause(t.ending); {
		case errors.Is(cause, lease.ErrDeposed):
			t.abortNow()
		case t.abort.Err() == nil:
			held.Announce(cause.Error())
			time.AfterFunc(t.drainLimit(cause), t.abortNow)
		}
	})
	switch {
	case run.options.RunFor > 0:
		t.deadline = run.started.Add(run.options.RunFor)
	case !run.options.patient():
		t.deadline = time.Now().Add(run.candidate.TTL - run.candidate.Margin)
	}
	if run.options.patient() {
		go held.KeepRenewing(t.abort)
	}
	go t.watch()
	return t
}

// drainLimit lets a term that has run to its deadline use all of the margin.
func (t *term) drainLimit(cause error) time.Duration {
	if errors.Is(cause, lease.ErrDeadline) && !t.options.patient() {
		return max(drainTime, t.candidate.Margin)
	}
	return drainTime
}

// watch brings in what others write: a request to step down, a higher term, a new desired state.
func (t *term) watch() {
	for ; t.ending.Err() == nil; clock.Sleep(t.ending, watchPoll) {
		ctx, cancel := context.WithTimeout(t.abort, t.candidate.TTL)
		if state, _ := t.held.Observe(ctx); state.StepDown && state.Term == t.held.Term {
			t.end(errStepDown)
		}
		if d, err := t.readDesired(ctx); err == nil {
			t.revision.Store(d.Revision)
		}
		cancel()
	}
}

// late says that less than half of a short invocation is left.
func (t *term) late() bool {
	return !t.deadline.IsZero() && time.Until(t.deadline) < min(t.deadline.Sub(t.started)/2, 10*time.Second)
}

// work runs passes until the term ends. It says whether the invocation is over too.
func (t *term) work() (done bool, err error) {
	retry := newBackoff()
	for {
		t.setbacks.begin(t.worked())
		outcome, err := t.pass()
		if t.setbacks.end(err, t.recovered()); t.setbacks.inARow <= 1 {
			retry.Reset()
			t.failures = 0
		}
		if cluster.TooLargeForCache(err) {
			t.pace.Shrink() // Also for the next term, should this one be over.
		}
		switch {
		case errors.Is(err, replicate.ErrLate):
			t.log.Info(err.Error())
			return true, nil
		case errors.Is(err, ErrNeedsPerson), errors.Is(err, ErrUsage):
			return true, err
		case err == nil && outcome == now && t.ending.Err() == nil:
			continue
		case err == nil:
			return outcome == over, nil
		case t.ending.Err() != nil, errors.Is(err, lease.ErrDeposed):
			return t.reached, t.endedBy(err)
		case cluster.TooLargeForCache(err):
		case !cluster.Transient(err) && !errors.Is(err, lease.ErrDeadline):
			// Drift gets no second try: a capped collection's writes would be redone, which hides it.
			if errors.Is(err, catalog.ErrDrift) || t.setbacks.permanent() {
				if done, err := t.fail(err); done || err != nil {
					return done, err
				}
			}
		case t.held.Idle() > t.stallPatience():
			// An instance that cannot work gives the lease to one that can.
			t.yielding = true
			return false, fmt.Errorf("gave up the lease: %w", err)
		}
		t.log.Warn("will try again from the checkpoint", "error", err)
		t.admitted = time.Time{}
		t.failures++
		if clock.Sleep(t.ending, retry.NextBackOff()); t.ending.Err() != nil {
			return t.reached, t.endedBy(err)
		}
	}
}

// endedBy judges the error with which the term's last pass ended.
func (t *term) endedBy(err error) error {
	cutShort := errors.Is(err, context.Canceled) || errors.Is(err, lease.ErrDeadline)
	if cutShort && t.held.Committed() && t.held.Idle() < t.stepPatience+drainTime {
		t.log.Warn("a step was still in flight at the end; the next invocation repeats it", "step", err)
		return nil
	}
	return fmt.Errorf("%w: %w", errUnfinished, err)
}

// fail sets the failed state. It says whether the invocation is over.
func (t *term) fail(cause error) (bool, error) {
	var failed desired
	err := t.held.Fence(t.abort)
	if err == nil {
		err = t.amendFenced(t.abort, func(d *desired) error {
			progress, err := t.readCheckpoint(t.abort, *d)
			if err == nil && !progress.Repaired() && !d.Plan.Repair.Restart {
				// The repair can do without the stream that failed.
				d.Plan.Repair.ID, d.Plan.Repair.Restart = d.Plan.Repair.ID+"+", true
			} else if d.State == Finalized || errors.Is(cause, sweep.ErrVerify) {
				d.Plan.Verify = replicate.Request{}
				failed = desired{Error: cause.Error()}
			} else {
				d.enter(Failed, cause)
				failed = *d
			}
			return err
		})
	}
	switch {
	case err != nil:
		return false, errors.Join(cause, fmt.Errorf("set the failed state: %w", err))
	case failed.State == Failed && t.options.Resident:
		t.log.Error(errFailed(failed).Error())
	case failed.State == Failed:
		return true, errFailed(failed)
	case failed.Error != "":
		return true, refuse(failed.Error, "")
	}
	return false, nil
}

// release gives the lease back, and returns what is left of the term's error: to be deposed is no failure.
func (t *term) release(trouble error) error {
	cause := context.Cause(t.ending)
	t.abortNow()
	t.end(nil)
	if t.held.Committed() {
		t.lastFine = time.Now().Add(-t.held.Idle())
	}
	ctx, cancel := context.WithTimeout(context.Background(), t.farewell())
	defer cancel()
	err := t.held.Release(ctx)
	t.become(0)
	if errors.Is(err, lease.ErrDeposed) || errors.Is(cause, lease.ErrDeposed) || errors.Is(trouble, lease.ErrDeposed) {
		t.log.Warn("deposed: another instance holds the lease", "term", t.held.Term)
		t.result.Deposed = true
		if !errors.Is(trouble, ErrNeedsPerson) {
			return nil
		}
	} else if err != nil {
		t.log.Warn("the lease is left to expire", "error", err)
	}
	t.log.Info("STANDBY", "term", t.held.Term, "instance", t.ID())
	if (t.yielding || errors.Is(cause, errStepDown)) && t.options.patient() && !t.reached {
		clock.Sleep(t.stop, handoverTime)
	}
	return trouble
}
