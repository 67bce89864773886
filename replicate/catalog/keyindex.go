package catalog

import (
	"context"
	"slices"

	"pcsm/replicate/sharding"
)

// A server neither drops nor hides the last index that serves a collection's shard key. With --shard-key the
// source knows of no such duty, so the twin may have an index of its own: the one that the server makes for the key,
// or the spare, where the source has taken the name or the fields of that one.

const spareName = "pcsm_shard_key"

// supporting returns the indexes that can serve as a shard key's.
func (c *Collection) supporting(key Spec) []Spec {
	return slices.DeleteFunc(c.wantedIndexes(false), func(index Spec) bool { return !supports(index, key) })
}

func supports(index, key Spec) bool {
	return sharding.Leads(key, index.Sub("key")) &&
		!slices.ContainsFunc([]string{"sparse", "partialFilterExpression", "collation", "hidden"}, comparableIndex(index).Has)
}

func plainIndex(name string, key Spec) Spec {
	return Spec(nil).With("v", longValue(2)).With("key", key.value()).With("name", textValue(name))
}

func spareIndex(key Spec) Spec { return plainIndex(spareName, key.With(spareName, longValue(1))) }

// keyIndexes returns the indexes that the twin must have before it takes a key.
func (c *Collection) keyIndexes(key Spec) []Spec {
	indexes := c.supporting(key)
	clashes := func(index Spec) bool {
		return index.Name() == sharding.IndexName(key) || sharding.SameKey(index.Sub("key"), key)
	}
	if len(indexes) == 0 && slices.ContainsFunc(c.Indexes, clashes) {
		return []Spec{spareIndex(key)}
	}
	return indexes
}

// needsKeyIndex says that the twin has to have an index for its key, whether or not the source has one.
// A hashed key can do without, at the price of its balancing. That is the user's choice where it is the source's key.
func (c *Collection) needsKeyIndex() bool {
	return !sharding.Hashed(c.TargetShardKey) || !sharding.SameKey(c.TargetShardKey, c.ShardKey)
}

// servesOnlyTargetKey says that the twin has an index that the source lacks, because its key needs one.
func (c *Collection) servesOnlyTargetKey(index Spec) bool {
	return supports(index, c.TargetShardKey) && len(c.supporting(c.TargetShardKey)) == 0 && c.needsKeyIndex()
}

// buildSpareKeyIndex lets one of the twin's indexes be dropped or hidden, by building the spare if no other serves the key.
func (c *Catalog) buildSpareKeyIndex(ctx context.Context, collection *Collection, index Spec) error {
	if !supports(index, collection.TargetShardKey) || !collection.needsKeyIndex() {
		return nil
	}
	have, _, err := listIndexes(ctx, c.Target, collection.Namespace)
	if err != nil || slices.ContainsFunc(have, func(other Spec) bool {
		return other.Name() != index.Name() && supports(other, collection.TargetShardKey)
	}) {
		return err
	}
	return c.createIndexes(ctx, collection, []Spec{spareIndex(collection.TargetShardKey)})
}

// removeIndex is dropIndex for one that may serve the twin's key.
func (c *Catalog) removeIndex(ctx context.Context, collection *Collection, index Spec) error {
	if err := c.buildSpareKeyIndex(ctx, collection, index); err != nil {
		return err
	}
	return c.dropIndex(ctx, collection, index.Name())
}

// dropOwnKeyIndexes leaves the twin's key to the source's indexes, where those will do.
func (c *Catalog) dropOwnKeyIndexes(ctx context.Context, collection *Collection) error {
	if collection.TargetShardKey == nil {
		return nil
	}
	have, _, err := listIndexes(ctx, c.Target, collection.Namespace)
	for _, index := range have {
		if err == nil && supports(index, collection.TargetShardKey) && named(collection.Indexes, index.Name()) == nil && !collection.servesOnlyTargetKey(index) {
			err = c.dropIndex(ctx, collection, index.Name())
		}
	}
	return err
}
