package reconcile

import (
	"context"
	"errors"
	"fmt"

	"pcsm/replicate"
	"pcsm/replicate/cluster"
	"pcsm/replicate/continuity"
	"pcsm/replicate/state"
)

// checkPromotion is for a finalize without the source.
func (c *clusters) checkPromotion(ctx context.Context, d state.Replication, force bool) error {
	reached := c.reachSource(ctx, longLook)
	switch {
	case reached == nil:
		if err := c.checkReachedNotSwapped(ctx, d); errors.Is(err, ErrNeedsPerson) {
			return err
		}
	case cluster.Denied(reached) && !force:
		return refuse("cannot finalize without the source: it answers, but does not show how far it is ahead: "+reached.Error(),
			"correct --source, and run `pcsm finalize`; "+orForce)
	}
	if force {
		return ctx.Err()
	}
	progress, err := c.store.ReadProgress(ctx, d.Plan)
	if err != nil {
		return err
	}
	if reached == nil && c.source.Info().ID == d.SourceID && (!d.Plan.PausedBefore || !progress.Consistent()) {
		if err := c.checkSourceNotAhead(ctx, d, progress); err != nil {
			return err
		}
	}
	if d.SourceIsCopy {
		return errSourceIsCopy
	}
	if d.Failure.Drift || progress.Differs() && progress.Repaired() {
		return refuse("cannot finalize: differences from the source have been found, and not repaired", "if the source is gone, "+orForce)
	}
	if err := c.checkHandedOver(ctx, d, progress.Checkpoint.Milestones); err != nil {
		return err
	}
	missing, err := replicate.MissingOnTarget(ctx, c.store, d.Plan)
	if err == nil && len(missing) > 0 {
		return refuse("cannot finalize: the target no longer has "+some(missing), "if the source is gone, "+orForce)
	}
	return err
}

// checkHandedOver refuses while a collection that has been renamed out of this share may be in no other.
func (c *clusters) checkHandedOver(ctx context.Context, d state.Replication, own state.Milestones) error {
	for index := 0; index < shareOf(d).Count && own.HandedOver != ""; index++ {
		other, err := c.store.OfShare(index).ReadCheckpoint(ctx, d.Plan)
		if err != nil {
			return err
		}
		if !other.Checkpoint.Lanes.Position().Covers(own.HandedOverAt) {
			return refuse(fmt.Sprintf("cannot finalize: the target may lack %s, as share %d has not come to its rename", own.HandedOver, index),
				"if the source is gone, "+orForce)
		}
	}
	return nil
}

// checkSourceNotAhead lets a source pass that has lost history, since nothing can be caught up from that.
func (c *clusters) checkSourceNotAhead(ctx context.Context, d state.Replication, progress state.Progress) error {
	asking, cancel := context.WithTimeout(ctx, commandTimeout/2)
	defer cancel()
	at, written := progress.Checkpoint.Lanes.Position(), ""
	err := progress.Checkpoint.Evidence.Prove(asking, c.source, at)
	if err == nil {
		written, err = c.watch(d.Plan.Selection).FirstWrite(asking, at.Through)
	}
	if errors.Is(err, continuity.ErrLost) {
		return nil
	}
	catchUp := "run `pcsm finalize`, which catches up first"
	if d.State == Failed {
		catchUp = "run `pcsm repair`, and then `pcsm finalize`"
	}
	if err == nil && written == "" {
		if progress.Tasks.Writing() == 0 && progress.Repaired() && !progress.AdditionAwaited() {
			return nil
		}
		return refuse("cannot finalize without the source: it answers, and a clone or a repair is unfinished", catchUp+"; "+orForce)
	}
	ahead := written + " has been written there"
	if err != nil {
		ahead = "may have been written"
	}
	return refuse(
		fmt.Sprintf("cannot finalize without the source: it answers, and %s since the checkpoint at %s", ahead, at),
		catchUp+"; with --force, those writes are lost",
	)
}
