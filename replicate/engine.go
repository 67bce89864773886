package replicate

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate/activity"
	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
	"pcsm/replicate/pace"
	"pcsm/replicate/schema"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
	"pcsm/replicate/sweep"
)

// Job is what an Engine works with. It outlives the Engine.
type Job struct {
	Source, Target *cluster.Cluster
	State          *state.Writer
	Pace           *pace.Pace
	Activity       *activity.Monitor
	Log            *slog.Logger
	// EventsApplied and DocumentsCopied are added to as work commits.
	EventsApplied, DocumentsCopied *atomic.Int64
	// Late, if it is true, says that too little time is left for a very large transaction.
	Late func() bool
	// LongestRead is how long a transaction is read before it is applied in parts.
	LongestRead time.Duration
	// Running says that the plan's delay and its time to pause hold, and Spare that nobody waits for this run.
	Running, Spare bool
	// Record adds a schema change to the history, once for each id.
	Record func(ctx context.Context, id, detail string)
	// WithoutSource says that the source must not be asked.
	WithoutSource bool
	// Prove fails unless the source still has the checkpoint's history. It last passed at Proven.
	Prove  func(context.Context, state.Progress) error
	Proven time.Time
}

// Engine is a replication in progress, for one goroutine's use.
type Engine struct {
	Job
	plan    state.Plan
	owners  state.Owners
	claims  *state.Claims
	schema  *schema.Editor
	applier *apply.Applier
	sweeper *sweep.Sweeper

	stream *stream.Stream
	// barrier is a schema event that is waiting for an index build.
	barrier *stream.Batch
	// goal is the time that the caller is waiting for, and fresh the one that the next sweep is.
	goal, fresh bson.Timestamp
	freshSince  time.Time
	// quietAfter is a time taken after the last event of a sharded source.
	quietAfter bson.Timestamp
	// unproven says that the source may have been restored between its proof and the opening of the stream.
	unproven bool
	views    viewSearch
	// committed is when this Engine last committed a batch, or zero.
	committed time.Time
	// lastBatchTook is of the last with several lanes, or zero.
	lastBatchTook time.Duration
	draining      bool
	// behind is that of the latest batch, and held says that it could go no further.
	behind int64
	held   bool
	stop   stopPoint
	// marksMove says that the last batch was followed by a sweep of marks, which may have left some.
	marksMove bool
	// spreadBytes is the size over which a periodic verify is paced, once that is known.
	spreadBytes   int64
	usersCompared time.Time
}

// Open loads the replication, or begins it. The holder must have fenced, and then read stored. The Engine's background work ends with ctx.
func Open(ctx context.Context, job Job, stored state.Progress) (*Engine, error) {
	e := newEngine(job, stored.Plan)
	if !stored.Begun() {
		return e, e.openBy(ctx, e.begin)
	}
	if err := e.load(ctx); err != nil {
		return e, err
	}
	return e, e.openBy(ctx, e.resume)
}

func newEngine(job Job, plan state.Plan) *Engine {
	return &Engine{Job: job, plan: plan, claims: job.State.Claims(plan)}
}

func (e *Engine) openBy(ctx context.Context, open func(context.Context) error) error {
	if err := open(ctx); err != nil || !e.State.Checkpoint.Milestones.Adopting {
		return err
	}
	return e.finishAdopting(ctx)
}

func (e *Engine) resume(ctx context.Context) error {
	if err := e.reselect(ctx); err != nil || e.State.Checkpoint.Milestones.Sealed {
		return err
	}
	if e.Progress().RestartAwaited() {
		return e.beginRepair(ctx)
	}
	return e.schema.DropDeferredIndexes(ctx)
}

func (e *Engine) load(ctx context.Context) error {
	known := &catalog.Catalog{Source: e.Source, Target: e.Target, Selection: e.plan.Selection, Layout: e.plan.Layout, Others: e.claims.Others}
	group, loading := errgroup.WithContext(ctx)
	group.Go(func() error { return e.State.Load(loading, known) })
	group.Go(func() error { return e.claims.Load(loading) })
	group.Go(func() (err error) { e.owners, err = e.State.ReadOwners(loading, e.plan.Earlier); return err })
	if err := group.Wait(); err != nil {
		return err
	}
	for _, collection := range known.All() {
		known.Translate(collection) // An earlier release has stored the source's own form.
	}
	saved := displaced.In(e.Target, e.State)
	e.schema = schema.NewEditor(known, e.State.Held, e.Log)
	e.schema.Repairing, e.schema.Promoted, e.schema.Claim = e.repairing, e.owners.PromotedCopy, e.claims.Take
	e.schema.Save = func(ctx context.Context, listed catalog.Listed) error {
		return e.sweeper.Save(ctx, e.plan.Generation+e.plan.Repair.ID, listed)
	}
	e.applier = &apply.Applier{
		Source: e.Source, Target: e.Target, State: e.State, Schema: e.schema, Pace: e.Pace, Activity: e.Activity, Route: e.route,
		Displaced: saved, Repairing: e.repairing, TargetIsAhead: e.targetIsAhead(),
	}
	e.sweeper = &sweep.Sweeper{
		Catalog: known, State: e.State, Schema: e.schema, Pace: e.Pace, Activity: e.Activity, Log: e.Log, Displaced: saved, Copied: e.DocumentsCopied,
	}
	e.sweeper.Compared.Store(e.State.Checkpoint.Verified.Bytes)
	e.sweeper.Unsettled.Store(&e.State.Checkpoint.Unsettled)
	return nil
}

// targetIsAhead says that what is being repaired may hold writes that the source never had, or has lost.
func (e *Engine) targetIsAhead() bool {
	adopted := e.plan.Adopts() && (!e.Progress().Begun() || !e.State.Checkpoint.Milestones.CloneCompleted)
	return adopted || len(e.plan.Former) > 0 || e.plan.Repair.FollowsLoss && !e.Progress().Repaired()
}

// Progress is where the replication stands. Of its totals, only the target's copy is current.
func (e *Engine) Progress() state.Progress {
	return state.Progress{Plan: e.plan, Checkpoint: e.State.Checkpoint, Tasks: e.State.Tasks.Counts(), IndexesPending: len(e.schema.AwaitingIndexes())}
}

// WaitingFor says that the caller is waiting for the stream to pass goal.
func (e *Engine) WaitingFor(goal bson.Timestamp) { e.goal = clock.Latest(e.goal, goal) }

// Step does one batch of the stream, then one turn of sweeping if that is due.
// When stop ends, it starts nothing more. When ctx does, it abandons what is in flight.
func (e *Engine) Step(ctx, stop context.Context) error {
	return e.diagnose(ctx, e.step(ctx, stop))
}

func (e *Engine) step(ctx, stop context.Context) error {
	checkpoint := e.State.Checkpoint
	if checkpoint.Milestones.Sealed {
		return e.sweep(ctx, stop)
	}
	if e.delay() > 0 {
		return e.stepDelayed(ctx, stop)
	}
	if err := e.findLostViews(ctx, stop); err != nil {
		return err
	}
	wantsSweep := e.Progress().Sweeping() || !checkpoint.Milestones.SyncCompleted || e.spreadIsDue()
	if wantsSweep && e.fresh.IsZero() {
		now, err := e.Source.Now(ctx)
		if err != nil {
			return err
		}
		// Without a no-op of pcsm's own, a sharded source's stream can be sure only of what precedes the last entry.
		e.fresh, e.freshSince = now, time.Now()
		if !e.Source.WritesNotes() && !e.Source.Info().HasOneOplog() {
			e.fresh = clock.JustBefore(now)
		}
	}
	if err := e.follow(ctx, stop); err != nil {
		return err
	}
	if !wantsSweep || !checkpoint.Consistent() || !checkpoint.Lanes.Position().Covers(e.fresh) || e.barrier != nil {
		return nil
	}
	return e.sweep(ctx, stop)
}

// follow applies a batch, and does what it has left to do.
func (e *Engine) follow(ctx, stop context.Context) error {
	if err := e.advance(ctx, stop); err != nil {
		return err
	}
	if err := e.sweepMarks(ctx, stop); err != nil {
		return err
	}
	return e.tendBuilds(ctx)
}

// Drain goes on until the target is consistent and this Engine has committed a batch, or until stop ends.
func (e *Engine) Drain(ctx, stop context.Context) error {
	checkpoint := e.State.Checkpoint
	e.draining = true
	defer func() { e.draining = false }()
	canGoOn := func() bool { return !checkpoint.Milestones.Sealed && e.barrier == nil && stop.Err() == nil }
	for canGoOn() && (!checkpoint.Consistent() || e.committed.IsZero()) {
		if err := e.advance(ctx, stop); err != nil {
			return e.diagnose(ctx, err)
		}
	}
	// One more look shows whether a sharded source's writes have stopped.
	for canGoOn() && !e.Source.Info().CommitsAtOneTime() && !checkpoint.Quiet && !e.held {
		applied := e.EventsApplied.Load()
		if err := e.advance(ctx, stop); err != nil {
			return e.diagnose(ctx, err)
		}
		if e.EventsApplied.Load() != applied && checkpoint.Consistent() {
			break
		}
	}
	return e.diagnose(ctx, e.sweepMarks(ctx, stop))
}

// tendBuilds records how the index builds stand, and starts others.
func (e *Engine) tendBuilds(ctx context.Context) error {
	if err := e.collectBuilds(ctx, 0); err != nil {
		return err
	}
	// Until a batch has committed, the target may show a schema change that the catalog does not.
	if !e.committed.IsZero() && e.barrier == nil && !e.State.Checkpoint.Milestones.Sealed && !e.Progress().RepairAwaited() {
		e.schema.StartBuilds(ctx, e.State.Checkpoint.Lanes.Position().Through, e.State.Tasks.Writing)
	}
	return nil
}

func (e *Engine) collectBuilds(ctx context.Context, wait time.Duration) error {
	edit, failure := e.schema.CollectBuilds(wait)
	if len(edit.Changed) == 0 {
		return failure
	}
	return cmp.Or(e.State.Commit(ctx, lease.Control, state.Commit{Catalog: edit}), failure)
}

// HasCommitted says that this Engine has shown that the stream works, or needs none.
func (e *Engine) HasCommitted() bool {
	return !e.committed.IsZero() || e.State.Checkpoint.Milestones.Sealed
}

// Report renews the evidence of the source's history, and how far back its oplog reaches. If fine, it also records that all is well.
func (e *Engine) Report(ctx context.Context, fine bool) error {
	checkpoint := e.State.Checkpoint
	if !e.HasCommitted() {
		return nil
	}
	if !checkpoint.Milestones.Sealed {
		if err := e.claims.Release(ctx); err != nil {
			return err
		}
		group, asking := errgroup.WithContext(ctx)
		group.Go(func() error {
			oldest, err := e.Source.FirstOplogEntry(asking, bson.Timestamp{})
			checkpoint.OldestOplogEntry = oldest.Time
			return err
		})
		group.Go(func() error { return checkpoint.Evidence.Renew(asking, e.Source, checkpoint.Lanes.Position().Through) })
		if err := group.Wait(); err != nil {
			return fmt.Errorf("read the source's history: %w", err)
		}
	}
	return e.State.CommitControl(ctx, state.Commit{Succeeded: fine})
}
