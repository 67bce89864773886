package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/sharding"
)

// WantedKey is the shard key that the copy should have, in terms of its stored documents; or nil.
func (c *Catalog) WantedKey(collection *Collection) Spec {
	if !c.Target.Info().Sharded {
		return nil
	}
	if given := c.Layout.KeyOf(collection.SourceName.Visible()); given != nil {
		return StoredKey(given, collection.Options)
	}
	return collection.ShardKey
}

// Follows says that the copy is sharded by the source's key, or by the one that that was refined from.
func (c *Collection) Follows() bool { return sharding.Leads(c.TargetShardKey, c.ShardKey) }

// StoredKey turns a time series' key into that of its buckets. Other keys stay as they are.
func StoredKey(key, options Spec) Spec { return TranslateKey(key, options, false) }

// TranslateKey turns a time series' key into that of its buckets, or with toVisible back.
func TranslateKey(key, options Spec, toVisible bool) Spec {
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

// ErrOtherKey means that the copy is sharded by another key than it should be.
var ErrOtherKey = errors.New("the shard key differs")

// CompareKey returns ErrOtherKey unless the copy has its wanted key, or one that finalize will refine to it.
func (c *Catalog) CompareKey(ctx context.Context, collection *Collection, final bool) error {
	wanted := c.WantedKey(collection)
	if wanted == nil {
		return nil // A person may shard on the target what pcsm has no key for.
	}
	onTarget, err := sharding.Read(ctx, c.Target, collection.TargetName().Namespace)
	if err != nil {
		return err
	}
	if !sharding.SameKey(onTarget.Key, wanted) && (final || !sharding.Leads(onTarget.Key, wanted)) {
		return ErrOtherKey
	}
	collection.TargetShardKey = Spec(onTarget.Key)
	return nil
}

// ObjectionToKey says why a copy of what the source lists cannot have a key; or "".
func (l Listed) ObjectionToKey(ctx context.Context, source *cluster.Cluster, key []byte) (string, error) {
	if l.UUID == NoUUID || l.Options.Flag("capped") {
		return "views and capped collections cannot be sharded", nil
	}
	key = StoredKey(key, l.Options)
	indexes, _, err := ListIndexes(ctx, source, l.Namespace)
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
