package catalog

import (
	"slices"

	"pcsm/replicate/sharding"
)

// A server neither drops nor hides the last index that serves a collection's shard key. With --shard-key the
// source knows of no such duty, so the copy may have an index of its own: the one that the server makes for the key,
// or the spare, where the source has taken the name or the fields of that one.

const spareName = "pcsm_shard_key"

// Supporting returns the indexes that can serve as a shard key's.
func (c *Collection) Supporting(key Spec) []Spec {
	return slices.DeleteFunc(c.WantedIndexes(false), func(index Spec) bool { return !Supports(index, key) })
}

// Supports says that an index can serve as a shard key's.
func Supports(index, key Spec) bool {
	return sharding.Leads(key, index.Sub("key")) &&
		!slices.ContainsFunc([]string{"sparse", "partialFilterExpression", "collation", "hidden"}, comparableIndex(index).Has)
}

// PlainIndex has no options.
func PlainIndex(name string, key Spec) Spec {
	return Spec(nil).With("v", LongValue(2)).With("key", key.Value()).With("name", TextValue(name))
}

// SpareIndex serves a shard key, and clashes with no index of the source.
func SpareIndex(key Spec) Spec { return PlainIndex(spareName, key.With(spareName, LongValue(1))) }

// KeyIndexes returns the indexes that the copy must have before it takes a key.
func (c *Collection) KeyIndexes(key Spec) []Spec {
	indexes := c.Supporting(key)
	clashes := func(index Spec) bool {
		return index.Name() == sharding.IndexName(key) || sharding.SameKey(index.Sub("key"), key)
	}
	if len(indexes) == 0 && slices.ContainsFunc(c.Indexes, clashes) {
		return []Spec{SpareIndex(key)}
	}
	return indexes
}

// NeedsKeyIndex says that the copy has to have an index for its key, whether or not the source has one.
// A hashed key can do without, at the price of its balancing. That is the user's choice where it is the source's key.
func (c *Collection) NeedsKeyIndex() bool {
	return !sharding.Hashed(c.TargetShardKey) || !sharding.SameKey(c.TargetShardKey, c.ShardKey)
}

// ServesOnlyTargetKey says that the copy has an index that the source lacks, because its key needs one.
func (c *Collection) ServesOnlyTargetKey(index Spec) bool {
	return Supports(index, c.TargetShardKey) && len(c.Supporting(c.TargetShardKey)) == 0 && c.NeedsKeyIndex()
}
