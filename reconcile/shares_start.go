package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"pcsm/lease"
	"pcsm/reconcile/preflight"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

// This file is how the shares of a replication begin: the first share's plan divides the collections, and each other share copies that.

// divide returns the first of count shares of a selection.
func (c *clusters) divide(ctx context.Context, selected selection.Selection, listing []catalog.Listed, count int) (selection.Selection, error) {
	sized, err := preflight.Measure(ctx, c.source, listing, func() { restartTimeout(ctx) })
	sizes := make(map[change.Namespace]int64, len(sized))
	for _, collection := range sized {
		sizes[collection.Visible()] = collection.Bytes
	}
	return selected.Divided(count, sizes), err
}

// seedShares is for the first share's instance, and does nothing once every share has its state.
func (in *Instance) seedShares(ctx context.Context, first state.Replication) error {
	if shareOf(first).Count == 0 || !first.UnderWay() {
		return nil
	}
	// No share may write while the block is being set.
	if awaitsProtection(first) {
		if err := in.awaitProtection(ctx); err != nil {
			return err
		}
	}
	c := in.clusters.Load()
	if err := c.passBlock(ctx, first); err != nil {
		return err
	}
	for index := 1; index < shareOf(first).Count; index++ {
		store := c.store.OfShare(index)
		_, err := store.Amend(ctx, func(d *state.Replication) error {
			hasEnded := slices.ContainsFunc(d.Plan.Earlier, func(past state.Past) bool { return past.Generation == first.Plan.Generation })
			if d.UnderWay() || d.Plan.Generation == first.Plan.Generation || hasEnded {
				return state.ErrUnchanged
			}
			progress, err := store.ReadCheckpoint(ctx, d.Plan)
			if err != nil {
				return err
			}
			*d = first.ForShare(index, progress.Ended(d.SourceID))
			return store.Enrol(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// prepareShare is for an instance that was given one share. Whichever comes first begins the replication for all.
func (in *Instance) prepareShare(ctx context.Context, mayBegin bool) error {
	lead := in.first()
	c := lead.clusters.Load()
	for ; ; clock.Sleep(ctx, standbyPoll) {
		d, progress, err := c.store.ReadBoth(ctx)
		switch count := shareOf(d).Count; {
		case err != nil:
			return err
		case d.Revision == 0 && mayBegin:
			_, _, err = c.unlessBegun(ctx, c.amend(ctx, lead.startUnasked(ctx, c)))
		case d.State == Idle:
			return in.checkNotLeftOver(ctx)
		case !d.UnderWay():
			return nil
		case count == in.share.Count:
			return lead.seedShares(ctx, d)
		case count > 0 || progress.Begun():
			return errOtherShares(count)
		default:
			err = lead.divideStarted(ctx, c)
		}
		if err != nil && !errors.Is(err, lease.ErrHeld) {
			return err
		}
	}
}

// checkNotLeftOver is for a share whose first share is idle, so that no status would show its work.
func (in *Instance) checkNotLeftOver(ctx context.Context) error {
	d, err := in.clusters.Load().store.Read(ctx)
	if err != nil || !d.UnderWay() {
		return err
	}
	// A start gives the first share its state before any other.
	if d, err = in.first().clusters.Load().store.Read(ctx); err != nil || d.State != Idle {
		return err
	}
	return refuse("a reset has not got as far as "+in.share.String(), "run `pcsm reset` again")
}

func errOtherShares(count int) error {
	const way = "or run `pcsm reset`, after which everything is copied again"
	if count == 0 {
		return refuse("this replication began without --partition", "leave it out, "+way)
	}
	return refuse(fmt.Sprintf("this replication has %d shares", count), fmt.Sprintf("give --partition I/%d, %s", count, way))
}

// divideStarted divides a replication that was started without --partition. Under the lease, nobody can begin it meanwhile.
func (in *Instance) divideStarted(ctx context.Context, c *clusters) error {
	return c.holding(ctx, c.election.Acquire, func(ctx context.Context, writer *state.Writer) error {
		d, progress, err := writer.FenceAndRead(ctx)
		if err != nil || progress.Begun() || shareOf(d).Count > 0 {
			return err
		}
		if err := c.checkSameSource(ctx, d); err != nil {
			return err
		}
		listing, err := catalog.List(ctx, c.source, d.Plan.Selection)
		if err != nil {
			return err
		}
		divided, err := c.divide(ctx, d.Plan.Selection, listing, in.share.Count)
		if err != nil {
			return err
		}
		_, err = writer.Amend(ctx, func(now *state.Replication) error {
			if now.Revision != d.Revision {
				return cluster.Unavailable("the desired state changed meanwhile")
			}
			now.Plan.Selection = divided
			return nil
		})
		return err
	})
}
