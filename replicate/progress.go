package replicate

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/catalog"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/sweep"
)

// Progress is where a replication stands, as its holder knows it or as anyone can read it.
type Progress struct {
	Plan           Plan
	Checkpoint     *checkpoint.Checkpoint
	Tasks          sweep.Counts
	IndexesPending int
}

// ReadProgress reads the target. The checkpoint goes first: work that it has
// given rise to can then only be seen too early, never missed.
func ReadProgress(ctx context.Context, state *mongo.Database, plan Plan) (Progress, catalog.Summary, error) {
	p := Progress{Plan: plan}
	var summary catalog.Summary
	var err error
	if p.Checkpoint, err = checkpoint.Load(ctx, state); err != nil {
		return p, summary, err
	}
	if !p.Begun() {
		p.Checkpoint = &checkpoint.Checkpoint{}
		return p, summary, nil
	}
	if p.Tasks, err = sweep.CountTasks(ctx, state); err != nil {
		return p, summary, err
	}
	summary, err = catalog.Summarize(ctx, state)
	p.IndexesPending = summary.IndexesPending
	return p, summary, err
}

// Begun says that the checkpoint belongs to the plan.
func (p Progress) Begun() bool {
	return p.Plan.Generation != "" && p.Checkpoint.Progress.Generation == p.Plan.Generation
}

// Consistent says that the target has all documents, just as the source had them at one time.
func (p Progress) Consistent() bool {
	c := p.Checkpoint
	return p.Begun() && c.Consistent() && c.Lanes.Position().Covers(c.Unsettled) && p.Tasks.Writing() == 0 && p.Repaired() &&
		c.Progress.Incomplete == ""
}

// CaughtUp says that the target is level at goal or later, with all its indexes.
func (p Progress) CaughtUp(goal bson.Timestamp) bool {
	return p.Consistent() && p.Checkpoint.Progress.SyncCompleted && p.IndexesPending == 0 && p.Checkpoint.Lanes.Position().Covers(goal)
}

// Verified says that no verify is outstanding.
func (p Progress) Verified() bool { return p.Checkpoint.Progress.Verify.Done(p.Plan.Verify.ID) }

// Repaired says that no repair is outstanding.
func (p Progress) Repaired() bool {
	return p.Checkpoint.Progress.Sealed || p.Checkpoint.Progress.Repair.Done(p.Plan.Repair.ID)
}

func (p Progress) verifyAwaited() bool {
	return p.Plan.Verify.ID != "" && p.Checkpoint.Progress.Verify.Request != p.Plan.Verify.ID
}

func (p Progress) repairAwaited() bool {
	return !p.Repaired() && p.Checkpoint.Progress.Repair.Request != p.Plan.Repair.ID
}

func (p Progress) sweeping() bool {
	return p.Tasks.Writing()+p.Tasks[sweep.Verify] > 0 || !p.Verified() || !p.Repaired()
}

// Differs says that a difference has been found, and that no later verify or repair has accounted for it.
func (p Progress) Differs() bool {
	c := p.Checkpoint
	// A verify's tally is from before any repair that completed later.
	return !c.DifferedAt.IsZero() || len(c.Verified.Found) > 0 && c.Progress.Verify.CompletedAt.After(c.Progress.Repair.CompletedAt)
}

// RestartAwaited says that a repair is about to give the checkpoint up.
func (p Progress) RestartAwaited() bool { return p.Plan.Repair.Restart && p.repairAwaited() }
