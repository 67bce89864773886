package reconcile

import (
	"context"
	"maps"
	"slices"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

// This file is about the other replications into the same target.

// readNeighbours returns the desired states of those with other names, and of each of their shares.
func (c *clusters) readNeighbours(ctx context.Context) (map[state.Address]state.Replication, error) {
	stores, err := c.store.Neighbours(ctx)
	if err != nil {
		return nil, err
	}
	return readAll(ctx, stores)
}

func readAll(ctx context.Context, stores []state.Store) (all map[state.Address]state.Replication, err error) {
	all = make(map[state.Address]state.Replication, len(stores))
	for _, store := range stores {
		if all[store.Address], err = store.Read(ctx); state.Unreadable(err) {
			all[store.Address] = state.Replication{State: Running}
		} else if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// checkUnclaimed refuses beforehand what the claim of a name would. That decides between two replications that begin at once.
func checkUnclaimed(claimed state.Claimed, selected selection.Selection, listing []catalog.Listed) error {
	for _, name := range slices.SortedFunc(maps.Keys(catalog.CopyNames(listing, selected)), change.Namespace.Compare) {
		if err := claimed.Check(name); err != nil {
			return refuse(err.Error(), "check --name; then give this one another name on the target with --rename, or exclude it")
		}
	}
	return nil
}

// checkNeighbours is a rule of a start.
func (s *startRules) checkNeighbours(context.Context) error {
	own := s.clusters.store.Address
	for address, d := range s.others {
		switch sameSource := d.SourceID == s.clusters.source.Info().ID; {
		case address.Name == own.Name && d.UnderWay():
			return refuse("the target already has a replication, of which "+shareOf(d).String()+" is "+string(d.State), "finalize it, or run `pcsm reset`")
		case address.Name == own.Name || d.State == Idle:
		case d.TargetBlock != nil:
			return refuse("the target blocks writes for "+address.Title(), "lift that with `pcsm unblock` and its --name")
		// A flag that was forgotten or mistyped must not begin another copy.
		case s.options.unasked && own.Name == "":
			return refuse("the target has "+address.Title(), "give its --name, or run `pcsm start` to begin one without a name beside it")
		case s.options.unasked && sameSource && s.selected.Equal(selection.Selection{}):
			return refuse("the target has "+address.Title()+" from this source", "check --name, or run `pcsm start` to begin another")
		}
	}
	return checkUnclaimed(s.claimed, s.selected, s.listing)
}

// checkNoNeighbourBlocks keeps an unblock from lifting the block of a replication with another name, whose guards it would miss.
func (c *clusters) checkNoNeighbourBlocks(ctx context.Context, up upstream) error {
	neighbours, err := c.readNeighbours(ctx)
	if err != nil && !cluster.Denied(err) {
		return err
	}
	refusal := func(owner state.Address) error {
		return refuse("the block is that of "+owner.Title(), "correct --name; --force lifts it all the same")
	}
	for address, d := range neighbours {
		if d.TargetBlock != nil {
			return refusal(address)
		}
	}
	for name, d := range up.neighbours {
		if d.State == Finalizing && d.SourceBlock != nil && d.SourceBlock.ClusterID == c.target.Info().ID {
			return refusal(state.Address{Name: name})
		}
	}
	return nil
}

// introduce precedes a start with a name. A replication without one claims nothing while it is alone, so its holders must hear of this first.
func (in *Instance) introduce(ctx context.Context, c *clusters) error {
	if in.address.Name == "" {
		return nil
	}
	if err := c.store.Enrol(ctx); err != nil {
		return err
	}
	return in.at(state.Address{}, Share{}).onShares(ctx, func(share *Instance) error {
		c, underWay, generation := share.clusters.Load(), false, ""
		err := c.amend(ctx, func(d *state.Replication) error {
			if underWay, generation = d.UnderWay(), d.Plan.Generation; !underWay || d.HasNeighbours {
				return state.ErrUnchanged
			}
			d.HasNeighbours = true
			return nil
		})
		if err != nil || !underWay {
			return err
		}
		if err := share.awaitObserved(ctx); err != nil {
			return err
		}
		return c.store.ClaimCatalog(ctx, generation)
	})
}

// named returns the status of each replication that has a name and is not idle.
func (in *Instance) named(ctx context.Context) (all []Status, err error) {
	var stores []state.Store
	err = in.command(ctx, func(ctx context.Context, c *clusters) (err error) { stores, err = c.store.Neighbours(ctx); return err })
	for _, store := range stores {
		var status Status
		if store.Share > 0 || err != nil {
			continue
		}
		if status, err = in.at(store.Address, Share{}).Status(ctx); state.Unreadable(err) {
			in.log.Warn(store.Title()+" is not listed", "error", err)
			err = nil
		} else if status.State != Idle {
			all = append(all, status)
		}
	}
	return all, err
}
