package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
)

// The rules in this file catch swapped connection strings, by the state that the source has as a target itself.

// A command that can do without the source waits this long for it: briefly if it is easily undone.
const (
	briefLook = time.Second
	longLook  = 5 * time.Second
)

// upstream is the source's own state. It is empty if the source has none, or none that can be read.
type upstream struct {
	state.Replication
	// history ends with its present replication, if that has begun.
	history []state.Past
	// checkpoint is nil unless that is finalized.
	checkpoint *state.Checkpoint
	// neighbours are its replications of other names, by their names.
	neighbours map[string]state.Replication
}

// upstreamStore is where the source has a replication of this one's name, if it has any.
func (c *clusters) upstreamStore() state.Store { return state.In(c.source, c.store.Address).OfShare(0) }

func (c *clusters) isOneCluster() bool { return c.source.Info().SameAs(c.target.Info()) }

func (c *clusters) readUpstream(ctx context.Context) (upstream, error) {
	up := upstream{Replication: state.Replication{State: Idle}, neighbours: map[string]state.Replication{}}
	if c.isOneCluster() {
		return up, nil
	}
	var reading errgroup.Group
	reading.Go(func() error {
		d, history, checkpoint, err := c.upstreamStore().ReadHistory(ctx)
		if err == nil {
			up.Replication, up.history, up.checkpoint = d, history, checkpoint
		}
		return unlessUnreadable(err)
	})
	reading.Go(func() error {
		neighbours, err := c.upstreamStore().Neighbours(ctx)
		for _, neighbour := range neighbours {
			if neighbour.Share > 0 {
				continue
			}
			d, err := neighbour.Read(ctx)
			if err == nil {
				up.neighbours[neighbour.Name] = d
			} else if unlessUnreadable(err) != nil {
				return err
			}
		}
		return unlessUnreadable(err)
	})
	err := reading.Wait()
	return up, err
}

// unlessUnreadable lets the part of the source's state that can be read count without the rest.
func unlessUnreadable(err error) error {
	if state.Unreadable(err) || cluster.Denied(err) {
		return nil
	}
	return err
}

// underWay returns the source's own replications that are not finalized.
func (u upstream) underWay() []state.Replication {
	all := slices.AppendSeq([]state.Replication{u.Replication}, maps.Values(u.neighbours))
	return slices.DeleteFunc(all, func(d state.Replication) bool { return !d.UnderWay() })
}

func (u upstream) anyUnderWay() bool { return len(u.underWay()) > 0 }

func (u upstream) copiedFrom(side *cluster.Cluster) bool {
	_, found := state.LastFrom(u.history, side.Info().ID)
	return found
}

// suspends says that some of the source's collections lack their unique and TTL behaviour.
func (u upstream) suspends(listing []catalog.Listed) bool {
	return slices.ContainsFunc(u.underWay(), func(d state.Replication) bool {
		return slices.ContainsFunc(listing, func(l catalog.Listed) bool { return d.Plan.Selection.Whole().HasCopy(l.Namespace) })
	})
}

// relation is what the source is of the target, from the least suspicious to the most.
type relation int

const (
	unrelated relation = iota
	// These count only until a person has turned the direction.
	promotedCopy
	copyByAnotherName
	abandonedCopy
	copyInProgress
)

func relationOf(d state.Replication, up upstream, sourceID, targetID string) relation {
	last, copied := state.LastFrom(up.history, targetID)
	_, turned := state.LastFrom(d.Plan.Earlier, sourceID)
	isFromTarget := func(d state.Replication) bool { return d.SourceID == targetID }
	switch {
	case slices.ContainsFunc(up.underWay(), isFromTarget):
		return copyInProgress
	case !copied && !turned && d.SourceID != sourceID && slices.ContainsFunc(slices.Collect(maps.Values(up.neighbours)), isFromTarget):
		return copyByAnotherName
	case !copied || turned || d.SourceID == sourceID:
		return unrelated
	case last.Promoted:
		return promotedCopy
	}
	return abandonedCopy
}

var swapped = map[relation]Verdict{
	promotedCopy: {
		Cause: "the source was copied from this target, and finalized",
		Fix:   "swap them back; the way back to this target begins with `pcsm start`",
	},
	copyByAnotherName: {
		Cause: "the source was copied from this target under another name",
		Fix:   "swap them back; the way back takes that --name, which `pcsm status` on the source shows, and `pcsm start --force` begins a replication of its own",
	},
	abandonedCopy: {
		Cause: "the source is a copy of this target that was reset and never finalized",
		Fix:   "swap them back; `pcsm start --drop-existing --force` makes this target follow that copy, and loses what only this target has",
	},
	copyInProgress: {
		Cause: "the source is itself the target of an unfinalized replication from this target",
		Fix:   "swap them back, or to turn the direction, run `pcsm finalize` on that replication first",
	},
}

// checkDirection refuses a source that is more suspicious than the caller tolerates.
func (c *clusters) checkDirection(d state.Replication, up upstream, tolerated relation) error {
	if found := relationOf(d, up, c.source.Info().ID, c.target.Info().ID); found > tolerated {
		return refuse("source and target seem to be swapped: "+swapped[found].Cause, swapped[found].Fix)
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
func (c *clusters) checkNotSwapped(ctx context.Context, d state.Replication, wait time.Duration) error {
	if c.reachSource(ctx, wait) != nil {
		return ctx.Err()
	}
	return c.checkReachedNotSwapped(ctx, d)
}

func (c *clusters) checkReachedNotSwapped(ctx context.Context, d state.Replication) error {
	if d.State != Idle && d.State != Finalized && d.SourceID == c.source.Info().ID {
		return nil
	}
	up, err := c.readUpstream(ctx)
	if err != nil {
		return err
	}
	return c.checkDirection(d, up, unrelated)
}

// explainIdle keeps a refusal from advising a start towards the cluster that the data came from.
func (c *clusters) explainIdle(ctx context.Context, d state.Replication, refusal error) error {
	if d.State != Idle {
		return refusal
	}
	if swapped := c.checkNotSwapped(ctx, d, briefLook); errors.Is(swapped, ErrNeedsPerson) {
		return swapped
	}
	return refusal
}
