package schema

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
)

// Suspend takes unique and TTL behaviour from a copy that was the target's own, without a rebuild.
// It leaves alone an index that the source lacks, for a repair to drop.
func (e *Editor) Suspend(ctx context.Context, collection *catalog.Collection, onTarget catalog.Listed) error {
	if !collection.Unsuspended || collection.IsView() || collection.Shared {
		collection.Unsuspended = false
		return nil
	}
	have, _, err := catalog.ListIndexes(ctx, e.Target, onTarget.Namespace)
	for _, index := range have {
		if want := catalog.IndexNamed(collection.Indexes, index.Name()); err == nil && want != nil {
			err = e.suspendIndex(ctx, collection, index, want)
		}
	}
	if err == nil && onTarget.Options.Has("expireAfterSeconds") {
		err = e.collMod(ctx, collection, bson.M{"expireAfterSeconds": "off"})
	}
	// An earlier attempt may have dropped it.
	for _, want := range collection.Indexes {
		collection.IndexesPending = collection.IndexesPending || collection.TimeSeries() && want.Has("expireAfterSeconds")
	}
	collection.Unsuspended = err != nil
	return err
}

func (e *Editor) suspendIndex(ctx context.Context, collection *catalog.Collection, have, want catalog.Spec) (err error) {
	expires := have.Has("expireAfterSeconds")
	if expires && !want.Has("expireAfterSeconds") {
		return nil // It differs, and is built again.
	}
	if collection.Double(want) != nil || expires && collection.TimeSeries() {
		return e.dropIndex(ctx, collection, have.Name())
	}
	if have.Flag("unique") {
		err = e.modifyIndex(ctx, collection, have.Name(), bson.M{"forceNonUnique": true})
	} else if have.Flag("prepareUnique") {
		err = e.modifyIndex(ctx, collection, have.Name(), bson.M{"prepareUnique": false})
	}
	if err == nil && expires {
		collection.ParksTTL = true
		err = e.modifyIndex(ctx, collection, have.Name(), bson.M{"expireAfterSeconds": catalog.ParkedExpiry})
	}
	return err
}

// RefuseDuplicates makes the copy refuse new duplicates wherever the source does, or take them again. It reads no index.
func (e *Editor) RefuseDuplicates(ctx context.Context, collection *catalog.Collection, refuse bool) error {
	for _, index := range collection.Indexes {
		if !index.Flag("unique") && !index.Flag("prepareUnique") {
			continue
		}
		if double := collection.Double(index); double != nil {
			index = double
		}
		err := e.modifyIndex(ctx, collection, index.Name(), bson.M{"prepareUnique": refuse})
		if err != nil && (refuse || !cluster.HasCode(err, cluster.IndexNotFound, cluster.NamespaceNotFound, cluster.CollectionUUIDMismatch)) {
			return err
		}
	}
	return nil
}
