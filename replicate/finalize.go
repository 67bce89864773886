package replicate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"pcsm/lease"
	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/continuity"
	"pcsm/replicate/state"
)

// longestWitness outlasts the ten seconds after which an idle shard writes a no-op of its own.
const longestWitness = 15 * time.Second

var awaitingUniqueness = activity.Wait{What: "the target to make its indexes unique again, which reads each of them", OnServer: true, NeedsTime: true}

// Seal ends the stream for good, and with it all that was yet to be cloned, repaired or verified:
// the target is about to take writes of its own. differs says that the caller knows it to be unlike the source.
func (e *Engine) Seal(ctx context.Context, differs bool) error {
	e.closeStream()
	const mostNamed = 100
	var incomplete []string
	var edit catalog.Edit
	for _, collection := range e.schema.All() {
		if len(collection.DroppedLater) > 0 && !e.State.Checkpoint.Lanes.Position().Covers(collection.SettlesAt) {
			collection.Indexes, collection.DroppedLater = slices.Concat(collection.Indexes, collection.DroppedLater), nil
			edit.Changed = append(edit.Changed, collection)
		}
		if e.State.Tasks.Writing(collection.Key) {
			incomplete = append(incomplete, collection.String())
		}
	}
	if e.Progress().AdditionAwaited() {
		incomplete = append(incomplete, "all that an amendment has just taken in")
	}
	slices.Sort(incomplete)
	milestones := &e.State.Checkpoint.Milestones
	milestones.Sealed, milestones.Incomplete = true, strings.Join(incomplete[:min(len(incomplete), mostNamed)], ", ")
	return e.commit(ctx, state.Commit{Differs: differs, Catalog: edit, Tasks: state.TaskEdit{CancelActions: []state.Action{state.Clone, state.Repair, state.Verify}}})
}

// Restore gives the sealed target its unique and TTL behaviour. It says whether it finished before stop ended.
// A new request tries again what an earlier one could not restore.
func (e *Engine) Restore(ctx, stop context.Context, request string, withSource bool) (bool, error) {
	if err := e.recordPromotion(ctx); err != nil {
		return false, err
	}
	e.Activity.Await(awaitingUniqueness)
	todo := slices.DeleteFunc(e.schema.All(), func(c *catalog.Collection) bool {
		return c.RestoredBy == request || !c.NeedsRestoring() && len(c.Unrestored) == 0
	})
	return e.restoreAll(ctx, stop, todo, request, func(ctx context.Context, collection *catalog.Collection) error {
		return e.schema.Restore(ctx, collection, withSource)
	})
}

func (e *Engine) restoreAll(ctx, stop context.Context, collections []*catalog.Collection, by string,
	restore func(context.Context, *catalog.Collection) error,
) (bool, error) {
	return e.forEach(ctx, stop, "restore", collections, func(ctx context.Context, collection *catalog.Collection) (state.Commit, error) {
		err := restore(ctx, collection)
		collection.RestoredBy = by
		return state.Commit{}, err
	})
}

// RefuseDuplicates makes the target enforce every unique index at once, for a cutover, or undoes that.
// It runs on slots, so that the fence of an undo kills what has been abandoned.
func (e *Engine) RefuseDuplicates(ctx context.Context, refuse bool) error {
	todo := slices.DeleteFunc(e.schema.All(), func(c *catalog.Collection) bool { return !c.Suspends() })
	_, err := onSlots(ctx, ctx, e.State.Fenced(), todo, func(ctx context.Context, slot int, collection *catalog.Collection) error {
		if err := e.schema.RefuseDuplicates(lease.OnSlot(ctx, slot), collection, refuse); err != nil {
			return fmt.Errorf("change the unique indexes of %s: %w", collection, err)
		}
		e.Activity.Alive()
		return nil
	})
	return cmp.Or(err, ctx.Err())
}

// recordPromotion stores where the way back begins. Without that, the way back compares everything.
func (e *Engine) recordPromotion(ctx context.Context) error {
	if !e.State.Checkpoint.Promotion.From.IsZero() {
		return nil
	}
	stored, err := e.State.ReadCheckpoint(ctx, e.plan)
	if err != nil || stored.Checkpoint.WrittenAt.IsZero() {
		return err
	}
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(longestWitness, cancel).Stop()
	var promotion state.Promotion
	if promotion.Unsettled, err = e.Target.Now(asking); err == nil {
		promotion.Evidence, promotion.From, err = continuity.Witness(asking, e.Target, stored.Checkpoint.WrittenAt)
	}
	if err != nil && asking.Err() == nil && cluster.Transient(err) {
		return err
	} else if err != nil {
		e.Log.Warn("the target's oplog cannot be read, so the way back would compare everything", "error", err)
		return ctx.Err()
	}
	e.State.Checkpoint.Promotion = promotion
	return e.commit(ctx, state.Commit{})
}
