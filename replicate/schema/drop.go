package schema

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
)

const moveAway = "rename it there to a name outside the selection and run `pcsm resume --from-failure`, "

var errOccupied = errors.New("the target already has")

// vacate frees a name. What it finds empty there may be of an attempt that was never committed.
func (e *Editor) vacate(ctx context.Context, name catalog.TargetName, evenDocuments bool) error {
	occupant, err := catalog.Lookup(ctx, e.Target, name.Namespace)
	if err != nil || occupant == nil {
		return err
	}
	if !evenDocuments && e.Promoted(*occupant) {
		return fmt.Errorf("%w %s, which was finalized and belongs to its applications; "+moveAway+
			"or run `pcsm repair --drop-existing --force`, which saves any documents and drops it", errOccupied, name.Visible())
	}
	if !evenDocuments {
		full, err := occupant.HoldsDocuments(ctx, e.Target)
		if err != nil {
			return err
		}
		if full {
			return fmt.Errorf("%w %s, with documents that pcsm did not write; "+moveAway+
				"or run `pcsm repair --drop-existing`, which saves its documents and drops it", errOccupied, name.Visible())
		}
	}
	return e.Displace(ctx, *occupant)
}

// Displace drops what was listed on the target, once its documents are saved.
func (e *Editor) Displace(ctx context.Context, listed catalog.Listed) error {
	if err := e.checkAllOwn(ctx, listed); err != nil {
		return err
	}
	if listed.UUID != catalog.NoUUID {
		if err := e.Save(ctx, listed); err != nil {
			return err
		}
	}
	return e.DropListed(ctx, listed)
}

// DropListed drops what was listed on the target, unless it is gone or another has taken its name.
func (e *Editor) DropListed(ctx context.Context, listed catalog.Listed) error {
	if err := e.checkAllOwn(ctx, listed); err != nil {
		return err
	}
	err := e.alter(ctx, listed.DB, pinnedVisible("drop", catalog.TargetName{Namespace: listed.Namespace}, listed.UUID))
	if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.CollectionUUIDMismatch) {
		return nil
	}
	return err
}

// checkAllOwn keeps the way back from dropping or renaming the documents that were filtered out.
func (e *Editor) checkAllOwn(ctx context.Context, listed catalog.Listed) error {
	own := listed.Stored(e.Selection.OwnPart(listed.Namespace))
	if own == nil {
		return nil
	}
	others, err := e.Target.All(ctx, listed.DB, cluster.Command("find", listed.Name).With(bson.M{
		"filter": bson.M{"$nor": own.Conditions()}, "projection": bson.M{"_id": 1}, "limit": 1, "singleBatch": true,
	}))
	if len(others) > 0 {
		return fmt.Errorf("the target's %s has documents that --where leaves out, so pcsm does not drop or replace it", listed.Visible())
	}
	return err
}

// Drop drops the collection's copy, if there is one, as the source has done.
func (e *Editor) Drop(ctx context.Context, collection *catalog.Collection) error {
	if collection.OnTarget() && !e.Repairing(collection) {
		return e.dropBy(ctx, collection, e.DropListed)
	}
	return e.Discard(ctx, collection)
}

// Discard is Drop where no event has shown the source's drop, so that the copy may be all that is left.
func (e *Editor) Discard(ctx context.Context, collection *catalog.Collection) error {
	return e.dropBy(ctx, collection, e.Displace)
}

func (e *Editor) dropBy(ctx context.Context, collection *catalog.Collection, drop func(context.Context, catalog.Listed) error) error {
	if collection.Phase == catalog.Skipped {
		return nil
	}
	occupant, err := catalog.Lookup(ctx, e.Target, collection.TargetName().Namespace)
	if err == nil && occupant != nil {
		var ours bool
		if ours, err = e.standsFor(ctx, *occupant, collection); ours {
			err = drop(ctx, *occupant)
		}
	}
	collection.Disown()
	return err
}

// standsFor says that what has the collection's name on the target is its copy, or is what the copy was to replace.
func (e *Editor) standsFor(ctx context.Context, occupant catalog.Listed, collection *catalog.Collection) (bool, error) {
	if collection.OnTarget() && (occupant.UUID == collection.Target || occupant.UUID == catalog.NoUUID || e.Target.Info().KeepsUUIDs()) {
		return occupant.UUID == collection.Target, nil
	}
	isOthers := func(other *catalog.Collection) bool {
		return other.OnTarget() && other.Target == occupant.UUID && (!other.IsView() || other.TargetName().Namespace == occupant.Namespace)
	}
	if slices.ContainsFunc(e.All(), isOthers) {
		return false, nil
	}
	if collection.OnTarget() {
		return false, catalog.ErrTargetGone // It may have been moved, which gives it a new UUID.
	}
	full, err := occupant.HoldsDocuments(ctx, e.Target)
	return err == nil && (!full || collection.Replaces), err
}

// dropViewStore removes the last trace of a dropped database, which would otherwise stay listed.
func (e *Editor) dropViewStore(ctx context.Context, db string) error {
	// Another share, or another replication, may be about to make a view there.
	if others, err := e.Others(ctx); err != nil || len(others) > 0 || e.Selection.Share.Count > 0 {
		return err
	}
	left, err := catalog.ListDatabase(ctx, e.Target, db, bson.M{})
	if err != nil || len(left) != 1 || left[0].Name != "system.views" {
		return err
	}
	if err = e.DropListed(ctx, left[0]); cluster.Denied(err) {
		return nil // It is empty, and the documented roles do not cover it.
	}
	return err
}
