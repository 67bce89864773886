package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/early"
	"pcsm/replicate/state"
)

// checkOutcome returns why the request that the run is waiting for was given up, by whichever holder.
func (r *run) checkOutcome(d state.Replication) error {
	if r.options.Cutover != nil && !r.cutover.isAsked(d) {
		return nil
	}
	if r.options.Goal == PauseDone && d.Plan.Before.IsZero() {
		return refuse(cmp.Or(d.Failure.Error, "the pause was withdrawn"), "")
	}
	if r.options.Goal == VerifyDone && d.Plan.Verify.Spread > 0 {
		return refuse("a periodic verify has taken the place of the one that was asked for", "run `pcsm verify` again")
	}
	kind := map[Goal]state.RequestKind{VerifyDone: state.ToVerify, FinalizeDone: state.ToFinalize}[r.options.Goal]
	if outcome, undone := d.Outcomes[kind]; undone {
		return cluster.Quoting(outcome.Failure.Quoted(), refuse(outcome.Failure.Error, ""))
	}
	// Another command can withdraw a request, and a holder of an earlier release gives one up without an outcome.
	if d.State == Running && (kind == state.ToFinalize || kind == state.ToVerify && d.Plan.Verify.ID == "") {
		return cluster.Quoting(d.Failure.Quoted(), refuse(cmp.Or(d.Failure.Error, "the "+string(kind)+" was given up or withdrawn; the holder's log says why"), ""))
	}
	return nil
}

// askForGoal asks for the source's time, once in a run. That can write a no-op, so checkSource must have passed.
func (r *run) askForGoal(ctx context.Context, c *clusters, d state.Replication, progress state.Progress) (await func() error) {
	if r.options.Goal != CaughtUp || !r.goal.IsZero() || isSealing(d, progress) {
		return func() error { return nil }
	}
	now := early.Ask(func() (bson.Timestamp, error) { return c.source.Now(ctx) })
	return func() (err error) {
		r.activity.Await(awaitingSource)
		r.goal, err = now()
		return err
	}
}

// reaches notes and says whether the goal is reached.
func (r *run) reaches(d state.Replication, progress state.Progress) bool {
	switch r.options.Goal {
	case CaughtUp:
		r.reached = d.State == Finalized || d.Plan.PausedBefore || !r.goal.IsZero() && progress.CaughtUp(r.delayedGoal(d.Plan))
	case PauseDone:
		r.reached = d.Plan.PausedBefore
	case FinalizeDone:
		r.reached = d.State == Finalized
	case VerifyDone:
		r.reached = d.Plan.Verify.ID != "" && progress.Verified()
	case RepairDone:
		r.reached = d.Plan.Repair.ID != "" && progress.Repaired() && (progress.CaughtUp(bson.Timestamp{}) || d.State == Finalized)
	case NoGoal:
	}
	return r.reached
}

// delayedGoal is the time up to which the target must come to have caught up.
func (r *run) delayedGoal(plan state.Plan) bson.Timestamp {
	if plan.Delay == 0 || !plan.Before.IsZero() && !r.goal.Before(plan.Before) || r.goal.IsZero() {
		return r.goal
	}
	return clock.Ago(r.goal, plan.Delay)
}

// judgeGoal is for a run that met no error.
func (r *run) judgeGoal(status *Status) error {
	goal := r.options.Goal
	switch {
	case goal == NoGoal:
		return nil
	case !r.reached:
		text := map[Goal]string{
			CaughtUp: "the target has not caught up", FinalizeDone: "finalize is not done",
			VerifyDone: "verify is not done", RepairDone: "repair is not done", PauseDone: "the target has not come to the time to pause",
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
	case goal == FinalizeDone && status.Finalization != nil && len(status.Finalization.UnsuccessfulIndexes) > 0 && !status.Finalization.Accepted:
		var names []string
		for _, index := range status.Finalization.UnsuccessfulIndexes {
			names = append(names, index.IndexName+" on "+index.Namespace)
		}
		slices.Sort(names)
		return refuse("finalize could not restore the index "+strings.Join(names, ", ")+
			"; remove the cause that `pcsm status` names, and run `pcsm finalize` again, or with --force to do without it", "")
	case goal == FinalizeDone && status.Finalization != nil && status.Finalization.Incomplete != "":
		return refuse("the target is finalized, but these were still being cloned or repaired, "+
			"and may lack documents or have older ones: "+status.Finalization.Incomplete, "")
	}
	return nil
}
