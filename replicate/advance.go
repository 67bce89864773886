package replicate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/continuity"
	"pcsm/replicate/pace"
	"pcsm/replicate/schema"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

const (
	// An idle stream is checkpointed this often, which is what keeps its lag at zero.
	heartbeat = 500 * time.Millisecond
	buildPoll = 25 * time.Millisecond
	// caughtUpSeconds is as far behind as an idle stream seems, by a clock of whole seconds.
	caughtUpSeconds = 2
	// idleShardSeconds allows for the shards' own no-ops. Further behind, a stream without events is held up, and not idle.
	idleShardSeconds = 30
)

var (
	awaitingStream = activity.Wait{What: "the source's change stream, which is slow to resume inside a large transaction, and on a locked or idle shard", NeedsTime: true}
	awaitingCommit = activity.Wait{What: "the target to commit a batch; if it is too large for a run, the next is smaller"}
)

// ErrLate means that the next transaction should wait for an invocation with more time, which can apply it whole.
var ErrLate = errors.New("a large transaction is left for the next invocation")

// advance applies one batch if one comes before stop ends, and in a backlog maybe more.
func (e *Engine) advance(ctx, stop context.Context) error {
	if e.barrier != nil {
		return e.passBarrier(ctx, stop, *e.barrier)
	}
	lanes := &e.State.Checkpoint.Lanes
	if err := e.findStop(ctx); err != nil {
		return err
	}
	if e.stream == nil {
		e.openStream(ctx, lanes.Position())
	}
	e.stream.WaitingFor(slices.MaxFunc([]bson.Timestamp{e.goal, e.fresh, e.quietAfter, e.State.Checkpoint.Unsettled}, bson.Timestamp.Compare))
	limit := e.limit()
	// No later run would read such a transaction whole either. Of one that is split already, a run keeps what it has read.
	asked := time.Now()
	limit.Split = func() bool {
		return time.Since(asked) > e.LongestRead || e.Late() && !lanes.Position().BetweenTransactions
	}
	e.Activity.Await(awaitingStream)
	batch, err := e.stream.Next(stop, limit)
	switch {
	case err != nil && errors.Is(err, stop.Err()):
		return nil
	case err != nil:
		return err
	}
	if e.stream.Interrupted() || e.unproven {
		if err := e.Prove(ctx, e.Progress()); err != nil {
			return err
		}
		e.unproven = false
	}
	// Only an amendment shows a schema event that a lane has passed, and its listing has the outcome.
	if batch.IsSchema() && batch.Events[0].Token <= lanes.Furthest().Token {
		batch.Events = nil
	}
	// A hold has no token of its own at which uneven lanes could meet.
	if batch.Held && !lanes.Aligned() {
		batch.End.Token = lanes.Furthest().Token
	}
	// What is held back is no backlog for the next run.
	if e.behind, e.held = batch.Behind, batch.Held; e.held {
		e.Pace.Slicing.Store(false)
	}
	switch {
	case batch.IsSchema():
		return e.passBarrier(ctx, stop, batch)
	case len(batch.Events) == 0 && batch.End == lanes.Position() && time.Since(e.committed) < heartbeat:
		return nil
	// A sweep is waiting, and the next reply is about to pass its time.
	case len(batch.Events) == 0 && !e.draining && !batch.End.Covers(e.fresh) && time.Since(e.freshSince) < heartbeat/5:
		return nil
	case oversized(batch) && e.State.Checkpoint.Consistent() && e.EventsApplied.Load() > 0 && e.Late():
		return ErrLate
	}
	return e.apply(ctx, stop, batch)
}

func (e *Engine) openStream(ctx context.Context, from stream.Position) {
	e.stream = stream.Open(ctx, e.Source, e.plan.Selection, e.queries(), from, e.Pace, e.Activity, e.Log)
	e.unproven = time.Since(e.Proven) > stream.ShortestRestore
}

func (e *Engine) closeStream() {
	if e.stream != nil {
		e.stream.Close()
		e.stream = nil
	}
}

// noteCommitted tells a batch that is progress from one that only shows that the stream is alive.
func (e *Engine) noteCommitted(batch stream.Batch, from stream.Position, applied int) {
	e.committed = time.Now()
	e.EventsApplied.Add(int64(applied))
	e.State.Checkpoint.Evidence.Applied(continuity.LastOf(batch))
	sweeping, inBacklog := e.Progress().Sweeping(), batch.Behind > caughtUpSeconds && batch.End != from
	if inBacklog || !sweeping {
		e.Activity.SweepMoves() // It is not the sweep's turn.
	}
	switch {
	case inBacklog || len(batch.Events) > 0:
		e.Activity.Worked()
	case !sweeping && batch.End.Covers(e.goal) && batch.Behind <= idleShardSeconds:
		e.Activity.OnTime()
	}
}

// judgeQuiet notes whether a sharded source has stopped writing. The events of one of its transactions
// have several cluster times, so only a stretch without events shows that none is half applied.
func (e *Engine) judgeQuiet(ctx context.Context, batch *stream.Batch) (err error) {
	switch {
	case e.Source.Info().CommitsAtOneTime():
		return nil
	case e.stop.whole && batch.End.Covers(e.stop.at):
		batch.Quiet = true
	case len(batch.Events) > 0:
		e.quietAfter = bson.Timestamp{}
	case e.State.Checkpoint.Quiet:
		batch.Quiet = true
	case e.quietAfter.IsZero() && batch.Held:
		e.quietAfter = bson.Timestamp{T: e.State.Checkpoint.Lanes.Position().Through.T + commitSeconds}
	case e.quietAfter.IsZero():
		e.quietAfter, err = e.Source.Now(ctx)
	default:
		batch.Quiet = batch.End.Covers(e.quietAfter)
	}
	e.State.Checkpoint.Quiet = batch.Quiet
	return err
}

// oversized says that the batch is the first part of a transaction that not even the largest batch could hold.
func oversized(batch stream.Batch) bool {
	return !batch.End.BetweenTransactions && change.Size(batch.Events) > pace.MostBytes/2
}

// passBarrier applies a schema event, or leaves it waiting for an index build.
func (e *Engine) passBarrier(ctx, stop context.Context, batch stream.Batch) error {
	event := &batch.Events[0]
	if e.barrier == nil {
		e.Activity.Await(activity.Wait{What: fmt.Sprintf("the target to take the %s of %s", event.Operation(), catalog.Visible(event.Namespace()))})
	}
	e.schema.HeldBack = e.delay() > 0 || e.pausesBefore()
	if err := e.noteHandover(ctx, event); err != nil {
		return err
	}
	edit, err := e.schema.Apply(lease.OnSlot(ctx, 0), event)
	if errors.Is(err, schema.ErrBuilding) {
		e.Activity.Await(activity.Wait{OnServer: true, What: fmt.Sprintf(
			"an index build on %s, which the source's next event (%s) cannot pass", catalog.Visible(event.Namespace()), event.Operation())})
		e.barrier = &batch
		return e.awaitBuild(ctx, stop)
	}
	if err != nil {
		return err
	}
	e.barrier = nil
	if loss, destroys := lossOf(event); destroys {
		e.Log.Info("applied "+loss.Kind, "namespace", loss.Namespace, "detail", loss.Detail, "at", clock.Text(loss.At))
		e.Record(ctx, string(event.Token), loss.String())
	}
	e.Log.Debug("schema change", "operation", event.Operation(), "namespace", event.Namespace().String())
	lanes := &e.State.Checkpoint.Lanes
	from := lanes.Position()
	lanes.Begin(from, 1, false)
	e.State.Checkpoint.Quiet, e.quietAfter = false, bson.Timestamp{}
	commit := lanes.Advance(0, batch)
	commit.Counts, commit.Catalog, commit.Tasks = state.Counts{EventsRead: 1, EventsApplied: 1}, edit, e.tasksAfter(edit)
	if err = e.State.Commit(ctx, 0, commit); err == nil {
		e.noteCommitted(batch, from, 1)
		e.refilter()
	}
	return err
}

// noteHandover precedes a rename that drops a copy, which another share is then to clone.
func (e *Engine) noteHandover(ctx context.Context, event *change.Event) error {
	milestones, selected := &e.State.Checkpoint.Milestones, e.plan.Selection
	if event.Operation() != "rename" || milestones.HandedOverAt == event.Time {
		return nil
	}
	to := event.RenamedTo()
	if selected.Has(to.DB, to.Name) || !selected.Whole().Has(to.DB, to.Name) {
		return nil
	}
	milestones.HandedOver, milestones.HandedOverAt = to.String(), event.Time
	return e.State.CommitControl(ctx, state.Commit{})
}

func (e *Engine) awaitBuild(ctx, stop context.Context) error {
	started := time.Now()
	if err := e.collectBuilds(ctx, buildPoll); err != nil {
		return err
	}
	clock.Sleep(stop, buildPoll/5-time.Since(started))
	if e.State.Held.Idle() < heartbeat {
		return nil
	}
	return e.State.Commit(ctx, lease.Control, state.Commit{}) // It shows that the holder does not hang.
}

// tasksAfter returns what follows from a schema event's edit.
func (e *Engine) tasksAfter(edit catalog.Edit) state.TaskEdit {
	tasks := state.TaskEdit{CancelCollections: slices.Concat(edit.Removed, edit.Restarted)}
	for _, collection := range edit.Restarted {
		if collection.Phase == catalog.Skipped {
			e.Log.Warn("not copied", "namespace", collection.String(), "reason", collection.SkipReason)
		} else if action := firstAction(collection); action != "" {
			tasks.Added = append(tasks.Added, state.NewTask(collection, action))
		}
	}
	return tasks
}
