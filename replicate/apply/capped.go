package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/checkpoint"
)

// applyCapped writes outside any transaction. It first records how far it will go: a successor
// that finds the record redoes at least that much, idempotently. To redo less would put old
// documents behind newer ones.
func (a *Applier) applyCapped(ctx context.Context, capped work) error {
	if len(capped.order) == 0 {
		return nil
	}
	ctx = lease.OnSlot(ctx, checkpoint.Control)
	state := &a.Checkpoint.Capped
	if state.Drift != "" {
		return fmt.Errorf("%s: %w", state.Drift, catalog.ErrDrift)
	}
	redo := state.Attempt > state.Done
	for _, events := range capped.events {
		state.Attempt = max(state.Attempt, events[len(events)-1].Token)
	}
	save := func() error {
		return a.Held.Commit(ctx, checkpoint.Control, lease.Update{Set: bson.M{"capped": *state}}, nil)
	}
	if err := save(); err != nil {
		return err
	}
	for _, to := range capped.order {
		if redo {
			to.Trust = Doubtful
		}
		if err := a.writeCapped(ctx, to, capped.events[to]); errors.Is(err, catalog.ErrDrift) && !errors.Is(err, catalog.ErrTargetGone) {
			state.Drift = "write to " + to.String()
			return errors.Join(err, save())
		} else if err != nil {
			return err
		}
	}
	state.Done = state.Attempt
	return save()
}

// writeCapped must not make the twin evict what the source kept. The source's evictions all come as deletes.
func (a *Applier) writeCapped(ctx context.Context, to *Destination, events []*change.Event) error {
	if a.Repairing(to.Collection) {
		save := func(ctx context.Context) error { return a.displace(ctx, checkpoint.Control, to, events) }
		if err := Commit(ctx, a.Held, checkpoint.Control, lease.Update{}, save); err != nil {
			return err
		}
	}
	// Only an insert evicts. Growth that came after the last one must come after it here too.
	cut := len(events)
	for cut > 0 && events[cut-1].Kind != change.Insert {
		cut--
	}
	first, rest := change.Fold(events[:cut]), change.Fold(events[cut:])
	// Where sizes may not be the source's at the time of an insert, the cap is lifted meanwhile.
	unfolded := func(op change.Op) bool { return op.Document != nil && len(op.Diffs) > 0 }
	lift := !to.Filling && (to.Trust == Doubtful || slices.ContainsFunc(first, unfolded))
	if lift {
		if err := a.Catalog.OpenCap(ctx, to.Collection); err != nil {
			return fmt.Errorf("write to %s: %w", to.Namespace, catalog.AsDrift(err))
		}
	}
	for _, ops := range [][]change.Op{first, rest} {
		if len(ops) == 0 {
			continue
		}
		if err := a.Held.Check(ctx); err != nil {
			return err
		}
		if err := to.write(a.Held.Killable(ctx), &writer{target: a.Target}, slices.Values(ops)); err != nil {
			return err
		}
	}
	if lift {
		return a.Catalog.CloseCap(ctx, to.Collection)
	}
	return nil
}
