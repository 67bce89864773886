package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/schema"
	"pcsm/replicate/state"
	"pcsm/replicate/sweep"
)

// This file decides what a run does next, after any step and any error. It reads no clock and asks no server.

const (
	// A run with no time of its own gives up on servers that it has never reached after firstContact.
	// It gives up after longestStall on those that it has lost, and any run does on work that gets nowhere.
	firstContact = 10 * time.Second
	longestStall = 2 * time.Minute
	// newClientsAfter is how long clients may stay broken before they are replaced.
	newClientsAfter = 10 * time.Second
	// shortestSilence keeps a short TTL from making a busy server look dead.
	shortestSilence = 3 * time.Second
	// drainTime is how long batches in flight may take after the deadline. They are fenced, so they may outlast the lease.
	drainTime = 2 * time.Second
	// An error that does not look transient gets this many tries before it counts as permanent.
	permanentAfter = 3
)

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
	// err is what the run has not got past. It is the run's own, should that end now.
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

// limits are the times that a run goes by.
type limits struct {
	Options
	// leaseTime is the TTL without its margin.
	ttl, leaseTime, roundTrip time.Duration
}

// silence is how long a holder may go without a sign of life before it counts as hung.
func (l limits) silence() time.Duration { return max(l.ttl, shortestSilence) }

// noticeable is how long work must stand still before that is told. Less than this is no evidence.
func (l limits) noticeable() time.Duration {
	const shortest, roundTrips = 600 * time.Millisecond, 20
	usual := drainTime + roundTrips*l.roundTrip
	switch {
	case l.RunFor > 0:
		return max(shortest, min(usual, l.RunFor/2))
	case !l.waits():
		return max(shortest, min(usual, l.leaseTime/2))
	}
	return usual
}

// outage is how long a run goes on with nothing but errors.
func (l limits) outage(joined bool) time.Duration {
	switch {
	case l.RunFor > 0:
		return l.RunFor + drainTime // Its own end comes first.
	case !l.waits():
		return max(l.leaseTime, shortestSilence)
	case !joined:
		return firstContact
	}
	return longestStall
}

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
	// sinceFine is how long the servers have not done what was asked of them.
	sinceFine, sinceNewClients time.Duration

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
	case cutShort && o.last.err == nil && o.sinceFine >= silence:
		return action{step: exit, err: fmt.Errorf("no answer within the invocation's time: %w", err)}
	case cutShort:
		return action{step: exit, err: o.last.err}
	case o.stopped || !transient(err) || o.sinceFine >= o.outage(o.joined):
		return action{step: exit, err: err}
	}
	return action{step: check, err: err, retry: true, newClients: min(o.sinceFine, o.sinceNewClients) > newClientsAfter}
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
	case o.termEnded:
		return action{step: release, final: o.reached, err: judgeTerm(o)}

	// Drift gets no second try: a capped collection's writes would be redone, which hides it.
	case errors.Is(err, catalog.ErrDrift), errors.Is(err, schema.ErrBuildAborted), errors.Is(err, replicate.ErrPutOff) && errors.Is(err, sweep.ErrVerify):
		return action{step: recordFailure, err: err}
	case errors.Is(err, replicate.ErrPutOff), err == nil && hopeless(o.activity):
		return action{step: release, final: true, err: stalled(o)}
	case hopeless(o.activity):
		return action{step: release, final: true, err: err}
	case err == nil:
		return action{step: work}
	case cluster.TooLargeForCache(err):
		return retry // The step is smaller now.
	case o.failures.permanent >= permanentAfter:
		return action{step: recordFailure, err: err}
	case mayPass(err) && o.sinceCommit > o.silence():
		// An instance that cannot work gives the lease to one that can.
		return action{step: release, yield: true, err: fmt.Errorf("gave up the lease: %w", err)}
	}
	return retry
}

// hopeless says that work has got nowhere for so long that the run should end and say so.
func hopeless(r activity.Reading) bool { return r.Lasted > longestStall && !r.Wait.OnServer }

func mayPass(err error) bool { return cluster.Transient(err) || errors.Is(err, lease.ErrDeadline) }

// judgeTerm returns the error of a term that has come to its end, or nil if it was a success.
func judgeTerm(o observation) error {
	// A step that was only cut short is repeated by the next run.
	metError := o.err != nil && (errors.Is(o.err, errSilent) || !errors.Is(o.err, context.Canceled) && !errors.Is(o.err, lease.ErrDeadline))
	lasted, noticeable := o.activity.Lasted, o.noticeable()
	if o.signalled {
		lasted, noticeable = lasted-o.sinceStop, limits{Resident: true, roundTrip: o.roundTrip}.noticeable()
	}
	switch {
	case o.reached && !metError:
		return nil
	case metError && o.signalled && transient(o.err) && o.failures.inARow <= 1 && lasted < drainTime:
		return nil // It was told to end before it could try again.
	case metError:
		return fmt.Errorf("%w: %w", errUnfinished, o.err)
	case o.failures.inARow > 1:
		return fmt.Errorf("%w: %w", errUnfinished, o.failures.last) // The last pass was too short to come to what failed the others.
	case o.Goal != NoGoal && (o.signalled || o.activity.Wait.OnServer):
		return nil // The goal was missed, which is told as that.
	case lasted >= noticeable && (!o.activity.Worked || lasted > o.silence()+drainTime):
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
	case !progress.Repaired() && !progress.Plan.Repair.Restart:
		return restartRepair
	case in == Finalized || errors.Is(cause, sweep.ErrVerify):
		return giveUpVerify
	}
	return failReplication
}

// afterRecording gets the failed state as a refusal.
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
