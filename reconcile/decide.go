package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/pace"
	"pcsm/replicate/schema"
	"pcsm/replicate/state"
	"pcsm/replicate/sweep"
)

// This file decides what a run does next, after any step and any error. It reads no clock and asks no server.
// The times are in limits.go. A pass that hangs or gets nowhere is ended by its supervisor, so that it comes back here.

// step is something that a run does.
type step int

const (
	// check reads the desired state, and refuses a source or a selection that does not belong to it. It writes nothing.
	check step = iota
	acquire
	standBy
	// work is one pass as the holder: fence, load, and replicate until something changes.
	work
	// recordFailure stores what [consequenceOf] says.
	recordFailure
	release
	exit
)

// action is the next step.
type action struct {
	step step
	// err is the last unresolved error. The run returns it if it ends now.
	err error
	// retry logs err and backs off first, and newClients then connects anew.
	retry, newClients bool
	// A release that is final ends the run. One that yields lets other instances go first.
	final, yield bool
}

// demand is what the desired state asks of a run.
type demand int

const (
	nothing demand = iota
	nothingYet
	workNow
)

// observation is all that is known after a step.
type observation struct {
	limits
	last   action
	err    error
	demand demand

	// stopped says that the run's time is over or, with signalled, that it was told to end sinceStop ago.
	stopped, signalled bool
	sinceStop          time.Duration
	// joined says that a check has passed.
	joined bool
	// sinceHealthy is how long the servers have not done what was asked of them.
	sinceHealthy, sinceNewClients time.Duration
	// noMembers says that a client knows no member of its replica set any more, which only a new client can mend.
	noMembers bool

	// These are of the term, while there is one.
	termEnded, deposed, reached bool
	sinceCommit                 time.Duration
	failures                    failures
	activity                    activity.Reading
}

func decide(o observation) action {
	switch o.last.step {
	case work:
		return afterWork(o)
	case recordFailure:
		return afterRecording(o)
	case release:
		return afterRelease(o)
	}
	held := errors.Is(o.err, lease.ErrHeld)
	switch {
	case o.err != nil && !held:
		return afterError(o, o.err)
	case o.last.step == acquire && !held:
		return action{step: work}
	case o.last.step == check && o.demand == nothing:
		return action{step: exit}
	case o.last.step == check && o.stopped:
		return action{step: exit, err: o.last.err}
	case o.last.step == check && (o.demand == workNow || o.Resident):
		return action{step: acquire, err: o.last.err}
	case o.stopped || !o.waits():
		return action{step: exit}
	case o.last.step == standBy:
		return action{step: check}
	}
	return action{step: standBy}
}

// afterError is for a run that does not hold the lease.
func afterError(o observation, err error) action {
	silence := shortestSilence
	if o.RunFor > 0 && !o.joined {
		silence = min(silence, o.RunFor)
	}
	switch cutShort := o.stopped && o.last.step != release && errors.Is(err, context.Canceled); {
	case cutShort && o.last.err == nil && o.sinceHealthy >= silence:
		return action{step: exit, err: fmt.Errorf("no answer within the invocation's time: %w", err)}
	case cutShort:
		return action{step: exit, err: o.last.err}
	case o.stopped || !transient(err) || o.sinceHealthy >= o.outage(o.joined):
		return action{step: exit, err: err}
	}
	return action{step: check, err: err, retry: true, newClients: o.noMembers || min(o.sinceHealthy, o.sinceNewClients) > newClientsAfter}
}

func afterWork(o observation) action {
	retry := action{step: work, err: o.err, retry: true}
	switch err := o.err; {
	case errors.Is(err, replicate.ErrLate):
		return action{step: release, final: true}
	case errors.Is(err, ErrNeedsPerson), errors.Is(err, ErrUsage), state.Unreadable(err):
		return action{step: release, final: true, err: err}
	case o.deposed:
		return action{step: release, final: o.reached} // To be deposed is no failure.
	case err == nil && o.demand != workNow:
		return action{step: release, final: o.demand == nothing}
	case errors.Is(err, schema.ErrBuildAborted):
		return action{step: recordFailure, err: err} // Unlike the others below, the next run would not meet it again.
	case o.termEnded:
		return action{step: release, final: o.reached, err: judgeTerm(o)}

	// Drift gets no second try: a capped collection's writes would be redone, which hides it.
	case errors.Is(err, catalog.ErrDrift), errors.Is(err, replicate.ErrReadRefused) && errors.Is(err, sweep.ErrVerify):
		return action{step: recordFailure, err: err}
	case errors.Is(err, replicate.ErrReadRefused), o.stalledTooLong(o.activity):
		return action{step: release, final: true, err: cmp.Or(err, stalled(o))}
	case err == nil:
		return action{step: work}
	case cluster.TooLargeForCache(err):
		return retry // The step is smaller now.
	case o.failures.permanent >= permanentAfter:
		return action{step: recordFailure, err: err}
	case transient(err) && (o.sinceCommit > o.silence() || o.noMembers):
		// An instance that cannot work gives the lease to one that can.
		return action{step: release, yield: true, err: fmt.Errorf("gave up the lease: %w", err)}
	}
	return retry
}

// onlyCutShort says that a pass met no error but the end of its term. The next run repeats what was in flight.
func onlyCutShort(err error) bool {
	return err == nil || !errors.Is(err, errSilent) && (errors.Is(err, context.Canceled) || errors.Is(err, lease.ErrDeadline))
}

// judgeTerm returns the error of a term that has come to its end, or nil if it was a success.
func judgeTerm(o observation) error {
	stoodStill, threshold := o.activity.Lasted, o.stallThreshold()
	if o.signalled {
		stoodStill, threshold = stoodStill-o.sinceStop, o.longStallThreshold()
	}
	if o.signalled && o.err != nil {
		threshold = pace.DrainTime // Its step did not end in the drain either.
	}
	didNoWork := !o.activity.Worked && stoodStill >= threshold
	stoppedWorking := stoodStill >= max(threshold, o.silence()+pace.DrainTime)
	noTimeToRetry := o.signalled && transient(o.err) && o.failures.inARow <= 1 && stoodStill < pace.DrainTime
	switch {
	case !onlyCutShort(o.err) && !noTimeToRetry:
		return fmt.Errorf("%w: %w", errUnfinished, o.err)
	case o.reached:
		return nil
	case o.failures.inARow > 1:
		return fmt.Errorf("%w: %w", errUnfinished, o.failures.last) // The last pass was too short to come to what failed the others.
	case o.Goal != NoGoal && (o.signalled || o.activity.Wait.OnServer):
		return nil // The goal was missed, which is told as that.
	case didNoWork || stoppedWorking:
		return stalled(o)
	}
	return nil
}

var (
	errUnfinished = cluster.Unavailable("the term ended before its work did")
	errNoProgress = cluster.Unavailable("no progress")
	errSilent     = cluster.Unavailable("no progress, and no answer")
)

func stalled(o observation) error {
	return fmt.Errorf("%w for %s: waiting for %s", errNoProgress, o.activity.Lasted.Round(100*time.Millisecond), describeWait(o.activity))
}

// describeWait gives the time that is needed for what cannot be made smaller. All that is known is that it takes more than it got.
func describeWait(r activity.Reading) string {
	if !r.Wait.NeedsTime {
		return r.Wait.What
	}
	const tries = 10 * time.Second
	return fmt.Sprintf("%s; if no run gets past this, give one --run-for %s or more", r.Wait.What, (3*r.Lasted).Truncate(tries)+tries)
}

// consequence is what a permanent error does to the desired state.
type consequence int

const (
	// restartRepair goes on without the stream that has failed, which a repair can do.
	restartRepair consequence = iota
	giveUpVerify
	failReplication
)

func consequenceOf(cause error, in State, progress state.Progress) consequence {
	switch {
	case !progress.Repaired() && !progress.Plan.Repair.Restart && !progress.Plan.HoldsBack():
		return restartRepair
	case in == Finalized || errors.Is(cause, sweep.ErrVerify):
		return giveUpVerify
	}
	return failReplication
}

// afterRecording sees ErrNeedsPerson if the failed state has been set.
func afterRecording(o observation) action {
	failed := errors.Is(o.err, ErrNeedsPerson)
	switch {
	case o.err != nil && !failed:
		return action{step: release, err: errors.Join(o.last.err, fmt.Errorf("set the failed state: %w", o.err))}
	case failed && !o.Resident:
		return action{step: release, final: true, err: o.err}
	}
	return action{step: work}
}

func afterRelease(o observation) action {
	err := o.last.err
	if o.deposed && !errors.Is(err, ErrNeedsPerson) {
		err = nil
	}
	switch {
	case o.last.final || o.stopped || !o.waits():
		return action{step: exit, err: err}
	case err != nil:
		return afterError(o, err)
	}
	return action{step: check}
}

// failures is a term's record of its failed passes.
type failures struct {
	last error
	// inARow counts them since work last went on, and permanent those that did not look transient.
	inARow, permanent int
}

// after returns the record with one more pass. recovered says that it got past whatever ended the one before.
// cutShort says that the end of the term is what ended it, so that it shows nothing else.
func (f failures) after(err error, recovered, cutShort bool) failures {
	switch {
	case cutShort && !recovered:
		return f
	case cutShort || err == nil:
		return failures{}
	case recovered:
		f.inARow = 0
		// The same error counts even so: an index build can fail each time, with the stream committing all the while.
		if f.last == nil || f.last.Error() != err.Error() {
			f.permanent = 0
		}
	}
	f.last, f.inARow = err, f.inARow+1
	if !transient(err) {
		f.permanent++
	}
	return f
}
