package reconcile

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/pace"
	"pcsm/replicate/state"
)

const (
	watchPoll = 50 * time.Millisecond
	// handoverTime is how long an instance that gave the lease up lets others go first.
	handoverTime = 500 * time.Millisecond
	// recoveryTime is how long a pass with nothing to write must go on committing to count as recovered.
	recoveryTime = 2 * time.Second
)

var errStepDown = errors.New("asked to step down")

// term is a run's time as ACTIVE under one term of the lease.
type term struct {
	clusters *clusters
	held     *lease.Held
	writer   *state.Writer
	// ending says that no more work should start, and abort that what is in flight should be abandoned.
	ending, abort context.Context
	end           context.CancelCauseFunc
	abortNow      context.CancelFunc
	// revision is the latest of the desired state that watch has seen.
	revision atomic.Int64
	failures failures
}

func (r *run) beginTerm(held *lease.Held) {
	c, l := r.clusters(), r.limits()
	t := &term{clusters: c, held: held, writer: c.store.Hold(held)}
	c.target.GaugeLink()
	if !r.proven.IsZero() {
		c.source.GaugeLink()
	}
	// Later terms must show work, or an instance that can take the lease and do nothing else would never give up.
	if r.result.Term == 0 {
		r.noteHealthy()
	}
	r.term, r.result.Role, r.result.Term, r.result.Deposed = t, Active, held.Term, false
	r.become(held.Term)
	r.log.Info("ACTIVE", "term", held.Term, "instance", r.in.ID())
	t.ending, t.end = context.WithCancelCause(held.Context())
	t.abort, t.abortNow = context.WithCancel(context.Background())
	stopped := context.AfterFunc(r.stop, func() { t.end(errors.New("the invocation is ending")) })
	context.AfterFunc(t.ending, func() {
		stopped()
		cause, drain := context.Cause(t.ending), pace.DrainTime
		if errors.Is(cause, lease.ErrDeadline) && !l.waits() {
			drain = max(drain, l.ttl-l.leaseTime) // A term that has run to its deadline may use all of the margin.
		}
		if errors.Is(cause, lease.ErrDeposed) {
			t.abortNow()
		} else if t.abort.Err() == nil {
			held.Announce(cause.Error())
			time.AfterFunc(drain, t.abortNow)
		}
	})
	switch {
	case l.RunFor > 0:
		r.pace.EndAt(r.started.Add(l.RunFor))
	case !l.waits():
		r.pace.EndAt(time.Now().Add(l.leaseTime))
	}
	if l.waits() {
		go held.KeepRenewing(t.abort)
	}
	go t.watch(l.ttl, r.observeStrain)
}

// watch brings in what others write: a request to step down, a higher term, a new desired state. It tells how long each look took.
func (t *term) watch(timeout time.Duration, took func(*cluster.Cluster, time.Duration)) {
	for bypasses := false; t.ending.Err() == nil; clock.Sleep(t.ending, watchPoll) {
		ctx, cancel := context.WithTimeout(t.abort, timeout)
		asked := time.Now()
		if seen, _ := t.held.Observe(ctx); seen.StepDown && seen.Term == t.held.Term {
			t.end(errStepDown)
		}
		took(t.clusters.target, time.Since(asked))
		// State that this release cannot read is a change too: the next pass refuses it.
		if d, err := t.clusters.store.Read(ctx); err == nil {
			t.revision.Store(d.Revision)
			if d.TargetMayBeBlocked() && !bypasses {
				bypasses = t.clusters.target.BypassWriteBlock(ctx) == nil
			}
		} else if state.Unreadable(err) {
			t.revision.Store(math.MaxInt64)
		}
		cancel()
	}
}

// observeStrain takes the time of a small read, which is what the target's applications would wait too.
func (r *run) observeStrain(target *cluster.Cluster, read time.Duration) {
	lag := target.SecondaryLag()
	switch changed := r.pace.Brake.Observe(read, target.Info().RoundTrip, lag); {
	case changed && r.pace.Brake.On():
		r.log.Info("slowing down for the target's sake", "read", read.Round(time.Millisecond), "secondaryLag", lag.Round(time.Second))
	case changed:
		r.log.Info("the target has recovered: back to full speed")
	}
}

// late says that too little time is left for a very large transaction.
func (r *run) late() bool { return r.pace.TimeLeft() < r.limits().half(10*time.Second) }

// amend changes the desired state as the holder.
func (t *term) amend(ctx context.Context, edit func(*state.Replication) error) error {
	entered, err := t.writer.Amend(ctx, edit)
	if err == nil && entered != "" {
		t.clusters.election.Note("state", t.held.Term, string(entered))
	}
	return err
}

// work runs one pass, and adds it to the term's record.
func (r *run) work() (demand, error) {
	t, began, before := r.term, time.Now(), r.applied.Load()+r.copied.Load()
	next, err := r.runPass()
	recovered := r.applied.Load()+r.copied.Load() > before || time.Since(began)-t.held.Idle() > recoveryTime
	t.failures = t.failures.after(err, recovered, t.ending.Err() != nil && onlyCutShort(err))
	if t.failures.inARow <= 1 {
		r.backoff.Reset()
	}
	if errors.Is(err, replicate.ErrLate) {
		r.log.Info(err.Error())
	}
	return next, err
}

// recordFailure returns the failed state as a refusal, if it has set that.
func (r *run) recordFailure(cause error) error {
	t := r.term
	if _, err := t.writer.Fence(t.abort); err != nil {
		return err
	}
	var after state.Replication
	err := t.amend(t.abort, func(d *state.Replication) error {
		progress, err := t.clusters.store.ReadCheckpoint(t.abort, d.Plan)
		if err != nil {
			return err
		}
		switch consequenceOf(cause, d.State, progress) {
		case restartRepair:
			r.log.Warn("the repair starts again at the present", "error", cause)
			d.Plan.Repair.ID, d.Plan.Repair.Restart = d.Plan.Repair.ID+"+", true
		case giveUpVerify:
			r.log.Error("the verify is given up", "error", cause)
			d.GiveUpVerify(cause)
		case failReplication:
			// A resume must not block the source by surprise.
			if d.Cutover() != nil && !d.Closing() {
				d.CallOffFinalize(cause)
			}
			d.Enter(Failed, cause)
		}
		after = *d
		return nil
	})
	if err != nil {
		return err
	}
	t.failures = failures{}
	r.noteHealthy()
	if after.State != Failed {
		return nil
	}
	if r.options.Resident {
		r.log.Error(errFailed(after).Error())
	}
	return errFailed(after)
}

func (r *run) release(a action) {
	t := r.term
	cause := context.Cause(t.ending)
	t.abortNow()
	t.end(nil)
	ctx, cancel := context.WithTimeout(context.Background(), t.clusters.cleanUpTimeout())
	defer cancel()
	// The sizes must be there for a successor, which may begin at once.
	r.saveSizes(ctx)
	err := t.held.Release(ctx)
	r.term = nil
	leaving := a.final || r.stop.Err() != nil || !r.options.waits()
	if leaving {
		r.in.term.Store(0) // The run would have to wait for a heartbeat that nobody needs.
	} else {
		r.become(0)
	}
	if a.err == nil {
		r.noteHealthy()
	} else if t.held.Committed() {
		r.lastHealthy = time.Now().Add(-t.held.Idle())
	}
	if errors.Is(err, lease.ErrDeposed) || errors.Is(cause, lease.ErrDeposed) {
		r.log.Warn("deposed: another instance holds the lease", "term", t.held.Term)
		r.result.Deposed = true
		return
	} else if err != nil {
		r.log.Warn("the lease is left to expire", "error", err)
	}
	if leaving {
		r.log.Info("released the lease", "term", t.held.Term, "instance", r.in.ID())
	} else {
		r.log.Info("STANDBY", "term", t.held.Term, "instance", r.in.ID())
	}
	if (a.yield || errors.Is(cause, errStepDown)) && r.options.waits() && !a.final {
		clock.Sleep(r.stop, handoverTime)
	}
}
