package reconcile

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v7"

	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
)

// There are three loops that try again. A term repeats a failed pass, until it has gone so long without
// a commit that it gives the lease up. The invocation repeats a failed attempt to get and use the lease.
// Any other command repeats itself.

const (
	// An invocation with no time of its own gives up on servers that it has never reached, or has lost, after these.
	firstContact = 10 * time.Second
	lostContact  = 2 * time.Minute
	// rebuildAfter is how long clients may stay broken before they are replaced.
	rebuildAfter = 10 * time.Second
	// leastPatience keeps a short TTL from making a busy server look dead.
	leastPatience = 3 * time.Second
)

func newBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 25 * time.Millisecond, MaxInterval: 500 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5,
	}
}

// retry repeats a command's attempt for as long as an invocation would wait for its first contact.
func retry(ctx context.Context, log *slog.Logger, attempt func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := attempt()
		if err != nil && !passing(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(newBackoff()), backoff.WithMaxElapsedTime(firstContact),
		backoff.WithNotify(func(err error, _ time.Duration) { log.Warn("will try again", "error", err) }))
	stopped := backoff.AsRetryError(err)
	switch {
	case stopped == nil:
		return nil
	case ctx.Err() == nil || errors.Is(stopped.LastErr, context.Cause(ctx)):
		return stopped.LastErr
	}
	return fmt.Errorf("%w: %w", context.Cause(ctx), stopped.LastErr)
}

// stallPatience is how long a holder may go without a commit before it counts as stuck.
func (in *Instance) stallPatience() time.Duration { return max(in.candidate.TTL, leastPatience) }

// persist calls attempt until it is done or the invocation is over. It returns the error that it did not get past.
func (run *invocation) persist(attempt func() (done bool, err error)) (trouble error) {
	retry, rebuilt := newBackoff(), run.started
	for run.stop.Err() == nil {
		done, err := attempt()
		switch {
		case err == nil && done:
			return nil
		case err == nil:
			trouble, run.lastFine = nil, time.Now()
			retry.Reset()
			continue
		case run.stop.Err() != nil && errors.Is(err, context.Canceled) && !errors.Is(err, errUnfinished):
			return run.interrupted(trouble, err)
		case done || !passing(err) || run.patienceLeft() <= 0:
			return err
		}
		run.log.Warn("will try again", "error", err)
		trouble, run.admitted = err, time.Time{}
		clock.Sleep(run.stop, retry.NextBackOff())
		if min(time.Since(run.lastFine), time.Since(rebuilt)) > rebuildAfter {
			rebuilt = time.Now()
			run.rebuildClients()
		}
	}
	return trouble
}

// passing says that an error may go away with nobody's help.
func passing(err error) bool { return !errors.Is(err, ErrNeedsPerson) && cluster.Transient(err) }

// interrupted judges an attempt that the end of the invocation cut short. That is a failure
// only if the servers had been silent for a while, or for all of the invocation's time.
func (run *invocation) interrupted(earlier, err error) error {
	patience := leastPatience
	if run.options.RunFor > 0 && !run.joined() {
		patience = min(patience, run.options.RunFor)
	}
	if earlier == nil && time.Since(run.lastFine) >= patience {
		return fmt.Errorf("no answer within the invocation's time: %w", err)
	}
	return earlier
}

// patienceLeft is how much longer the invocation goes on with nothing but errors.
func (run *invocation) patienceLeft() time.Duration {
	patience := lostContact
	switch {
	case run.options.RunFor > 0:
		patience = run.options.RunFor + leastFarewell // Its own end comes first.
	case !run.options.patient():
		patience = max(run.candidate.TTL-run.candidate.Margin, leastPatience)
	case !run.joined():
		patience = firstContact
	}
	return patience - time.Since(run.lastFine)
}

func (run *invocation) rebuildClients() {
	run.log.Warn("making new clients")
	if err := run.connect(); err != nil {
		run.log.Warn("could not make new clients", "error", err)
	}
}
