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
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
	"pcsm/replicate/stream"
	"pcsm/replicate/sweep"
)

// The stream stands still this long at a time for a sweep: longer while nobody can be using the target.
const (
	cloneSlice = 10 * time.Second
	sweepSlice = time.Second
	retrySlice = 50 * time.Millisecond
)

// Plan is what the user has asked for. It is fixed for the life of an Engine.
type Plan struct {
	// Generation names the replication. A new one starts from nothing.
	Generation   string              `bson:"generation"`
	Selection    selection.Selection `bson:"selection"`
	Wishes       sharding.Wishes     `bson:"wishes"`
	DropExisting bool                `bson:"dropExisting"`
	Verify       Request             `bson:"verify"`
	Repair       Request             `bson:"repair"`
}

// Request asks for a verify or a repair. Without an ID, it asks for nothing.
type Request struct {
	ID string    `bson:"id"`
	At time.Time `bson:"at"`
	// Restart makes a repair give up the checkpoint, and take up the stream at the present.
	Restart bool `bson:"restart"`
	// DropExisting lets a repair drop collections that pcsm did not create.
	DropExisting bool `bson:"dropExisting"`
}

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
	saved      time.Time
	moved      bool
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
	case plan.Repair.Restart && !progress.Sealed && progress.Repair.Request != plan.Repair.ID:
		err = e.beginRepair(ctx)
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
		e.catalog, err = catalog.Load(ctx, e.Source, e.Target, e.plan.Selection, e.plan.Wishes, e.Held)
		return err
	})
	group.Go(func() (err error) {
		e.tasks, err = sweep.LoadTasks(ctx, e.Target.State())
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	e.applier = &apply.Applier{Target: e.Target, Catalog: e.catalog, Held: e.Held, Checkpoint: e.checkpoint, Pace: e.Pace, Route: e.route}
	e.sweeper = &sweep.Sweeper{Catalog: e.catalog, Tasks: e.tasks, Held: e.Held, Pace: e.Pace, Log: e.Log, Copied: e.DocumentsCopied}
	e.sweeper.Unsettled.Store(&e.checkpoint.Unsettled)
	return nil
}

// Progress is where the replication stands. Of its totals, only the target's copy is current.
func (e *Engine) Progress() Progress {
	return Progress{Plan: e.plan, Checkpoint: e.checkpoint, Tasks: e.tasks.Counts(), IndexesPending: e.catalog.IndexesPending()}
}

// Hurry says that the caller is waiting for the stream to pass goal.
func (e *Engine) Hurry(goal bson.Timestamp) { e.goal = cluster.Latest(e.goal, goal) }

// Step does one batch of the stream, then one slice of sweeping if that is due.
// When stop ends, it starts nothing more. When ctx does, it abandons what is in flight.
func (e *Engine) Step(ctx, stop context.Context) error {
	return e.diagnose(ctx, e.step(ctx, stop))
}

func (e *Engine) step(ctx, stop context.Context) error {
	if e.checkpoint.Progress.Sealed {
		return e.sweep(ctx, stop)
	}
	wantsSweep := e.Progress().sweeping() || !e.checkpoint.Progress.SyncCompleted
	if wantsSweep && e.fresh.IsZero() {
		now, err := e.Source.Now(ctx)
		if err != nil {
			return err
		}
		// Without a no-op of pcsm's own, the stream can be sure only of what precedes the last entry.
		if e.fresh = now; !e.Source.WritesNotes() {
			e.fresh = cluster.JustBefore(now)
		}
	}
	if err := e.advance(ctx, stop); err != nil {
		return err
	}
	if err := e.tendBuilds(ctx); err != nil {
		return err
	}
	if !wantsSweep || !e.checkpoint.Level() || !e.checkpoint.Lanes.Position().Covers(e.fresh) || e.barrier != nil {
		return nil
	}
	return e.sweep(ctx, stop)
}

// Drain goes on until the target is level, or until stop ends.
func (e *Engine) Drain(ctx, stop context.Context) error {
	for e.stream != nil && e.barrier == nil && !e.checkpoint.Level() && stop.Err() == nil {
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
		if e.EventsApplied.Load() != applied && e.checkpoint.Level() {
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
			cluster.Sleep(stop, retrySlice)
		}
	}
	if err := e.recordMilestones(ctx, idle); err != nil {
		return err
	}
	if progress.Sealed && idle {
		cluster.Sleep(stop, retrySlice)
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
	if was.Repair.Request != "" && !was.Sealed && was.Repair.CompletedAt.IsZero() && counts.Writing() == 0 {
		now.Repair.CompletedAt, stamps["progress.repair.completedAt"] = time.Now(), true
	}
	if was.Verify.Request != "" && was.Verify.CompletedAt.IsZero() && counts[sweep.Verify] == 0 {
		now.Verify.CompletedAt, stamps["progress.verify.completedAt"] = time.Now(), true
	}
	if now == was {
		return nil
	}
	if now.CloneCompleted && !was.CloneCompleted {
		e.Log.Info("all documents are cloned")
	}
	e.checkpoint.Progress = now
	return e.Held.Commit(ctx, checkpoint.Control, lease.Update{
		Set: bson.M{"progress.cloneCompleted": now.CloneCompleted, "progress.syncCompleted": now.SyncCompleted}, Now: stamps,
	}, nil)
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

// Report records that all is well, along with how far back the source's oplog reaches.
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
		update.Set = bson.M{"oldestOplogEntry": oldest}
	}
	return e.Held.Commit(ctx, checkpoint.Control, update, nil)
}
