package catalog

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/sharding"
)

// Through mongos, schema events repeat for each shard, a chunk's first move to a shard shows as
// a create, and a collection keeps its name but not its UUID through movePrimary and resharding.
//
// So the catalog of a sharded source goes by name, and has one entry for each. An entry without a twin
// stands for whatever has the name once the stream has passed its description. It gives way to any
// event that takes the name, since what it was listed for then has an event of its own to come.

// HoldsName says that only the stream can tell whether what a sharded source lists is new to the catalog.
func (c *Catalog) HoldsName(listed Listed) bool {
	return c.Source.Info().Sharded && c.named(listed.Namespace) != nil
}

// HasHad says that the collection has, or may have had, a UUID on the source.
func (c *Collection) HasHad(uuid change.UUID) bool {
	return uuid == c.Source || slices.Contains(c.Former, uuid)
}

// rebind notes a new UUID. The source is read by it only once a description has confirmed it.
func (c *Collection) rebind(uuid change.UUID) {
	if uuid != c.Source && uuid != NoUUID {
		c.Former, c.Source = c.uuidsBut(uuid), uuid
	}
	c.Described = false
}

func (c *Collection) uuidsBut(uuid change.UUID) []change.UUID {
	return slices.DeleteFunc(append(slices.Clone(c.Former), c.Source), func(own change.UUID) bool { return own == uuid })
}

// applySharded deals with what only a sharded source sends. It says whether the event was such.
func (c *Catalog) applySharded(ctx context.Context, event *change.Event, collection *Collection, edit *Edit) (bool, error) {
	details := Spec(event.Description())
	switch operation := event.Operation(); {
	case operation == "migrateChunkToNewShard", operation == "migrateLastChunkFromShard", operation == "reshardBegin",
		operation == "reshardBlockingWrites", operation == "reshardDoneCatchUp":
		return true, nil
	case event.Namespace().Name == "system.views":
		return true, c.dropLostViews(ctx, event.Namespace().DB, edit)
	case operation == "create":
		return true, c.createSharded(ctx, event, collection, edit)
	case operation == "rename":
		renamed := c.named(event.RenamedTo())
		return renamed != nil && renamed.Created && renamed.HasHad(event.UUID), nil
	case collection == nil || collection.IsView():
		return false, nil
	case operation == "drop":
		return true, c.dropSharded(ctx, event, collection, edit)
	case operation == "shardCollection":
		if err := c.checkNoBuild(ctx, collection); err != nil {
			return true, err
		}
		collection.ShardKey, collection.UniqueKey = details.Sub("shardKey").Without(), details.Flag("unique")
		edit.Changed = append(edit.Changed, collection)
		if !collection.Created || collection.Unarranged || collection.TargetShardKey != nil {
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
	if collection.HasHad(uuid) {
		return nil // Each donor says so.
	}
	key := Spec(event.Description()).Sub("shardKey").Without()
	// To unshard is to reshard by _id, so only a description tells which it was.
	unsure := sharding.SameKey(key, Spec(nil).With("_id", longValue(1)))
	follows := collection.Follows() && c.Layout.KeyOf(collection.Visible()) == nil
	changesKey := unsure || !sharding.SameKey(key, collection.ShardKey)
	collection.rebind(uuid)
	if collection.ShardKey != nil {
		collection.ShardKey = key
	}
	if !follows || !changesKey {
		edit.Changed = append(edit.Changed, collection)
		if unsure || len(collection.supporting(key)) > 0 {
			return nil
		}
		return c.learnKeyIndex(ctx, collection, key)
	}
	// A clone is resumable and fenced. Resharding the twin would be neither, and copies as much.
	edit.restart(collection)
	return c.Drop(ctx, collection)
}

// learnKeyIndex adds the index for a new key, whose event bore the name of a temporary collection.
func (c *Catalog) learnKeyIndex(ctx context.Context, collection *Collection, key Spec) error {
	index := plainIndex(sharding.IndexName(translateKey(key, collection.Options, true)), key)
	// That of a time series can have other fields than the key.
	now, _, err := listIndexes(ctx, c.Source, collection.Namespace)
	if err != nil && !cluster.HasCode(err, cluster.NamespaceNotFound, cluster.NotOnViews) {
		return err
	}
	if listed := named(now, index.Name()); supports(listed, key) {
		index = listed
	}
	collection.Indexes, collection.IndexesPending = append(slices.Clone(collection.Indexes), index), collection.Created
	return nil
}

// dropLostViews follows a drop of the views' store, which a movePrimary also does to the copy that it leaves behind.
func (c *Catalog) dropLostViews(ctx context.Context, db string, edit *Edit) error {
	kept, err := listDatabase(ctx, c.Source, db, bson.M{"type": "view"})
	if err != nil {
		return err
	}
	return c.dropViews(ctx, db, kept, edit)
}

// createSharded makes an empty twin only of what is sure to be new: a movePrimary's create comes with no inserts.
func (c *Catalog) createSharded(ctx context.Context, event *change.Event, collection *Collection, edit *Edit) error {
	ns := event.Namespace()
	switch sameName := c.named(ns); {
	case event.UUID == NoUUID, collection == nil && c.WithUUID(ns, event.UUID) == nil:
		return c.create(ctx, event, sameName, edit)
	case collection == nil:
		// It was listed under a name that it has yet to take.
		edit.restart(newCollection(ns, event.UUID, nil))
		if sameName != nil {
			return c.remove(ctx, sameName, edit)
		}
	case !collection.Created:
		collection.Namespace = ns
		collection.rebind(event.UUID)
		edit.restart(collection) // A verify may have listed it ahead of the stream, and would not clone it.
	case !collection.HasHad(event.UUID):
		collection.rebind(event.UUID)
		edit.Changed = append(edit.Changed, collection)
	}
	return nil
}

// dropSharded cannot tell by the event whether the collection went, or only the copy that a movePrimary,
// finished or aborted, left behind. So the twin stays only if the source still has the collection.
func (c *Catalog) dropSharded(ctx context.Context, event *change.Event, collection *Collection, edit *Edit) error {
	survivor, err := c.lookupUUIDs(ctx, collection.DB, collection.uuidsBut(event.UUID))
	if err != nil {
		return err
	}
	if survivor != nil {
		collection.rebind(survivor.UUID)
		edit.Changed = append(edit.Changed, collection)
		return nil
	}
	if err := c.remove(ctx, collection, edit); err != nil {
		return err
	}
	// It may live on under a UUID that is not known yet, or have further events before its true end.
	if collection.Skipped == "" {
		edit.restart(newCollection(collection.Namespace, event.UUID, nil))
	}
	return nil
}
