package schema

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/sharding"
)

// applySharded deals with what only a sharded source sends. It says whether the event was such.
func (e *Editor) applySharded(ctx context.Context, event *change.Event, collection *catalog.Collection, edit *catalog.Edit) (bool, error) {
	details := catalog.Spec(event.Description())
	switch operation := event.Operation(); {
	case operation == "migrateChunkToNewShard", operation == "migrateLastChunkFromShard", operation == "reshardBegin",
		operation == "reshardBlockingWrites", operation == "reshardDoneCatchUp":
		return true, nil
	case event.Namespace().Name == "system.views":
		return true, e.dropLostViews(ctx, event.Namespace().DB, edit)
	case operation == "create":
		return true, e.createSharded(ctx, event, collection, edit)
	case operation == "rename":
		renamed := e.Named(event.RenamedTo())
		return renamed != nil && renamed.OnTarget() && renamed.HasHad(event.UUID), nil
	case collection == nil || collection.IsView():
		return false, nil
	case operation == "drop":
		return true, e.dropSharded(ctx, event, collection, edit)
	case operation == "shardCollection":
		if err := e.checkNoBuild(ctx, collection); err != nil {
			return true, err
		}
		collection.ShardKey, collection.UniqueKey = details.Sub("shardKey").Without(), details.Flag("unique")
		edit.Changed = append(edit.Changed, collection)
		if !collection.OnTarget() || collection.Phase == catalog.Arranging || collection.TargetShardKey != nil || collection.Shared {
			return true, nil
		}
		return true, e.Arrange(ctx, collection)
	case operation == "refineCollectionShardKey":
		if err := e.checkNoBuild(ctx, collection); err != nil {
			return true, err
		}
		collection.ShardKey = details.Sub("shardKey").Without()
		edit.Changed = append(edit.Changed, collection)
		return true, e.refine(ctx, collection)
	case operation == "reshardCollection":
		return true, e.reshard(ctx, event, collection, edit)
	}
	return false, nil
}

// reshard also stands for moveCollection and unshardCollection.
func (e *Editor) reshard(ctx context.Context, event *change.Event, collection *catalog.Collection, edit *catalog.Edit) error {
	uuid := change.UUIDOf(event.Description().Lookup("reshardUUID"))
	if collection.HasHad(uuid) {
		return nil // Each donor says so.
	}
	key := catalog.Spec(event.Description()).Sub("shardKey").Without()
	// To unshard is to reshard by _id, so only a description tells which it was.
	unsure := sharding.SameKey(key, catalog.Spec(nil).With("_id", catalog.LongValue(1)))
	follows := collection.Follows() && e.Layout.KeyOf(collection.SourceName.Visible()) == nil
	changesKey := unsure || !sharding.SameKey(key, collection.ShardKey)
	collection.Rebind(uuid)
	if collection.ShardKey != nil {
		collection.ShardKey = key
	}
	if !follows || !changesKey || collection.HasSharedCopy() {
		edit.Changed = append(edit.Changed, collection)
		if unsure || collection.HasSharedCopy() || len(collection.Supporting(key)) > 0 {
			return nil
		}
		return e.learnKeyIndex(ctx, collection, key)
	}
	// A clone is resumable and fenced. Resharding the copy would be neither, and copies as much.
	edit.Restart(collection)
	return e.Drop(ctx, collection)
}

// learnKeyIndex adds the index for a new key, whose event bore the name of a temporary collection.
func (e *Editor) learnKeyIndex(ctx context.Context, collection *catalog.Collection, key catalog.Spec) error {
	index := catalog.PlainIndex(sharding.IndexName(catalog.TranslateKey(key, collection.Options, true)), key)
	// That of a time series can have other fields than the key.
	now, _, err := catalog.ListIndexes(ctx, e.Source, collection.SourceName.Namespace)
	if err != nil && !cluster.HasCode(err, cluster.NamespaceNotFound, cluster.NotOnViews) {
		return err
	}
	if listed := catalog.IndexNamed(now, index.Name()); catalog.Supports(listed, key) {
		index = listed
	}
	collection.Indexes, collection.IndexesPending = append(slices.Clone(collection.Indexes), index), collection.OnTarget()
	return nil
}

// dropLostViews follows a drop of the views' store, which a movePrimary also does to the copy that it leaves behind.
func (e *Editor) dropLostViews(ctx context.Context, db string, edit *catalog.Edit) error {
	kept, err := catalog.ListDatabase(ctx, e.Source, db, bson.M{"type": "view"})
	if err != nil {
		return err
	}
	return e.dropViews(ctx, db, kept, edit)
}

// createSharded makes an empty copy only of what is sure to be new: a movePrimary's create comes with no inserts.
func (e *Editor) createSharded(ctx context.Context, event *change.Event, collection *catalog.Collection, edit *catalog.Edit) error {
	ns := event.Namespace()
	switch sameName := e.Named(ns); {
	case event.UUID == catalog.NoUUID, collection == nil && e.WithUUID(ns, event.UUID) == nil:
		return e.create(ctx, event, sameName, edit)
	case collection == nil:
		// It was listed under a name that it has yet to take.
		edit.Restart(catalog.NewCollection(e.Selection, ns, event.UUID, nil))
		if sameName != nil {
			return e.remove(ctx, sameName, edit)
		}
	case e.HeldBack && collection.Description == catalog.Gone && !collection.OnTarget() && !collection.HasHad(event.UUID):
		return e.create(ctx, event, collection, edit)
	case !collection.OnTarget():
		collection.Name(ns, e.Selection)
		collection.Rebind(event.UUID)
		edit.Restart(collection) // A verify may have listed it ahead of the stream, and would not clone it.
	case !collection.HasHad(event.UUID):
		collection.Rebind(event.UUID)
		edit.Changed = append(edit.Changed, collection)
	}
	return nil
}

// dropSharded cannot tell by the event whether the collection went, or only the copy that a movePrimary,
// finished or aborted, left behind. So the copy stays only if the source still has the collection.
func (e *Editor) dropSharded(ctx context.Context, event *change.Event, collection *catalog.Collection, edit *catalog.Edit) error {
	if e.HeldBack && collection.Source != event.UUID {
		return nil // It has moved. The source may have dropped it since, which is not to be applied yet.
	}
	survivor, err := e.LookupUUIDs(ctx, collection.SourceName.DB, collection.UUIDsBut(event.UUID))
	if err != nil {
		return err
	}
	if survivor != nil {
		collection.Rebind(survivor.UUID)
		edit.Changed = append(edit.Changed, collection)
		return nil
	}
	if err := e.remove(ctx, collection, edit); err != nil {
		return err
	}
	// It may live on under a UUID that is not known yet, or have further events before its true end.
	switch remains := catalog.NewCollection(e.Selection, collection.SourceName.Namespace, event.UUID, nil); {
	case collection.Phase == catalog.Skipped:
	case e.HeldBack: // No sweep could look for it, and the stream has shown all its UUIDs.
		remains.Description = catalog.Gone
		edit.Changed = append(edit.Changed, remains)
	default:
		edit.Restart(remains)
	}
	return nil
}
