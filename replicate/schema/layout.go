package schema

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/sharding"
)

func (e *Editor) arranger() sharding.Arranger {
	return sharding.Arranger{Source: e.Source, Target: e.Target, Layout: e.Layout, Admin: e.admin}
}

// admin runs a command that changes the layout. The server makes those durable by itself.
func (e *Editor) admin(ctx context.Context, command cluster.Doc) error {
	if err := e.held.Check(ctx); err != nil {
		return err
	}
	_, err := e.Target.Run(ctx, "admin", command)
	return err
}

// Arrange shards the copy as it should be. An empty one is also split and spread.
func (e *Editor) Arrange(ctx context.Context, collection *catalog.Collection) error {
	key := e.WantedKey(collection)
	if key == nil {
		return nil
	}
	// A shard takes part in one migration at a time.
	e.arranging.Lock()
	defer e.arranging.Unlock()
	given := e.Layout.KeyOf(collection.SourceName.Visible()) != nil
	zoned := false
	onTarget, err := sharding.Read(ctx, e.Target, collection.TargetName().Namespace)
	if err == nil && sharding.SameKey(key, collection.ShardKey) {
		zoned, err = e.copyZones(ctx, collection)
	}
	unique := collection.UniqueKey && sharding.SameKey(key, collection.ShardKey)
	if err == nil {
		err = e.shard(ctx, collection, key, unique, onTarget.Key != nil)
	}
	if err != nil {
		return fmt.Errorf("shard it: %w", err)
	}
	collection.TargetShardKey, collection.FirstTargetShardKey = key, key
	full, err := collection.Copy().HoldsDocuments(ctx, e.Target)
	if err == nil && !full && !zoned {
		err = e.arranger().Spread(ctx, collection.SourceName.Namespace, collection.TargetName().Namespace, key, !given)
	}
	if err == nil {
		err = e.dropOwnKeyIndexes(ctx, collection)
	}
	return err
}

// copyZones does nothing if the source has since dropped the collection or resharded it, as the stream will say.
func (e *Editor) copyZones(ctx context.Context, collection *catalog.Collection) (bool, error) {
	now, err := sharding.Find(ctx, e.Source, collection.SourceName.Namespace, collection.Source)
	if err != nil || !sharding.Leads(collection.ShardKey, now.Key) {
		return false, err
	}
	return e.arranger().CopyZones(ctx, now, collection.TargetName().Namespace, collection.ShardKey)
}

func (e *Editor) shard(ctx context.Context, collection *catalog.Collection, key catalog.Spec, unique, already bool) error {
	fields := bson.M{"key": catalog.TranslateKey(key, collection.Options, true).Raw(), "unique": unique}
	if collection.Collated() {
		fields["collation"] = bson.M{"locale": "simple"}
	}
	return e.withKeyIndex(ctx, collection, key, unique, func(more bson.M) error {
		if already {
			return nil // An earlier attempt may have been cut short with the index still prepared.
		}
		return e.admin(ctx, cluster.Command("shardCollection", collection.TargetName().Visible().String()).With(fields).With(more))
	})
}

// withKeyIndex runs a command that gives the copy a key, with the indexes and the further fields that the server wants for it.
func (e *Editor) withKeyIndex(ctx context.Context, collection *catalog.Collection, key catalog.Spec, unique bool, run func(more bson.M) error) error {
	have, _, err := catalog.ListIndexes(ctx, e.Target, collection.TargetName().Namespace)
	if err != nil {
		return err
	}
	indexes := collection.KeyIndexes(key)
	// By name, since finalize may have made one unique again.
	missing := slices.DeleteFunc(slices.Clone(indexes), func(index catalog.Spec) bool { return catalog.IndexNamed(have, index.Name()) != nil })
	if err := e.createIndexes(ctx, collection, missing); err != nil {
		return err
	}
	exact := slices.IndexFunc(indexes, func(index catalog.Spec) bool { return sharding.SameKey(key, index.Sub("key")) })
	if !unique || exact < 0 || catalog.IndexNamed(have, indexes[exact].Name()).Flag("unique") {
		return run(nil)
	}
	// The server accepts a unique key whose index is only prepared to be unique.
	prepare := func(on bool) error {
		return e.modifyIndex(ctx, collection, indexes[exact].Name(), bson.M{"prepareUnique": on})
	}
	if err := prepare(true); err != nil {
		return err
	}
	if err := run(bson.M{"enforceUniquenessCheck": false}); err != nil {
		return err
	}
	return prepare(false)
}

// refine extends the copy's key to the source's.
func (e *Editor) refine(ctx context.Context, collection *catalog.Collection) error {
	if !collection.Follows() || collection.Shared || sharding.SameKey(collection.TargetShardKey, e.WantedKey(collection)) {
		return nil
	}
	fields := bson.M{"key": collection.ShardKey.Raw()}
	err := e.withKeyIndex(ctx, collection, collection.ShardKey, collection.UniqueKey, func(more bson.M) error {
		return e.admin(ctx, cluster.Command("refineCollectionShardKey", collection.TargetName().String()).With(fields).With(more))
	})
	if err == nil {
		collection.TargetShardKey = collection.ShardKey
	}
	return err
}

// catchUpKey learns of a refined key by asking, since 6.0 sends no event for it.
func (e *Editor) catchUpKey(ctx context.Context, collection *catalog.Collection) error {
	now, err := sharding.Read(ctx, e.Source, collection.SourceName.Namespace)
	if err != nil || !sharding.Leads(collection.ShardKey, now.Key) {
		return err
	}
	if len(collection.Supporting(catalog.Spec(now.Key))) > 0 {
		collection.ShardKey = catalog.Spec(now.Key)
	}
	return e.refine(ctx, collection)
}

// ReconcileLayout brings in the changes of key and zones for which there are no events.
func (e *Editor) ReconcileLayout(ctx context.Context, collection *catalog.Collection) error {
	if !collection.Follows() {
		return nil
	}
	err := e.catchUpKey(ctx, collection)
	if err == nil && sharding.SameKey(collection.TargetShardKey, collection.ShardKey) {
		_, err = e.copyZones(ctx, collection)
	}
	return err
}

// Mirror parts the copy's chunks as the source's are parted.
func (e *Editor) Mirror(ctx context.Context, collection *catalog.Collection) error {
	if !collection.Follows() || collection.Shared {
		return nil
	}
	return e.arranger().Mirror(ctx, collection.SourceName.Namespace, collection.TargetName().Namespace)
}
