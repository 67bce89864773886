package catalog

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// vacate frees a name. What it finds empty there may be of an attempt that was never committed.
func (c *Catalog) vacate(ctx context.Context, ns change.Namespace, evenDocuments bool) error {
	occupant, err := Lookup(ctx, c.Target, ns)
	if err != nil || occupant == nil {
		return err
	}
	if !evenDocuments {
		full, err := occupant.HoldsDocuments(ctx, c.Target)
		if err != nil {
			return err
		}
		if full {
			return fmt.Errorf("the target already has %s, with documents that pcsm did not write; "+
				"rename it there and run `pcsm resume --from-failure`, or run `pcsm repair --drop-existing`, "+
				"which saves its documents and drops it", Visible(ns))
		}
	}
	return c.Displace(ctx, *occupant)
}

// Displace drops what was listed on the target, once its documents are saved.
func (c *Catalog) Displace(ctx context.Context, listed Listed) error {
	if listed.UUID != NoUUID {
		if err := c.Keep(ctx, listed); err != nil {
			return err
		}
	}
	return c.DropListed(ctx, listed)
}

// DropListed drops what was listed on the target, unless it is gone or another has taken its name.
func (c *Catalog) DropListed(ctx context.Context, listed Listed) error {
	err := c.alter(ctx, listed.DB, pinnedVisible("drop", listed.Namespace, listed.UUID))
	if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.CollectionUUIDMismatch) {
		return nil
	}
	return err
}

// Drop drops the collection's twin, if there is one, as the source has done.
func (c *Catalog) Drop(ctx context.Context, collection *Collection) error {
	if collection.Created {
		return c.dropBy(ctx, collection, c.DropListed)
	}
	return c.Discard(ctx, collection)
}

// Discard is Drop where no event has shown the source's drop, so that the twin may be all that is left.
func (c *Catalog) Discard(ctx context.Context, collection *Collection) error {
	return c.dropBy(ctx, collection, c.Displace)
}

func (c *Catalog) dropBy(ctx context.Context, collection *Collection, drop func(context.Context, Listed) error) error {
	if collection.Skipped != "" {
		return nil
	}
	occupant, err := Lookup(ctx, c.Target, collection.Namespace)
	if err == nil && occupant != nil {
		var ours bool
		if ours, err = c.standsFor(ctx, *occupant, collection); ours {
			err = drop(ctx, *occupant)
		}
	}
	collection.Created, collection.IndexesPending, collection.TargetShardKey = false, false, nil
	return err
}

// standsFor says that what has the collection's name on the target is its twin, or is what the twin was to replace.
func (c *Catalog) standsFor(ctx context.Context, occupant Listed, collection *Collection) (bool, error) {
	if collection.Created && (occupant.UUID == collection.Target || occupant.UUID == NoUUID || !c.Target.Info().Sharded) {
		return occupant.UUID == collection.Target, nil
	}
	isOthers := func(other *Collection) bool {
		return other.Created && other.Target == occupant.UUID && (!other.IsView() || other.Namespace == occupant.Namespace)
	}
	if slices.ContainsFunc(c.All(), isOthers) {
		return false, nil
	}
	if collection.Created {
		return false, ErrTargetGone // It may have been moved, which gives it a new UUID.
	}
	full, err := occupant.HoldsDocuments(ctx, c.Target)
	return err == nil && (!full || collection.Replaces), err
}

// dropViewStore removes the last trace of a dropped database, which would otherwise stay listed.
func (c *Catalog) dropViewStore(ctx context.Context, db string) error {
	left, err := listDatabase(ctx, c.Target, db, bson.M{})
	if err != nil || len(left) != 1 || left[0].Name != "system.views" {
		return err
	}
	if err = c.DropListed(ctx, left[0]); cluster.Denied(err) {
		return nil // It is empty, and the documented roles do not cover it.
	}
	return err
}
