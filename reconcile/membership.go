package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"pcsm/lease"
)

// join makes this instance a member until the invocation finishes.
func (run *invocation) join() {
	if run.joined() {
		return
	}
	run.roleChange = make(chan struct{}, 1)
	run.heartbeats.Go(func() {
		// The first is not cut short: even the briefest run shows its host.
		run.heartbeat(context.Background(), run.clusters.Load().farewell())
		for {
			select {
			case <-run.stop.Done():
				return
			case <-run.roleChange:
			case <-time.After(lease.HeartbeatInterval):
			}
			run.heartbeat(run.stop, lease.HeartbeatInterval)
		}
	})
}

func (run *invocation) joined() bool { return run.roleChange != nil }

func (run *invocation) heartbeat(ctx context.Context, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := run.clusters.Load().election.Heartbeat(ctx, string(run.Role()), run.term.Load()); err != nil {
		run.log.Debug("heartbeat failed", "error", err)
	}
}

// become changes the role: to ACTIVE in a term, or to STANDBY for zero.
func (run *invocation) become(term int64) {
	run.term.Store(term)
	select {
	case run.roleChange <- struct{}{}:
	default:
	}
}

// finish reads the status, leaves the group, and says how the invocation went.
func (run *invocation) finish(err error) (Result, error) {
	run.cancel()
	c, result := run.clusters.Load(), run.result
	ctx, cancel := context.WithTimeout(context.Background(), c.farewell())
	defer cancel()
	run.heartbeats.Wait()
	result.EventsApplied, result.DocumentsCopied = run.applied.Load(), run.copied.Load()
	if c.targetFit.Load() {
		// This comes before leaving, so that the status shows this instance too.
		if status, statusErr := c.status(ctx); statusErr == nil {
			result.Status = &status
		} else if err == nil && run.reached && run.options.Goal != CaughtUp {
			result.Status, err = run.patientStatus()
		}
	}
	if err == nil {
		err = run.verdict(result.Status)
	}
	result.Duration = time.Since(run.started)
	if run.joined() {
		summary := fmt.Sprintf("%s for %s: %d events, %d documents cloned",
			result.Role, result.Duration.Round(time.Millisecond), result.EventsApplied, result.DocumentsCopied)
		if err != nil {
			summary += "; " + err.Error()
		}
		var recording sync.WaitGroup
		recording.Go(func() { c.election.Record(ctx, "invocation", result.Term, summary) })
		defer recording.Wait()
		if err := c.election.Leave(ctx); err != nil {
			run.log.Debug("could not leave the members", "error", err)
		}
	}
	return result, judge(err)
}

// patientStatus is for goals whose outcome is known only from the status.
func (run *invocation) patientStatus() (*Status, error) {
	status, err := run.Status(context.Background())
	if err != nil {
		return nil, err
	}
	return &status, nil
}

// verdict judges an invocation that met no error.
func (run *invocation) verdict(status *Status) error {
	goal := run.options.Goal
	switch {
	case goal == NoGoal:
		return nil
	case !run.reached:
		text := map[Goal]string{
			CaughtUp: "the target has not caught up", FinalizeDone: "finalize is not done",
			VerifyDone: "verify is not done", RepairDone: "repair is not done",
		}[goal]
		if status != nil && (status.State == Idle || status.State == Paused) {
			text += ": the replication is " + string(status.State)
		}
		return Verdict{Kind: ErrGoalNotReached, Cause: text}
	case goal == VerifyDone && status.Verification != nil && status.Verification.Total() > 0:
		advice := "`pcsm repair` removes them, and saves what it replaces"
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
