package reconcile

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
)

// The rules in this file catch swapped connection strings, by the state that the source has as a target itself.

// A command that can do without the source waits this long for it: briefly if it is easily undone.
const (
	briefLook   = time.Second
	patientLook = 5 * time.Second
)

// upstream is the source's own state. It is empty if the source has none, or none that can be read.
type upstream struct {
	desired
	// history ends with its present replication, if that has begun.
	history []replicate.Past
}

func (c *clusters) readUpstream(ctx context.Context) (upstream, error) {
	reversed := &clusters{target: c.source}
	d, err := reversed.readDesired(ctx)
	up := upstream{desired: d, history: d.Plan.Earlier}
	if err == nil && d.State == Finalized {
		var progress replicate.Progress
		progress, err = reversed.readCheckpoint(ctx, d)
		up.history = progress.Ended(d.SourceID)
	}
	if errors.Is(err, errForeignState) || cluster.Denied(err) {
		return upstream{desired: desired{State: Idle}}, nil
	}
	return up, err
}

func (u upstream) unfinalized() bool { return u.State != Idle && u.State != Finalized }

// suspends says that some of the source's collections lack their unique and TTL behaviour.
func (u upstream) suspends(listing []catalog.Listed) bool {
	return u.unfinalized() && slices.ContainsFunc(listing, func(l catalog.Listed) bool { return u.Plan.Selection.Has(l.DB, l.Name) })
}

const swapped = "source and target seem to be swapped: "

// checkNotReversed refuses a source that is being copied from the target.
func (c *clusters) checkNotReversed(up upstream) error {
	if up.SourceID == c.target.Info().ID && up.unfinalized() {
		return refuse(
			swapped+"the source is itself the target of an unfinalized replication from this target",
			"swap them back, or to turn the direction, run `pcsm finalize` on that replication first",
		)
	}
	return nil
}

// checkDirection also refuses a source whose copy from the target was given up, unless a person has turned the direction since.
func (c *clusters) checkDirection(d desired, up upstream) error {
	if err := c.checkNotReversed(up); err != nil {
		return err
	}
	if last, found := replicate.LastFrom(up.history, c.target.Info().ID); found && !last.Promoted && !c.hasFollowedSource(d) {
		return refuse(
			swapped+"the source is a copy of this target that was reset and never finalized",
			"swap them back; `pcsm start --force` makes this target follow that copy, and loses what only this target has",
		)
	}
	return nil
}

func (c *clusters) hasFollowedSource(d desired) bool {
	_, earlier := replicate.LastFrom(d.Plan.Earlier, c.source.Info().ID)
	return earlier || d.SourceID == c.source.Info().ID
}

// checkNeverCopied refuses a source that has been a copy of the target, even a finalized one, unless the direction has been turned.
func (c *clusters) checkNeverCopied(d desired, up upstream) error {
	if err := c.checkDirection(d, up); err != nil {
		return err
	}
	if _, found := replicate.LastFrom(up.history, c.target.Info().ID); found && !c.hasFollowedSource(d) {
		return refuse(
			swapped+"the source was copied from this target, and finalized",
			"swap them back; the way back to this target begins with `pcsm start`, which first says what it would replace",
		)
	}
	return nil
}

// reachSource says whether a command that can do without the source has one that answers within a time.
func (c *clusters) reachSource(ctx context.Context, wait time.Duration) error {
	if c.source == nil {
		return errNoSource
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	_, err := c.source.Identify(ctx)
	return err
}

// checkNotSwapped is for a command that writes to the target, and can do without the source.
func (c *clusters) checkNotSwapped(ctx context.Context, d desired, wait time.Duration) error {
	if c.reachSource(ctx, wait) != nil {
		return ctx.Err()
	}
	return c.checkReachedNotSwapped(ctx, d)
}

func (c *clusters) checkReachedNotSwapped(ctx context.Context, d desired) error {
	if d.State != Idle && d.State != Finalized && d.SourceID == c.source.Info().ID {
		return nil
	}
	up, err := c.readUpstream(ctx)
	if err != nil {
		return err
	}
	return c.checkNeverCopied(d, up)
}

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
			noteStep(ctx)
			return err
		})
	}
	err := group.Wait()
	return total.Load(), err
}

// checkWayBack refuses to replace collections of the old source that have writes which the new one never got.
func (c *clusters) checkWayBack(ctx context.Context, last replicate.Past, replaced []catalog.Listed) error {
	const fix = "check that source and target are not swapped, and save what you need; `pcsm start --drop-existing --force` then destroys the rest"
	var copied selection.Selection
	for _, listed := range replaced {
		if !last.Promoted || !last.Selection.Has(listed.DB, listed.Name) {
			return refuse(fmt.Sprintf("the source was copied from this target, but %s was not finalized there, and would be replaced", listed.Visible()), fix)
		}
		copied.Include = append(copied.Include, listed.DB+".*")
	}
	if len(replaced) == 0 {
		return nil
	}
	// What was never copied does not count, and neither does another database.
	watched := last.Selection.Or(selection.Selection{Include: slices.Compact(copied.Include)})
	scanning, cancel := context.WithTimeout(ctx, commandPatience/2)
	defer cancel()
	switch written, err := replicate.FirstWriteByAnApplication(scanning, c.target, watched, last.Through); {
	case written != "":
		return refuse(fmt.Sprintf("%s has been written on this target since it was copied to the source, which never got those writes", written), fix)
	case err != nil && ctx.Err() == nil && (scanning.Err() != nil || !cluster.Transient(err)):
		return refuse("this target's oplog does not show whether it has been written since it was copied to the source", fix)
	default:
		return err
	}
}
