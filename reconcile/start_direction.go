package reconcile

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

// checkSourceIsLarger is all that can tell the direction before there is any state.
func (c *clusters) checkSourceIsLarger(ctx context.Context, source, target []catalog.Listed) error {
	onTarget, err := totalSize(ctx, c.target, target, math.MaxInt64)
	if err != nil || onTarget == 0 {
		return err
	}
	onSource, err := totalSize(ctx, c.source, source, onTarget)
	if err != nil || onSource >= onTarget {
		return err
	}
	return refuse(
		fmt.Sprintf("source and target may be swapped: the target holds more selected data (%s) than the source (%s)",
			humanize.Bytes(uint64(onTarget)), humanize.Bytes(uint64(onSource))),
		"check them, and if they are right, run `pcsm start`",
	)
}

// totalSize stops adding once it has enough.
func totalSize(ctx context.Context, side *cluster.Cluster, listing []catalog.Listed, enough int64) (int64, error) {
	var total atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(measuredAtOnce)
	for n := 0; n < len(listing) && total.Load() < enough; n++ {
		group.Go(func() error {
			size, _, err := listing[n].Measure(ctx, side)
			total.Add(size)
			restartTimeout(ctx)
			return err
		})
	}
	err := group.Wait()
	return total.Load(), err
}

// checkWayBack refuses to drop collections of the old source that have writes which the new one never got.
func (c *clusters) checkWayBack(ctx context.Context, last state.Past, replaced []catalog.Listed) error {
	if len(replaced) == 0 {
		return nil
	}
	if err := checkCopiedWhole(last, replaced); err != nil {
		return err
	}
	// What was never copied does not count, and neither does another database.
	var copied selection.Selection
	for _, listed := range replaced {
		copied.Include = append(copied.Include, listed.DB+".*")
	}
	return c.checkUnwrittenSince(ctx, last, last.Selection.Or(selection.Selection{Include: slices.Compact(copied.Include)}))
}

func checkCopiedWhole(last state.Past, replaced []catalog.Listed) error {
	for _, listed := range replaced {
		if !last.Promoted || !last.Selection.Has(listed.DB, listed.Name) {
			return refuse(fmt.Sprintf("the source was copied from this target, but %s was not finalized there, and would be replaced", listed.Visible()), keepExisting)
		}
	}
	if last.Inexact {
		return refuse("the source was copied from this target, but that copy was incomplete or known to differ when it was finalized, so this target may have the only whole one", keepExisting)
	}
	return nil
}

func (c *clusters) checkUnwrittenSince(ctx context.Context, last state.Past, watched selection.Selection) error {
	switch written, err := countWrites(ctx, replicate.Watch{Side: c.target, Copy: c.source, Selection: watched, CopyInUse: true}, last.Through, commandTimeout/2); {
	case written != nil:
		return refuse("since it was copied to the source, this target has taken "+written.describe()+" that the source never got", keepExisting)
	case err != nil && ctx.Err() == nil && (errors.Is(err, context.DeadlineExceeded) || !cluster.Transient(err)):
		return refuse("this target's oplog does not show whether it has been written since it was copied to the source", keepExisting)
	default:
		return err
	}
}
