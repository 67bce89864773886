package state

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"pcsm/replicate/clock"
	"pcsm/replicate/selection"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Progress is where a replication stands, as its holder knows it or as anyone can read it.
type Progress struct {
	Plan           Plan
	Checkpoint     *Checkpoint
	Tasks          TaskCounts
	IndexesPending int
	// Untouched says that no holder has ever fenced the target.
	Untouched bool
}

// ReadCheckpoint returns a Progress without Tasks and IndexesPending. Its checkpoint is empty until the plan has begun.
func (s Store) ReadCheckpoint(ctx context.Context, plan Plan) (Progress, error) {
	stored, err := s.loadCheckpoint(ctx)
	return progressOf(plan, stored), err
}

func progressOf(plan Plan, stored *Checkpoint) Progress {
	p := Progress{Plan: plan, Checkpoint: stored, Untouched: stored != nil && stored.slots == 0}
	if stored != nil && !p.Begun() {
		p.Checkpoint = &Checkpoint{}
	}
	return p
}

// ReadBoth is Read and ReadCheckpoint in one round trip. Beside a holder, the checkpoint may be a moment older than the desired state.
func (s Store) ReadBoth(ctx context.Context) (Replication, Progress, error) {
	var (
		stored  *Checkpoint
		loadErr error
		loading sync.WaitGroup
	)
	loading.Go(func() { stored, loadErr = s.loadCheckpoint(ctx) })
	r, err := s.Read(ctx)
	loading.Wait()
	return r, progressOf(r.Plan, stored), cmp.Or(err, loadErr)
}

// Begun says that the checkpoint belongs to the plan.
func (p Progress) Begun() bool {
	return p.Plan.Generation != "" && p.Checkpoint.Milestones.Generation == p.Plan.Generation
}

// Consistent says that the target has all documents, just as the source had them at one time.
func (p Progress) Consistent() bool {
	c := p.Checkpoint
	return p.Begun() && c.Consistent() && c.Lanes.Position().Covers(c.Unsettled) && p.Tasks.Writing() == 0 && p.Repaired() &&
		c.Milestones.Incomplete == "" && !c.Milestones.Adopting && !p.AmendmentAwaited()
}

// CaughtUp says that the target is consistent at goal or later, with all its indexes.
func (p Progress) CaughtUp(goal bson.Timestamp) bool {
	return p.Consistent() && p.Checkpoint.Milestones.SyncCompleted && p.IndexesPending == 0 && p.Checkpoint.Lanes.Position().Covers(goal)
}

// Verified says that no verify is outstanding that anybody waits for.
func (p Progress) Verified() bool {
	return p.Plan.Verify.Spread > 0 || p.Checkpoint.Milestones.Verify.Done(p.Plan.Verify.ID)
}

// Spreading says that a verify is under way in the spare time of runs.
func (p Progress) Spreading() bool {
	return p.Plan.Verify.Spread > 0 && !p.Checkpoint.Milestones.Verify.Done(p.Plan.Verify.ID)
}

// Now is the source's time, as the checkpoint shows it.
func (p Progress) Now() time.Time {
	return clock.Date(p.Checkpoint.Lanes.Position().Through).Add(p.Plan.Delay)
}

// VerifyDue says that a periodic verify should begin. The first leaves a new copy a hundredth of the period.
func (p Progress) VerifyDue() bool {
	period, milestones := p.Plan.VerifyPeriod(), p.Checkpoint.Milestones
	due := p.Plan.VerifyAskedAt.Add(period)
	if p.Plan.VerifyAskedAt.IsZero() {
		due = clock.Date(milestones.ListedAt).Add(period / 100)
	}
	// Whoever asked for the last one must have time to read its result.
	if read := milestones.Verify.CompletedAt.Add(time.Minute); p.Plan.Verify.ID != "" && p.Plan.Verify.Spread == 0 && read.After(due) {
		due = read
	}
	return period > 0 && p.Plan.Comparable() && milestones.SyncCompleted && !p.Sweeping() && !p.Spreading() && p.Now().After(due)
}

// Repaired says that no repair is outstanding.
func (p Progress) Repaired() bool {
	return p.Checkpoint.Milestones.Sealed || p.Checkpoint.Milestones.Repair.Done(p.Plan.Repair.ID)
}

// VerifyAwaited says that a verify has been asked for, and not begun.
func (p Progress) VerifyAwaited() bool {
	return p.Plan.Verify.ID != "" && p.Checkpoint.Milestones.Verify.Request != p.Plan.Verify.ID
}

// RepairAwaited says that a repair has been asked for, and not begun.
func (p Progress) RepairAwaited() bool {
	return !p.Repaired() && p.Checkpoint.Milestones.Repair.Request != p.Plan.Repair.ID
}

// Sweeping says that something is yet to be cloned, verified or repaired.
func (p Progress) Sweeping() bool {
	return p.Tasks.Writing() > 0 || p.Tasks[Verify] > 0 && p.Plan.Verify.Spread == 0 || !p.Verified() || !p.Repaired()
}

// Differs says that a difference has been found, and that no later verify or repair has accounted for it.
func (p Progress) Differs() bool { return !p.Checkpoint.DifferedAt.IsZero() }

// Inexact says that the copy was sealed incomplete, or is known to differ.
func (p Progress) Inexact() bool {
	return p.Checkpoint.Milestones.Incomplete != "" || p.Differs() || p.AdditionAwaited()
}

// AmendmentAwaited says that the selection has changed, and that the catalog is yet to follow.
func (p Progress) AmendmentAwaited() bool {
	return p.Checkpoint.Milestones.Amendments < len(p.Plan.Former)
}

// AdditionAwaited says that such an amendment may bring collections in.
func (p Progress) AdditionAwaited() bool {
	return p.AmendmentAwaited() && slices.ContainsFunc(p.Plan.Former[p.Checkpoint.Milestones.Amendments:], func(former selection.Selection) bool {
		return !p.Plan.Selection.Narrows(former)
	})
}

// RestartAwaited says that a repair is about to give the checkpoint up.
func (p Progress) RestartAwaited() bool { return p.Plan.Repair.Restart && p.RepairAwaited() }
