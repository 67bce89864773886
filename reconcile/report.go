package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
	"pcsm/replicate/state"
)

// Status reads the target. It is that of all shares together, unless the instance was given one.
func (in *Instance) Status(ctx context.Context) (status Status, err error) {
	err = in.command(ctx, func(ctx context.Context, c *clusters) (err error) {
		if status, err = c.status(ctx); err != nil || status.Share == nil || in.share.Count > 0 {
			return err
		}
		shares := []Status{status}
		for share := *status.Share; share.Index+1 < share.Count && err == nil; {
			share.Index++
			status, err = in.forShare(share).clusters.Load().status(ctx)
			status.Share = new(share)
			shares = append(shares, status)
		}
		status = joinStatuses(shares)
		return err
	})
	return status, err
}

// History returns the latest events, oldest first. A limit of zero is all that are kept.
func (in *Instance) History(ctx context.Context, limit int) ([]Event, error) {
	ofShares, err := fromShares(ctx, in, func(share *Instance) ([]Event, error) { return share.history(ctx, limit) })
	events := slices.Concat(ofShares...)
	if len(ofShares) > 1 {
		slices.SortStableFunc(events, func(a, b Event) int { return a.At.Compare(b.At) })
	}
	if limit > 0 {
		events = events[max(0, len(events)-limit):]
	}
	return events, err
}

func (in *Instance) history(ctx context.Context, limit int) (events []Event, err error) {
	err = in.command(ctx, func(ctx context.Context, c *clusters) error {
		stored, err := c.election.History(ctx, limit)
		for _, event := range stored {
			if in.share.Count > 0 {
				event.Detail = strings.TrimSuffix(in.share.String()+": "+event.Detail, ": ")
			}
			events = append(events, Event(event))
		}
		return err
	})
	return events, err
}

func (c *clusters) status(ctx context.Context) (Status, error) {
	status := Status{TargetName: c.target.Info().Name, Name: c.store.Name}
	var (
		d        state.Replication
		progress state.Progress
		summary  state.Summary
		health   state.Health
	)
	group, inGroup := errgroup.WithContext(ctx)
	group.Go(func() error { return c.describeGroup(inGroup, &status) })
	group.Go(func() (err error) { status.Now, err = c.store.Now(inGroup); return err })
	group.Go(func() (err error) { d, progress, summary, err = c.store.ReadAll(inGroup); return err })
	group.Go(func() (err error) { health, err = c.store.ReadHealth(inGroup); return err })
	if err := group.Wait(); err != nil {
		return Status{}, err
	}
	status.OK, status.State, status.Error, status.Info = d.State != Failed, d.State, d.Failure.Error, info(d, progress)
	status.publicError = d.Failure.PublicError
	if d.State != Idle {
		describeReplication(&status, d, progress, summary)
	}
	status.CollectionsLeft, status.LargestLeft, status.UnderWay = summary.Left.Count, summary.Left.Largest, summary.Left.UnderWay
	status.WriteBlock = cmp.Or(describeBlock("source", d.SourceBlock), describeBlock("target", d.TargetBlock))
	if d.State == Finalized || d.Cutover() != nil && !d.Cutover().OpenedAt.IsZero() {
		// It may have become the source of another cutover.
		blocked, err := c.target.BlocksWrites(ctx)
		if err != nil {
			return Status{}, err
		}
		status.CanWrite = blocked != cluster.Yes
	}
	if status.WaitingFor = waitingFor(d, progress, health.Waiting, summary); status.WaitingFor != nil && status.Info == replicating {
		status.Info = "Stalled"
	}
	return status, nil
}

func describeBlock(side string, block *state.WriteBlock) *WriteBlock {
	if block == nil {
		return nil
	}
	return &WriteBlock{Cluster: side, Name: block.ClusterName, Since: block.Since}
}

func (c *clusters) describeGroup(ctx context.Context, status *Status) error {
	var (
		holder  lease.State
		members []lease.Member
		hosts   []lease.Host
		group   errgroup.Group
	)
	group.Go(func() (err error) { holder, err = c.election.Read(ctx); return err })
	group.Go(func() (err error) { members, err = c.election.Members(ctx); return err })
	group.Go(func() (err error) { hosts, err = c.election.Hosts(ctx); return err })
	if err := group.Wait(); err != nil {
		return err
	}
	status.Lease = Lease{Term: holder.Term, ExpiresAt: holder.ExpiresAt, Transitions: holder.Transitions, Failovers: holder.Failovers}
	if holder.Live {
		status.Lease.Holder = holder.InstanceID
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

func describeReplication(status *Status, d state.Replication, progress state.Progress, summary state.Summary) {
	stored := progress.Checkpoint
	status.Differs = progress.Differs() || d.Failure.Drift
	status.Level = progress.Consistent() && (!d.SourceSharded || stored.Quiet) && !status.Differs
	status.EventsRead, status.EventsApplied = stored.Counts.EventsRead, stored.Counts.EventsApplied
	describeSelection(status, d)
	status.NotCopied, status.LastSuccess = replicate.NotCopied(d.Plan, summary.Notable, stored.Milestones.LeftOut), stored.LastSuccess
	status.Translations, status.GoOnWithout = translationsOf(summary.Notable), commandWithout(d)
	status.InitialSync = &InitialSync{
		Completed: stored.Milestones.SyncCompleted, CloneCompleted: stored.Milestones.CloneCompleted,
		EstimatedCloneSizeBytes: summary.Size, ClonedSizeBytes: stored.Counts.CopiedBytes, ClonedDocuments: stored.Counts.CopiedDocuments,
	}
	if progress.Begun() {
		status.LastReplicatedOpTime = new(opTime(stored.Lanes.Position().Through))
		if !stored.Milestones.Sealed {
			// Each part is measured on one clock, so the two clusters' need not agree.
			status.LagTimeSeconds = stored.Behind + max(0, int64(status.Now.Sub(stored.SavedAt).Seconds()))
		}
	}
	if !stored.OldestOplogEntry.IsZero() {
		status.OldestOplogEntry = clock.Date(stored.OldestOplogEntry)
	}
	if !stored.Milestones.Sealed {
		status.DelaySeconds, status.PeriodicVerify = int64(d.Plan.Delay.Seconds()), describePeriodicVerify(d, progress)
		status.DelayWarning = checkDelay(d.Plan.Delay, stored.LastSuccess.Sub(status.OldestOplogEntry))
	}
	if !d.Plan.Before.IsZero() {
		status.PauseBefore, status.PausedBefore = new(opTime(d.Plan.Before)), d.Plan.PausedBefore
	}
	status.Verification = describeSweep(d.Plan.Verify, stored.Milestones.Verify, stored.Verified, summary)
	if outcome, givenUp := d.Outcomes[state.ToVerify]; givenUp {
		status.Verification = &Sweep{Error: outcome.Failure.Error, publicError: outcome.Failure.PublicError}
	}
	status.Repair = describeSweep(d.Plan.Repair, stored.Milestones.Repair, stored.Repaired, summary)
	if saved := stored.Counts.SavedDocuments - d.Plan.Repair.SavedBefore; saved > 0 && status.Repair != nil {
		status.Repair.Saved, status.Repair.SavedIn = saved, displaced.Namespace
	}
	if d.Plan.CopyUsers {
		status.Users = new(Users(stored.Users))
	}
	if d.Finalize == nil {
		return
	}
	status.Finalization = &Finalization{
		Completed: !d.Finalize.CompletedAt.IsZero(), StartedAt: d.Finalize.StartedAt, CompletedAt: d.Finalize.CompletedAt,
		Incomplete: stored.Milestones.Incomplete, Accepted: d.Finalize.Accepted,
	}
	if cutover := d.Cutover(); cutover != nil {
		status.Finalization.Cutover = &Cutover{OpenedAt: cutover.OpenedAt, OutageSeconds: cutover.Outage.Seconds(), Exec: string(cutover.Exec)}
	}
	for _, collection := range summary.Notable {
		for _, fault := range collection.Unrestored {
			kind := failedIndex
			if fault.Inconsistent {
				kind = "inconsistent"
			}
			status.Finalization.UnsuccessfulIndexes = append(status.Finalization.UnsuccessfulIndexes, UnsuccessfulIndex{
				Namespace: collection.String(), IndexName: fault.Name, Type: kind, Keys: ExtendedJSON(fault.Keys), Reason: fault.Reason,
			})
		}
	}
}

func describeSelection(status *Status, d state.Replication) {
	selected := d.Plan.Selection
	status.SourceName, status.IncludeNamespaces, status.ExcludeNamespaces = d.SourceName, selected.Include, selected.Exclude
	for _, rename := range selected.Renames {
		status.Renames = append(status.Renames, rename.String())
	}
	for _, where := range selected.Where {
		status.Where = append(status.Where, where.String())
	}
	if share := shareOf(d); share.Count > 0 {
		status.Share = &share
	}
	status.sealedTogether = d.State == Finalized && !d.Finalize.WithoutSource && !d.Finalize.Force
}

func describeSweep(request state.Request, begun state.Sweep, tally state.Tally, summary state.Summary) *Sweep {
	if request.ID == "" {
		return nil
	}
	sweep := &Sweep{StartedAt: request.At, EstimatedBytes: summary.Size, Periodic: request.Spread > 0, Namespaces: request.Only.Include}
	if begun.Request != request.ID {
		return sweep
	}
	sweep.Completed, sweep.CompletedAt = begun.Done(request.ID), begun.CompletedAt
	sweep.count(tally)
	return sweep
}

func (s *Sweep) count(tally state.Tally) {
	s.Unmendable = tally.Found[state.Unmendable]
	s.Documents, s.Bytes = tally.Documents, tally.Bytes
	s.Missing, s.Different = tally.Found[state.Missing], tally.Found[state.Different]
	s.Extra, s.Catalog = tally.Found[state.Extra], tally.Found[state.Catalog]
	for _, d := range tally.Listed {
		s.Differences = append(s.Differences, Difference{Namespace: d.Namespace, Kind: d.Kind, ID: ExtendedJSON(d.ID), Field: d.Field, Detail: d.Detail})
	}
	for namespace, kinds := range tally.ByCollection {
		s.Collections = append(s.Collections, CollectionTotals{
			Namespace: namespace, Missing: kinds[state.Missing], Different: kinds[state.Different] + kinds[state.Unmendable], Extra: kinds[state.Extra],
		})
	}
}

func waitingFor(d state.Replication, progress state.Progress, stored state.Waiting, summary state.Summary) *WaitingFor {
	if d.State != Running && d.State != Finalizing && (d.State != Finalized || progress.Verified()) {
		return nil
	}
	if stored.Generation == d.Plan.Generation {
		return &WaitingFor{What: stored.What, Error: stored.Failure.Error, publicError: stored.Failure.PublicError, Since: stored.Since}
	}
	for _, collection := range summary.Notable {
		if collection.AbortedBuilds > 0 {
			return &WaitingFor{What: fmt.Sprintf("an index build on %s, which the target has aborted %s", collection, english.Plural(collection.AbortedBuilds, "time", ""))}
		}
	}
	return nil
}

const replicating = "Replicating Changes"

func info(d state.Replication, progress state.Progress) string {
	milestones := progress.Checkpoint.Milestones
	switch {
	case d.State == Finalizing && d.Cutover() != nil && !milestones.Sealed && !progress.Verified():
		return "Cutover: Verifying"
	case d.State == Finalizing && d.Cutover() != nil && !milestones.Sealed:
		return "Cutover: Catching Up"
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
	return replicating
}
