package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"pcsm/lease"
)

// finish leaves the run's traces, reads the status, and says how the run went.
func (r *run) finish(err error) (Result, error) {
	r.cancel()
	execErr := r.finishCutover()
	c, result := r.clusters(), r.result
	ctx, cancel := context.WithTimeout(context.Background(), c.cleanUpTimeout())
	defer cancel()
	defer c.election.AwaitNotes(ctx)
	r.membership.heartbeats.Wait()
	result.EventsApplied, result.DocumentsCopied = r.applied.Load(), r.copied.Load()
	// A refusal writes nothing. Any other error is the replication's, even if the run never came to join it.
	heldUp := err != nil && !errors.Is(judge(err), ErrNeedsPerson) && !errors.Is(err, ErrUsage) && slices.Contains([]State{Running, Finalizing, Finalized}, r.desired.State)
	if heldUp {
		// While another instance holds the lease, it is for that one to say.
		if holder, readErr := c.election.Read(ctx); readErr == nil && (!holder.Live || holder.InstanceID == r.in.ID()) {
			r.saveWaiting(ctx, r.desired.Plan.Generation, r.activity.Read(), err)
		}
	}
	var leave func(Result, error)
	if r.membership.joined() || heldUp {
		leave = r.prepareToLeave(ctx, c.election)
	}
	if c.targetFit.Load() {
		// This comes before leaving, so that the status shows this instance too.
		status, statusErr := c.status(ctx)
		if statusErr != nil && err == nil && r.reached && r.options.Goal != CaughtUp {
			// The outcome of such a goal is known only from the status, so it is worth a longer wait.
			status, statusErr = r.in.Status(context.Background())
			err = statusErr
		}
		if statusErr == nil {
			result.Status = &status
		}
	}
	if err == nil {
		err = r.judgeGoal(result.Status)
	}
	result.Duration = time.Since(r.started)
	if err = errors.Join(execErr, err); leave != nil {
		leave(result, err)
	}
	return result, judge(errors.Join(err, r.checkNoLateWrites(result.Status)))
}

// prepareToLeave returns the function that records the run and takes it off the members. The history is trimmed meanwhile.
func (r *run) prepareToLeave(ctx context.Context, election *lease.Election) func(Result, error) {
	record := election.MakeRoom(ctx)
	return func(result Result, err error) {
		summary := fmt.Sprintf("%s for %s: %d events, %d documents cloned",
			result.Role, result.Duration.Round(time.Millisecond), result.EventsApplied, result.DocumentsCopied)
		if err != nil {
			summary += "; " + err.Error()
		}
		var recording sync.WaitGroup
		recording.Go(func() { record("invocation", result.Term, summary) })
		defer recording.Wait()
		if err := election.Leave(ctx); err != nil {
			r.log.Debug("could not leave the members", "error", err)
		}
	}
}
