package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/sharding"
)

func (c *Catalog) arranger() sharding.Arranger {
	return sharding.Arranger{Source: c.Source, Target: c.Target, Layout: c.Layout, Admin: c.admin}
}

// admin runs a command that changes the layout. The server makes those durable by itself.
func (c *Catalog) admin(ctx context.Context, command cluster.Doc) error {
	if err := c.held.Check(ctx); err != nil {
		return err
	}
	_, err := c.Target.Run(ctx, "admin", command)
	return err
}

// WantedKey is the shard key that the twin should have, in terms of its stored documents; or nil.
func (c *Catalog) WantedKey(collection *Collection) Spec {
	if !c.Target.Info().Sharded {
		return nil
	}
	if given := c.Layout.KeyOf(collection.Visible()); given != nil {
		return StoredKey(given, collection.Options)
	}
	return collection.ShardKey
}

// Follows says that the twin is sharded by the source's key, or by the one that that was refined from.
func (c *Collection) Follows() bool { return sharding.Leads(c.TargetShardKey, c.ShardKey) }

// StoredKey turns a time series' key into that of its buckets. Other keys stay as they are.
func StoredKey(key, options Spec) Spec { return translateKey(key, options, false) }

func translateKey(key, options Spec, toVisible bool) Spec {
	timeField, isSeries := options.Get("timeseries", "timeField").StringValueOK()
	if !isSeries {
		return key
	}
	metaField, _ := options.Get("timeseries", "metaField").StringValueOK()
	pairs := [][2]string{{timeField, "control.min." + timeField}, {metaField, "meta"}}
	var translated Spec
	for name, value := range rawbson.Fields(key) {
		for _, pair := range pairs {
			if toVisible {
				slices.Reverse(pair[:])
			}
			if rest, found := strings.CutPrefix(name, pair[0]); found && (rest == "" || rest[0] == '.') {
				name = pair[1] + rest
				break
			}
		}
		translated = translated.With(name, value)
	}
	return translated
}

// Arrange shards the twin as it should be. An empty one is also split and spread.
func (c *Catalog) Arrange(ctx context.Context, collection *Collection) error {
	key := c.WantedKey(collection)
	if key == nil {
		return nil
	}
	// A shard takes part in one migration at a time.
	c.arranging.Lock()
	defer c.arranging.Unlock()
	given := c.Layout.KeyOf(collection.Visible()) != nil
	zoned := false
	twin, err := sharding.Read(ctx, c.Target, collection.Namespace)
	if err == nil && sharding.SameKey(key, collection.ShardKey) {
		zoned, err = c.copyZones(ctx, collection)
	}
	unique := collection.UniqueKey && sharding.SameKey(key, collection.ShardKey)
	if err == nil {
		err = c.shard(ctx, collection, key, unique, twin.Key != nil)
	}
	if err != nil {
		return fmt.Errorf("shard it: %w", err)
	}
	collection.TargetShardKey, collection.FirstTargetShardKey = key, key
	full, err := collection.twin().HoldsDocuments(ctx, c.Target)
	if err == nil && !full && !zoned {
		err = c.arranger().Spread(ctx, collection.Namespace, key, !given)
	}
	if err == nil {
		err = c.dropOwnKeyIndexes(ctx, collection)
	}
	return err
}

// copyZones does nothing if the source has since dropped the collection or resharded it, as the stream will say.
func (c *Catalog) copyZones(ctx context.Context, collection *Collection) (bool, error) {
	now, err := sharding.Find(ctx, c.Source, collection.Namespace, collection.Source)
	if err != nil || !sharding.Leads(collection.ShardKey, now.Key) {
		return false, err
	}
	return c.arranger().CopyZones(ctx, now, collection.Namespace, collection.ShardKey)
}

func (c *Catalog) shard(ctx context.Context, collection *Collection, key Spec, unique, already bool) error {
	fields := bson.M{"key": translateKey(key, collection.Options, true).Raw(), "unique": unique}
	if collection.Collated() {
		fields["collation"] = bson.M{"locale": "simple"}
	}
	return c.withKeyIndex(ctx, collection, key, unique, func(more bson.M) error {
		if already {
			return nil // An earlier attempt may have been cut short with the index still prepared.
		}
		return c.admin(ctx, cluster.Command("shardCollection", collection.Visible().String()).With(fields).With(more))
	})
}

// withKeyIndex runs a command that gives the twin a key, with the indexes and the further fields that the server wants for it.
func (c *Catalog) withKeyIndex(ctx context.Context, collection *Collection, key Spec, unique bool, run func(more bson.M) error) error {
	have, _, err := listIndexes(ctx, c.Target, collection.Namespace)
	if err != nil {
		return err
	}
	indexes := collection.keyIndexes(key)
	// By name, since finalize may have made one unique again.
	missing := slices.DeleteFunc(slices.Clone(indexes), func(index Spec) bool { return named(have, index.Name()) != nil })
	if err := c.createIndexes(ctx, collection, missing); err != nil {
		return err
	}
	exact := slices.IndexFunc(indexes, func(index Spec) bool { return sharding.SameKey(key, index.Sub("key")) })
	if !unique || exact < 0 || named(have, indexes[exact].Name()).Flag("unique") {
		return run(nil)
	}
	// The server accepts a unique key whose index is only prepared to be unique.
	prepare := func(on bool) error {
		return c.modifyIndex(ctx, collection, indexes[exact].Name(), bson.M{"prepareUnique": on})
	}
	if err := prepare(true); err != nil {
		return err
	}
	if err := run(bson.M{"enforceUniquenessCheck": false}); err != nil {
		return err
	}
	return prepare(false)
}

// refine extends the twin's key to the source's.
func (c *Catalog) refine(ctx context.Context, collection *Collection) error {
	if !collection.Follows() || sharding.SameKey(collection.TargetShardKey, c.WantedKey(collection)) {
		return nil
	}
	fields := bson.M{"key": collection.ShardKey.Raw()}
	err := c.withKeyIndex(ctx, collection, collection.ShardKey, collection.UniqueKey, func(more bson.M) error {
		return c.admin(ctx, cluster.Command("refineCollectionShardKey", collection.String()).With(fields).With(more))
	})
	if err == nil {
		collection.TargetShardKey = collection.ShardKey
	}
	return err
}

// catchUpKey learns of a refined key by asking, since 6.0 sends no event for it.
func (c *Catalog) catchUpKey(ctx context.Context, collection *Collection) error {
	now, err := sharding.Read(ctx, c.Source, collection.Namespace)
	if err != nil || !sharding.Leads(collection.ShardKey, now.Key) {
		return err
	}
	if len(collection.supporting(Spec(now.Key))) > 0 {
		collection.ShardKey = Spec(now.Key)
	}
	return c.refine(ctx, collection)
}

// ReconcileLayout brings in the changes of key and zones for which there are no events.
func (c *Catalog) ReconcileLayout(ctx context.Context, collection *Collection) error {
	if !collection.Follows() {
		return nil
	}
	err := c.catchUpKey(ctx, collection)
	if err == nil && sharding.SameKey(collection.TargetShardKey, collection.ShardKey) {
		_, err = c.copyZones(ctx, collection)
	}
	return err
}

// Mirror parts the twin's chunks as the source's are parted.
func (c *Catalog) Mirror(ctx context.Context, collection *Collection) error {
	if !collection.Follows() {
		return nil
	}
	return c.arranger().Mirror(ctx, collection.Namespace)
}

var errOtherKey = errors.New("the shard key differs")

// compareKey returns errOtherKey unless the twin has its wanted key, or one that finalize will refine to it.
func (c *Catalog) compareKey(ctx context.Context, collection *Collection, final bool) error {
	wanted := c.WantedKey(collection)
	if wanted == nil {
		return nil // A person may shard on the target what pcsm has no key for.
	}
	twin, err := sharding.Read(ctx, c.Target, collection.Namespace)
	if err != nil {
		return err
	}
	if !sharding.SameKey(twin.Key, wanted) && (final || !sharding.Leads(twin.Key, wanted)) {
		return errOtherKey
	}
	collection.TargetShardKey = Spec(twin.Key)
	return nil
}

// ObjectionToKey says why a twin of what the source lists cannot have a key; or "".
func (l Listed) ObjectionToKey(ctx context.Context, source *cluster.Cluster, key []byte) (string, error) {
	if l.UUID == NoUUID || l.Options.Flag("capped") {
		return "views and capped collections cannot be sharded", nil
	}
	key = StoredKey(key, l.Options)
	indexes, _, err := listIndexes(ctx, source, l.Namespace)
	if err != nil {
		return "", err
	}
	for _, index := range indexes {
		if index.Flag("unique") && (!sharding.BeginsWithFields(index.Sub("key"), key) || comparableIndex(index).Has("collation")) {
			return fmt.Sprintf("its unique index %s has a collation or does not begin with the key, so finalize could not restore it", index.Name()), nil
		}
	}
	own, err := sharding.Read(ctx, source, l.Namespace)
	if err != nil || sharding.SameKey(own.Key, key) {
		return "", err
	}
	ranges, err := sharding.ZoneRanges(ctx, source)
	if slices.ContainsFunc(ranges, func(r sharding.ZoneRange) bool { return r.Namespace == l.String() }) {
		return "its zone ranges are in terms of the source's key", err
	}
	return "", err
}
