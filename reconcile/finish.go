package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"pcsm/replicate"
)

// finish leaves the run's traces, reads the status, and says how the run went.
func (r *run) finish(err error) (Result, error) {
	r.cancel()
	c, result := r.clusters(), r.result
	ctx, cancel := context.WithTimeout(context.Background(), c.cleanUpTimeout())
	defer cancel()
	r.membership.heartbeats.Wait()
	result.EventsApplied, result.DocumentsCopied = r.applied.Load(), r.copied.Load()
	// A refusal writes nothing. Any other error is the replication's, even if the run never came to join it.
	heldUp := err != nil && !errors.Is(judge(err), ErrNeedsPerson) && !errors.Is(err, ErrUsage) && slices.Contains([]State{Running, Finalizing}, r.desired.State)
	if heldUp {
		// While another instance holds the lease, it is for that one to say.
		if holder, readErr := c.election.Read(ctx); readErr == nil && (!holder.Live || holder.InstanceID == r.in.ID()) {
			r.saveWaiting(ctx, r.desired.Plan.Generation, r.activity.Read(), err)
		}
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
		err = r.verdict(result.Status)
	}
	result.Duration = time.Since(r.started)
	if r.membership.joined() || heldUp {
		r.leave(ctx, result, err)
	}
	return result, judge(err)
}

func (r *run) leave(ctx context.Context, result Result, err error) {
	summary := fmt.Sprintf("%s for %s: %d events, %d documents cloned",
		result.Role, result.Duration.Round(time.Millisecond), result.EventsApplied, result.DocumentsCopied)
	if err != nil {
		summary += "; " + err.Error()
	}
	election := r.clusters().election
	var recording sync.WaitGroup
	recording.Go(func() { election.Record(ctx, "invocation", result.Term, summary) })
	defer recording.Wait()
	if err := election.Leave(ctx); err != nil {
		r.log.Debug("could not leave the members", "error", err)
	}
}

// verdict judges an invocation that met no error.
func (r *run) verdict(status *Status) error {
	goal := r.options.Goal
	switch {
	case goal == NoGoal:
		return nil
	case !r.reached:
		text := map[Goal]string{
			CaughtUp: "the target has not caught up", FinalizeDone: "finalize is not done",
			VerifyDone: "verify is not done", RepairDone: "repair is not done",
		}[goal]
		if status != nil && (status.State == Idle || status.State == Paused) {
			text += ": the replication is " + string(status.State)
		} else if status != nil && status.WaitingFor != nil {
			text += ": waiting for " + status.WaitingFor.What
		}
		return Verdict{Kind: ErrGoalNotReached, Cause: text}
	case goal == VerifyDone && status.Verification != nil && status.Verification.Total() > 0:
		advice := "`pcsm repair` removes them, and saves what it replaces"
		if slices.ContainsFunc(status.Verification.Differences, func(d Difference) bool { return d.Detail == replicate.StrayDetail }) {
			advice += "; a collection that only the target has takes --drop-existing"
		}
		if status.State == Finalized {
			advice = "the target is finalized, so they include whatever has been written on either side since, and pcsm changes nothing there"
		}
		return refuse(fmt.Sprintf("verify found %d differences; %s", status.Verification.Total(), advice), "")
	case goal == RepairDone && status.Repair != nil && status.Repair.Unmendable > 0:
		return refuse(fmt.Sprintf("repair could not mend %s, which the target cannot store byte for byte: the _id is not the first field; "+
			"replace each on the source, and run `pcsm verify`", english.Plural(int(status.Repair.Unmendable), "document", "")), "")
	case goal == FinalizeDone && status.Finalization != nil && len(status.Finalization.UnsuccessfulIndexes) > 0:
		var names []string
		for _, index := range status.Finalization.UnsuccessfulIndexes {
			names = append(names, index.IndexName+" on "+index.Namespace)
		}
		slices.Sort(names)
		return refuse("finalize could not restore the index "+strings.Join(names, ", ")+
			"; remove the cause that `pcsm status` names, and run `pcsm finalize` again", "")
	case goal == FinalizeDone && status.Finalization != nil && status.Finalization.Incomplete != "":
		return refuse("the target is finalized, but these were still being cloned or repaired, "+
			"and may lack documents or have older ones: "+status.Finalization.Incomplete, "")
	}
	return nil
}
