package replicate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/clock"
	"pcsm/replicate/stream"
	"pcsm/replicate/sweep"
)

const (
	// An idle stream is checkpointed this often, which is what keeps its lag at zero.
	heartbeat = 500 * time.Millisecond
	buildPoll = 25 * time.Millisecond
)

// ErrLate means that the next transaction should wait for an invocation with more time, which can apply it whole.
var ErrLate = errors.New("a large transaction is left for the next invocation")

// advance applies one batch, if one comes before stop ends.
func (e *Engine) advance(ctx, stop context.Context) error {
	if e.barrier != nil {
		return e.passBarrier(ctx, stop, *e.barrier)
	}
	lanes := &e.checkpoint.Lanes
	if e.stream == nil {
		e.stream = stream.Open(ctx, e.Source, e.plan.Selection, lanes.Position(), nil)
		e.unproven = time.Since(e.Proven) > stream.ShortestRestore
	}
	e.stream.WaitingFor(slices.MaxFunc([]bson.Timestamp{e.goal, e.fresh, e.quietAfter, e.checkpoint.Unsettled}, bson.Timestamp.Compare))
	batch, err := e.stream.Next(stop, e.applier.Limit())
	switch {
	case err != nil && errors.Is(err, stop.Err()):
		return nil
	case err != nil:
		return err
	}
	if e.stream.Interrupted() || e.unproven {
		if err := e.Prove(ctx); err != nil {
			return err
		}
		e.unproven = false
	}
	e.checkpoint.Evidence.LastEvent = clock.Latest(e.checkpoint.Evidence.LastEvent, batch.LastEvent())
	switch {
	case batch.IsSchema():
		return e.passBarrier(ctx, stop, batch)
	case len(batch.Events) == 0 && batch.End == lanes.Position() && time.Since(e.saved) < heartbeat:
		return nil
	case e.oversized(batch) && e.checkpoint.Consistent() && e.EventsApplied.Load() > 0 && e.Late():
		return ErrLate
	}
	if err := e.judgeQuiet(ctx, &batch); err != nil {
		return err
	}
	applied, err := e.applier.Apply(ctx, batch)
	if err != nil {
		return e.awaitDeparture(ctx, batch, err)
	}
	e.EventsApplied.Add(int64(applied))
	e.saved, e.moved = time.Now(), true
	_ = e.Pace.Wait(stop, applied) // It fails only when it is time to stop.
	return nil
}

// judgeQuiet notes whether a sharded source has stopped writing. The events of one of its transactions
// have several cluster times, so only a stretch without events shows that none is half applied.
func (e *Engine) judgeQuiet(ctx context.Context, batch *stream.Batch) (err error) {
	switch {
	case !e.Source.Info().Sharded:
		return nil
	case len(batch.Events) > 0:
		e.quietAfter = bson.Timestamp{}
	case e.checkpoint.Quiet:
		batch.Quiet = true
	case e.quietAfter.IsZero():
		e.quietAfter, err = e.Source.Now(ctx)
	default:
		batch.Quiet = batch.End.Covers(e.quietAfter)
	}
	e.checkpoint.Quiet = batch.Quiet
	return err
}

// oversized says that the batch is the first part of a transaction that no batch can hold.
func (e *Engine) oversized(batch stream.Batch) bool {
	return !batch.End.BetweenTransactions && change.Size(batch.Events) > e.Pace.Bytes()/2
}

// passBarrier applies a schema event, or leaves it waiting for an index build.
func (e *Engine) passBarrier(ctx, stop context.Context, batch stream.Batch) error {
	event := &batch.Events[0]
	edit, err := e.catalog.Apply(lease.OnSlot(ctx, 0), event)
	if errors.Is(err, catalog.ErrBuilding) {
		if e.barrier == nil {
			e.Log.Debug("a schema change waits for an index build", "namespace", event.Namespace().String())
		}
		e.barrier = &batch
		return e.awaitBuild(ctx, stop)
	}
	if err != nil {
		return err
	}
	e.barrier = nil
	e.Log.Debug("schema change", "operation", event.Operation(), "namespace", event.Namespace().String())
	lanes := &e.checkpoint.Lanes
	lanes.Begin(lanes.Position(), 1, false)
	e.checkpoint.Quiet, e.quietAfter = false, bson.Timestamp{}
	err = e.Held.Commit(ctx, 0, lanes.Advance(0, batch, 1, 1), func(ctx context.Context) error { return e.save(ctx, edit) })
	if err == nil {
		e.EventsApplied.Add(1)
		e.saved, e.moved = time.Now(), true
	}
	return err
}

func (e *Engine) awaitBuild(ctx, stop context.Context) error {
	started := time.Now()
	if err := e.collectBuilds(ctx, buildPoll); err != nil {
		return err
	}
	clock.Sleep(stop, buildPoll/5-time.Since(started))
	if e.Held.Idle() < heartbeat {
		return nil
	}
	return e.Held.Commit(ctx, checkpoint.Control, lease.Update{}, nil) // Waiting is not being stuck.
}

// save stores a schema event's edit, with the tasks that follow from it.
func (e *Engine) save(ctx context.Context, edit catalog.Edit) error {
	if err := e.catalog.Save(ctx, edit); err != nil {
		return err
	}
	for _, collection := range append(edit.Removed, edit.Restarted...) {
		if err := e.tasks.Cancel(ctx, collection.Key); err != nil {
			return err
		}
	}
	for _, collection := range edit.Restarted {
		if collection.Skipped != "" {
			e.Log.Warn("not copied", "namespace", collection.String(), "reason", collection.Skipped)
		} else if !collection.Created {
			if err := e.tasks.Add(ctx, sweep.NewTask(collection, sweep.Clone)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *Engine) route(event *change.Event) (*apply.Destination, error) {
	collection := e.catalog.Of(event)
	if collection == nil {
		ns := event.Namespace()
		if !e.plan.Selection.Has(ns.DB, ns.Name) || !event.Time.After(e.checkpoint.Progress.ListedAt) {
			return nil, nil
		}
		return nil, fmt.Errorf("%s has events, but neither the first listing nor the stream has shown it; run `pcsm repair`", ns)
	}
	if !collection.Created || collection.Stale || collection.Unarranged {
		return nil, nil // Its sweep will find these changes in the source's documents.
	}
	to := &apply.Destination{Collection: collection}
	cloning := e.tasks.Has(collection.Key, sweep.Clone)
	unsettled := !event.Time.After(e.checkpoint.Unsettled)
	switch {
	case e.repairing(collection), unsettled && collection.Capped():
		to.Trust = apply.Doubtful
	case unsettled && e.Source.Info().Sharded:
		to.Trust = apply.Unsettled
	case cloning, e.mayBeMidMove(collection, event):
		to.Trust = apply.Partial
	}
	to.Resharded = !collection.HasHad(event.UUID)
	if !collection.SettlesAt.After(event.Time) && !to.Resharded {
		to.SourceKey = collection.ShardKey
	}
	to.Filling = cloning && collection.Capped()
	return to, nil
}

func (e *Engine) repairing(collection *catalog.Collection) bool {
	return e.Progress().repairAwaited() || e.tasks.Has(collection.Key, sweep.Repair)
}
