// Package replicate is the work of a lease's holder: it applies the source's
// stream to the target, and between batches sweeps whatever is still to be
// cloned, verified or repaired.
//
// There is one way to recover, from a crash and from any error alike: drop the
// Engine, fence, and open another from what the target has committed.
package replicate

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
	"pcsm/replicate/stream"
	"pcsm/replicate/sweep"
)

// The stream stands still this long at a time for a sweep: longer while nobody can be using the target.
const (
	cloneSlice = 10 * time.Second
	sweepSlice = time.Second
	retrySlice = 50 * time.Millisecond
)

// Job is what an Engine works with. It outlives the Engine.
type Job struct {
	Source, Target *cluster.Cluster
	Held           *lease.Held
	Pace           *apply.Pace
	Log            *slog.Logger
	// EventsApplied and DocumentsCopied are added to as work commits.
	EventsApplied, DocumentsCopied *atomic.Int64
	// Late, if it is true, says that too little time is left to start on a very large transaction.
	Late func() bool
	// Prove fails unless the source still has the checkpoint's history. It last passed at Proven.
	Prove  func(context.Context) error
	Proven time.Time
}

// Engine is a replication in progress, for one goroutine's use.
type Engine struct {
	Job
	plan       Plan
	checkpoint *checkpoint.Checkpoint
	catalog    *catalog.Catalog
	tasks      *sweep.Tasks
	applier    *apply.Applier
	sweeper    *sweep.Sweeper

	stream *stream.Stream
	// barrier is a schema event that is waiting for an index build.
	barrier *stream.Batch
	// goal is the time that the caller is waiting for, and fresh the one that the next sweep is.
	goal, fresh bson.Timestamp
	// quietAfter is a time taken after the last event of a sharded source.
	quietAfter bson.Timestamp
	// unproven says that the source may have been restored between its proof and the opening of the stream.
	unproven    bool
	viewsListed time.Time
	saved       time.Time
	moved       bool
}

// Open loads the replication, or begins it. The holder must have fenced. The Engine's background work ends with ctx.
func Open(ctx context.Context, job Job, plan Plan) (*Engine, error) {
	e := &Engine{Job: job, plan: plan}
	if err := e.load(ctx); err != nil {
		return nil, err
	}
	var err error
	switch progress := e.checkpoint.Progress; {
	case progress.Generation != plan.Generation:
		err = e.begin(ctx)
	case e.Progress().RestartAwaited():
		err = e.beginRepair(ctx)
	case !progress.Sealed:
		err = e.letGoOfUnselected(ctx)
	}
	return e, err
}

func (e *Engine) load(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		e.checkpoint, err = checkpoint.Load(ctx, e.Target.State())
		return err
	})
	group.Go(func() (err error) {
		e.catalog, err = catalog.Load(ctx, e.Source, e.Target, e.plan.Selection, e.plan.Layout, e.Held)
		return err
	})
	group.Go(func() (err error) {
		e.tasks, err = sweep.LoadTasks(ctx, e.Target.State())
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	saved := displaced.In(e.Target)
	e.applier = &apply.Applier{
		Target: e.Target, Catalog: e.catalog, Held: e.Held, Checkpoint: e.checkpoint, Pace: e.Pace, Route: e.route,
		Displaced: saved, Repairing: e.repairing, TargetIsAhead: e.plan.Repair.FollowsLoss && !e.Progress().Repaired(),
	}
	e.sweeper = &sweep.Sweeper{Catalog: e.catalog, Tasks: e.tasks, Held: e.Held, Pace: e.Pace, Log: e.Log, Displaced: saved, Copied: e.DocumentsCopied}
	agreed := &consents{target: e.Target, generation: e.plan.Generation}
	e.catalog.Keep = func(ctx context.Context, listed catalog.Listed) error {
		if covered, err := agreed.cover(ctx, listed); err != nil || covered {
			return err
		}
		return e.sweeper.Keep(ctx, e.plan.Generation+e.plan.Repair.ID, listed)
	}
	e.sweeper.Unsettled.Store(&e.checkpoint.Unsettled)
	return nil
}

// Progress is where the replication stands. Of its totals, only the target's copy is current.
func (e *Engine) Progress() Progress {
	return Progress{Plan: e.plan, Checkpoint: e.checkpoint, Tasks: e.tasks.Counts(), IndexesPending: e.catalog.IndexesPending()}
}

// WaitingFor says that the caller is waiting for the stream to pass goal.
func (e *Engine) WaitingFor(goal bson.Timestamp) { e.goal = clock.Latest(e.goal, goal) }

// Step does one batch of the stream, then one slice of sweeping if that is due.
// When stop ends, it starts nothing more. When ctx does, it abandons what is in flight.
func (e *Engine) Step(ctx, stop context.Context) error {
	return e.diagnose(ctx, e.step(ctx, stop))
}

func (e *Engine) step(ctx, stop context.Context) error {
	if e.checkpoint.Progress.Sealed {
		return e.sweep(ctx, stop)
	}
	if err := e.findLostViews(ctx); err != nil {
		return err
	}
	wantsSweep := e.Progress().sweeping() || !e.checkpoint.Progress.SyncCompleted
	if wantsSweep && e.fresh.IsZero() {
		now, err := e.Source.Now(ctx)
		if err != nil {
			return err
		}
		// Without a no-op of pcsm's own, the stream can be sure only of what precedes the last entry.
		if e.fresh = now; !e.Source.WritesNotes() {
			e.fresh = clock.JustBefore(now)
		}
	}
	if err := e.advance(ctx, stop); err != nil {
		return err
	}
	if err := e.tendBuilds(ctx); err != nil {
		return err
	}
	if !wantsSweep || !e.checkpoint.Consistent() || !e.checkpoint.Lanes.Position().Covers(e.fresh) || e.barrier != nil {
		return nil
	}
	return e.sweep(ctx, stop)
}

// Drain goes on until the target is level, or until stop ends.
func (e *Engine) Drain(ctx, stop context.Context) error {
	for e.stream != nil && e.barrier == nil && !e.checkpoint.Consistent() && stop.Err() == nil {
		if err := e.advance(ctx, stop); err != nil {
			return e.diagnose(ctx, err)
		}
	}
	// One more look shows whether a sharded source's writes have stopped.
	for e.stream != nil && e.barrier == nil && e.Source.Info().Sharded && !e.checkpoint.Quiet && stop.Err() == nil {
		applied := e.EventsApplied.Load()
		if err := e.advance(ctx, stop); err != nil {
			return e.diagnose(ctx, err)
		}
		if e.EventsApplied.Load() != applied && e.checkpoint.Consistent() {
			break
		}
	}
	return nil
}

func (e *Engine) sweep(ctx, stop context.Context) error {
	if err := e.beginSweeps(ctx); err != nil {
		return err
	}
	progress := &e.checkpoint.Progress
	slice, idle := sweepSlice, !e.Progress().sweeping()
	if !progress.CloneCompleted {
		slice = cloneSlice
	}
	if !idle {
		pause, cancel := context.WithCancel(stop)
		defer time.AfterFunc(slice, cancel).Stop()
		defer cancel()
		e.sweeper.Final = progress.Sealed
		worked, err := e.sweeper.Run(ctx, pause, e.checkpoint.Lanes.Position().Through)
		if err != nil {
			return err
		}
		e.checkpoint.Unsettled, e.fresh = *e.sweeper.Unsettled.Load(), bson.Timestamp{}
		if !worked {
			clock.Sleep(stop, retrySlice)
		}
	}
	if err := e.recordMilestones(ctx, idle); err != nil {
		return err
	}
	if progress.Sealed && idle {
		clock.Sleep(stop, retrySlice)
		return nil
	}
	return e.tendBuilds(ctx)
}

// recordMilestones notes what has just become true. caughtUp says that the stream has passed the last sweep.
func (e *Engine) recordMilestones(ctx context.Context, caughtUp bool) error {
	was, counts := e.checkpoint.Progress, e.tasks.Counts()
	now := was
	now.CloneCompleted = was.CloneCompleted || counts.Writing() == 0
	now.SyncCompleted = was.SyncCompleted || caughtUp && was.CloneCompleted && e.catalog.IndexesPending() == 0
	stamps := bson.M{}
	var asked time.Time
	if was.Repair.Request != "" && !was.Sealed && was.Repair.CompletedAt.IsZero() && counts.Writing() == 0 {
		now.Repair.CompletedAt, stamps["progress.repair.completedAt"] = time.Now(), true
		asked = e.plan.Repair.At
	}
	if was.Verify.Request != "" && was.Verify.CompletedAt.IsZero() && counts[sweep.Verify] == 0 {
		now.Verify.CompletedAt, stamps["progress.verify.completedAt"] = time.Now(), true
		if was.Verify.Request == e.plan.Verify.ID {
			asked = e.plan.Verify.At
		}
	}
	if now == was {
		return nil
	}
	if now.CloneCompleted && !was.CloneCompleted {
		e.Log.Info("all documents are cloned")
	}
	e.checkpoint.Progress = now
	var forget func(context.Context) error
	if !asked.IsZero() {
		forget = func(ctx context.Context) error { return checkpoint.ForgetDifferences(ctx, e.Target.State(), asked) }
	}
	return e.Held.Commit(ctx, checkpoint.Control, lease.Update{
		Set: bson.M{"progress.cloneCompleted": now.CloneCompleted, "progress.syncCompleted": now.SyncCompleted}, Now: stamps,
	}, forget)
}

// tendBuilds records the index builds that have finished, and starts others.
func (e *Engine) tendBuilds(ctx context.Context) error {
	if err := e.collectBuilds(ctx, 0); err != nil {
		return err
	}
	// Until a batch has committed, the target may show a schema change that the catalog does not.
	if e.moved && e.barrier == nil && !e.checkpoint.Progress.Sealed && !e.Progress().repairAwaited() {
		e.catalog.StartBuilds(ctx, e.checkpoint.Lanes.Position().Through, e.tasks.Writing)
	}
	return nil
}

func (e *Engine) collectBuilds(ctx context.Context, patience time.Duration) error {
	edit, err := e.catalog.CollectBuilds(patience)
	if err != nil || len(edit.Changed) == 0 {
		return err
	}
	return e.Held.Commit(ctx, checkpoint.Control, lease.Update{}, func(ctx context.Context) error { return e.catalog.Save(ctx, edit) })
}

// Report records that all is well, along with how far back the source's oplog reaches, and the evidence of its history.
func (e *Engine) Report(ctx context.Context) error {
	if !e.moved && e.barrier == nil && !e.checkpoint.Progress.Sealed {
		return nil // Nothing has shown that all is well.
	}
	update := lease.Update{Now: bson.M{"lastSuccess": true}}
	if !e.checkpoint.Progress.Sealed {
		oldest, err := e.Source.FirstOplogEntry(ctx, bson.Timestamp{})
		if err != nil {
			return fmt.Errorf("read the oplog's first entry: %w", err)
		}
		update.Set = bson.M{"oldestOplogEntry": oldest.Time}
		changed, err := e.checkpoint.Evidence.Renew(ctx, e.Source, e.checkpoint.Lanes.Position().Through)
		if err != nil {
			return fmt.Errorf("find the source's last events: %w", err)
		}
		if changed {
			update.Set["evidence"] = e.checkpoint.Evidence
		}
	}
	return e.Held.Commit(ctx, checkpoint.Control, update, nil)
}
