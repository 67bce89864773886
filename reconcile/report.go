package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/catalog"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/displaced"
)

// Status reads the target.
func (in *Instance) Status(ctx context.Context) (status Status, err error) {
	err = in.command(ctx, func(ctx context.Context, c *clusters) (err error) {
		status, err = c.status(ctx)
		return err
	})
	return status, err
}

// History returns the latest events, oldest first. A limit of zero is all that are kept.
func (in *Instance) History(ctx context.Context, limit int) ([]Event, error) {
	var events []Event
	err := in.command(ctx, func(ctx context.Context, c *clusters) error {
		stored, err := c.election.History(ctx, limit)
		for _, event := range stored {
			events = append(events, Event(event))
		}
		return err
	})
	return events, err
}

func (c *clusters) status(ctx context.Context) (Status, error) {
	status := Status{TargetName: c.target.Info().Name}
	var (
		d        desired
		progress replicate.Progress
		summary  catalog.Summary
	)
	group, inGroup := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if err = c.describeGroup(inGroup, &status); err == nil {
			status.Now, err = c.targetTime(inGroup)
		}
		return err
	})
	group.Go(func() (err error) {
		if d, err = c.readDesired(inGroup); err == nil {
			progress, summary, err = replicate.ReadProgress(inGroup, c.target.State(), d.Plan)
		}
		return err
	})
	err := group.Wait()
	if errors.Is(err, checkpoint.ErrForeign) {
		err = errForeignState
	}
	if err != nil {
		return Status{}, err
	}
	status.OK, status.State, status.Error, status.Info = d.State != Failed, d.State, d.Error, info(d, progress)
	status.publicError = d.PublicError
	if d.State != Idle {
		describeReplication(&status, d, progress, summary)
	}
	return status, nil
}

func (c *clusters) describeGroup(ctx context.Context, status *Status) error {
	var (
		state   lease.State
		members []lease.Member
		hosts   []lease.Host
		group   errgroup.Group
	)
	group.Go(func() (err error) { state, err = c.election.Read(ctx); return err })
	group.Go(func() (err error) { members, err = c.election.Members(ctx); return err })
	group.Go(func() (err error) { hosts, err = c.election.Hosts(ctx); return err })
	if err := group.Wait(); err != nil {
		return err
	}
	status.Lease = Lease{Term: state.Term, ExpiresAt: state.ExpiresAt, Transitions: state.Transitions, Failovers: state.Failovers}
	if state.Live {
		status.Lease.Holder = state.InstanceID
	}
	for _, m := range members {
		// The lease decides, since a member that was killed cannot correct its own record.
		member := Member{InstanceID: m.InstanceID, Host: m.Host, Port: m.Port, Role: Standby, LastHeartbeat: m.LastHeartbeat}
		if m.InstanceID == status.Lease.Holder {
			member.Role = Active
		}
		status.Members = append(status.Members, member)
	}
	for _, host := range hosts {
		status.Hosts = append(status.Hosts, Host(host))
	}
	return nil
}

func describeReplication(status *Status, d desired, progress replicate.Progress, summary catalog.Summary) {
	stored := progress.Checkpoint
	status.Level = progress.Consistent() && (!d.SourceSharded || stored.Quiet)
	status.EventsRead, status.EventsApplied = stored.Counts.EventsRead, stored.Counts.EventsApplied
	status.IncludeNamespaces, status.ExcludeNamespaces = d.Plan.Selection.Include, d.Plan.Selection.Exclude
	status.NotCopied, status.LastSuccess = replicate.NotCopied(summary.Notable, stored.Progress.LeftOut), stored.LastSuccess
	status.InitialSync = &InitialSync{
		Completed: stored.Progress.SyncCompleted, CloneCompleted: stored.Progress.CloneCompleted,
		EstimatedCloneSizeBytes: summary.Size, ClonedSizeBytes: stored.Counts.CopiedBytes, ClonedDocuments: stored.Counts.CopiedDocuments,
	}
	if progress.Begun() {
		through := stored.Lanes.Position().Through
		status.LastReplicatedOpTime = &OpTime{TS: fmt.Sprintf("%d.%d", through.T, through.I), ISODate: time.Unix(int64(through.T), 0).UTC()}
		if !stored.Progress.Sealed {
			// Each part is measured on one clock, so the two clusters' need not agree.
			status.LagTimeSeconds = stored.Behind + max(0, int64(status.Now.Sub(stored.SavedAt).Seconds()))
		}
	}
	if !stored.OldestOplogEntry.IsZero() {
		status.OldestOplogEntry = time.Unix(int64(stored.OldestOplogEntry.T), 0).UTC()
	}
	status.Verification = describeSweep(d.Plan.Verify, stored.Progress.Verify, stored.Verified, summary)
	status.Repair = describeSweep(d.Plan.Repair, stored.Progress.Repair, stored.Repaired, summary)
	if saved := stored.Counts.SavedDocuments - d.Plan.Repair.SavedBefore; saved > 0 && status.Repair != nil {
		status.Repair.Saved, status.Repair.SavedIn = saved, displaced.Namespace
	}
	if d.Finalize == nil {
		return
	}
	status.Finalization = &Finalization{
		Completed: !d.Finalize.CompletedAt.IsZero(), StartedAt: d.Finalize.StartedAt, CompletedAt: d.Finalize.CompletedAt,
		Incomplete: stored.Progress.Incomplete,
	}
	for _, collection := range summary.Notable {
		for _, fault := range collection.Unrestored {
			kind := failedIndex
			if fault.Inconsistent {
				kind = "inconsistent"
			}
			status.Finalization.UnsuccessfulIndexes = append(status.Finalization.UnsuccessfulIndexes, UnsuccessfulIndex{
				Namespace: collection.Visible().String(), IndexName: fault.Name, Type: kind, Keys: ExtendedJSON(fault.Keys), Reason: fault.Reason,
			})
		}
	}
}

func describeSweep(request replicate.Request, begun checkpoint.Sweep, tally checkpoint.Tally, summary catalog.Summary) *Sweep {
	if request.ID == "" {
		return nil
	}
	sweep := &Sweep{StartedAt: request.At, EstimatedBytes: summary.Size}
	if begun.Request != request.ID {
		return sweep
	}
	sweep.Completed, sweep.CompletedAt = begun.Done(request.ID), begun.CompletedAt
	sweep.count(tally)
	return sweep
}

func (s *Sweep) count(tally checkpoint.Tally) {
	s.Unmendable = tally.Found[checkpoint.Unmendable]
	s.Documents, s.Bytes = tally.Documents, tally.Bytes
	s.Missing, s.Different = tally.Found[checkpoint.Missing], tally.Found[checkpoint.Different]
	s.Extra, s.Catalog = tally.Found[checkpoint.Extra], tally.Found[checkpoint.Catalog]
	for _, d := range tally.Listed {
		s.Differences = append(s.Differences, Difference{Namespace: d.Namespace, Kind: d.Kind, ID: ExtendedJSON(d.ID), Detail: d.Detail})
	}
}

func info(d desired, progress replicate.Progress) string {
	milestones := progress.Checkpoint.Progress
	switch {
	case d.State != Running:
		return map[State]string{Idle: "Idle", Paused: "Paused", Finalizing: "Finalizing", Finalized: "Finalized", Failed: "Failed"}[d.State]
	case !progress.Repaired():
		return "Repairing"
	case !milestones.CloneCompleted:
		return "Initial Sync: Cloning Data"
	case !milestones.SyncCompleted && progress.IndexesPending > 0:
		return "Initial Sync: Building Indexes"
	case !milestones.SyncCompleted:
		return "Initial Sync: Replicating Changes"
	case !progress.Verified():
		return "Verifying"
	}
	return "Replicating Changes"
}
