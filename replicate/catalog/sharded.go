package catalog

import (
	"context"
	"slices"

	"pcsm/replicate/change"
	"pcsm/replicate/sharding"
)

// Through mongos, schema events repeat for each shard, a chunk's first move to a shard shows as
// a create, and a collection keeps its name but not its UUID through movePrimary and resharding.

// named returns the collection or view of a name, or nil.
func (c *Catalog) named(ns change.Namespace, view bool) *Collection {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, collection := range c.byKey {
		if collection.Namespace == ns && collection.IsView() == view {
			return collection
		}
	}
	return nil
}

// MayBeMoved says that what is listed may be a known collection under a new UUID. If it is not, its own event will come.
func (c *Catalog) MayBeMoved(listed Listed) bool {
	return c.Source.Info().Sharded && listed.UUID != NoUUID && c.named(listed.Namespace, false) != nil
}

// AwaitsRebinding says that a sharded source lists, under a new UUID, a name that the catalog has.
// The stream will say whether it is the same collection.
func (c *Catalog) AwaitsRebinding(listed Listed) bool {
	return c.Source.Info().Sharded && listed.UUID != NoUUID && c.named(listed.Namespace, false) != nil
}

// rebind notes a new UUID. The source is read by it only once a description has confirmed it.
func (c *Collection) rebind(uuid change.UUID) {
	if uuid != c.Source && uuid != NoUUID {
		c.Former, c.Source = append(c.Former, c.Source), uuid
	}
	c.Described = false
}

// applySharded deals with what only a sharded source sends. It says whether the event was such.
func (c *Catalog) applySharded(ctx context.Context, event *change.Event, collection *Collection, edit *Edit) (bool, error) {
	details := Spec(event.Description())
	switch operation := event.Operation(); {
	case operation == "migrateChunkToNewShard", operation == "migrateLastChunkFromShard", operation == "reshardBegin",
		operation == "reshardBlockingWrites", operation == "reshardDoneCatchUp",
		event.Namespace().Name == "system.views": // movePrimary drops it; the views themselves have events.
		return true, nil
	case collection == nil || collection.IsView():
		return false, nil
	case operation == "create":
		if collection.Created && event.UUID != collection.Source && !slices.Contains(collection.Former, event.UUID) {
			collection.rebind(event.UUID)
			edit.Changed = append(edit.Changed, collection)
		} else if !collection.Created && event.UUID == collection.Source {
			edit.rebirth(collection) // A verify may have listed it ahead of the stream, and would not clone it.
		}
		return true, nil
	case operation == "drop":
		superseded := slices.Contains(collection.Former, event.UUID)
		return superseded || event.UUID != collection.Source && !collection.Created, nil
	case operation == "shardCollection":
		if err := c.checkNoBuild(ctx, collection); err != nil {
			return true, err
		}
		collection.ShardKey, collection.UniqueKey = details.Sub("shardKey").Without(), details.Flag("unique")
		edit.Changed = append(edit.Changed, collection)
		if !collection.Created || collection.Unarranged || collection.TwinKey != nil {
			return true, nil
		}
		return true, c.Arrange(ctx, collection)
	case operation == "refineCollectionShardKey":
		if err := c.checkNoBuild(ctx, collection); err != nil {
			return true, err
		}
		collection.ShardKey = details.Sub("shardKey").Without()
		edit.Changed = append(edit.Changed, collection)
		return true, c.refine(ctx, collection)
	case operation == "reshardCollection":
		return true, c.reshard(ctx, event, collection, edit)
	}
	return false, nil
}

// reshard also stands for moveCollection and unshardCollection.
func (c *Catalog) reshard(ctx context.Context, event *change.Event, collection *Collection, edit *Edit) error {
	uuid := change.UUIDOf(event.Description().Lookup("reshardUUID"))
	if slices.Contains(collection.Former, event.UUID) {
		return nil // Each donor says so.
	}
	key := Spec(event.Description()).Sub("shardKey").Without()
	// To unshard is to reshard by _id, so only a description tells which it was.
	unsure := sharding.SameKey(key, Spec(nil).With("_id", longValue(1)))
	follows := collection.Follows() && c.Wishes.KeyOf(collection.Visible()) == nil
	changesKey := unsure || !sharding.SameKey(key, collection.ShardKey)
	collection.rebind(uuid)
	if collection.ShardKey != nil {
		collection.ShardKey = key
	}
	if !follows || !changesKey {
		// The index for the new key is made under the name of a temporary collection.
		if !unsure && len(collection.supporting(key)) == 0 {
			collection.Indexes, collection.IndexesPending = append(slices.Clone(collection.Indexes), keyIndex(key)), collection.Created
		}
		edit.Changed = append(edit.Changed, collection)
		return nil
	}
	// A clone is resumable and fenced. Resharding the twin would be neither, and copies as much.
	edit.rebirth(collection)
	return c.Drop(ctx, collection)
}

// recheck schedules a clone of whatever the source now has under the name of something just dropped.
// If that was created later, the clone waits for its event. If not, the drop was
// only that of a copy that a movePrimary, finished or aborted, left behind.
func (c *Catalog) recheck(ctx context.Context, ns change.Namespace, edit *Edit) error {
	listed, err := Lookup(ctx, c.Source, ns)
	if err != nil || listed == nil {
		return err
	}
	if known := c.WithUUID(listed.Namespace, listed.UUID); known != nil && !slices.Contains(edit.Removed, known) {
		return nil
	}
	now, err := c.Source.Now(ctx)
	edit.rebirth(listed.Collection(now))
	return err
}
