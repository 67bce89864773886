package catalog

import (
	"context"
	"errors"
	"slices"
	"strings"

	"pcsm/replicate/sharding"
)

// Compare says how the copy's options and indexes differ from the source's.
// final says that finalize has restored unique and TTL behaviour.
func (c *Catalog) Compare(ctx context.Context, collection *Collection, onTarget Listed, final bool) ([]string, error) {
	if collection.Shared {
		return c.compareShared(ctx, collection, onTarget)
	}
	var found []string
	if names := slices.DeleteFunc(c.OptionDifferences(collection, onTarget, final), collection.Deferred.Options.Has); len(names) > 0 {
		found = append(found, "options differ: "+strings.Join(names, ", "))
	}
	if collection.IsView() || onTarget.UUID == NoUUID {
		return found, nil
	}
	if err := c.CompareKey(ctx, collection, final); errors.Is(err, ErrOtherKey) {
		found = append(found, err.Error())
	} else if err != nil {
		return nil, err
	}
	have, _, err := ListIndexes(ctx, c.Target, onTarget.Namespace)
	have = slices.DeleteFunc(have, func(index Spec) bool { return slices.Contains(collection.Deferred.DroppedIndexes, index.Name()) })
	if !final {
		have = collection.WithoutParking(have)
	}
	wanted := collection.WantedIndexes(final)
	for _, want := range wanted {
		switch index := IndexNamed(have, want.Name()); {
		case index == nil && (!collection.IndexesPending || collection.AbortedBuilds > 0):
			found = append(found, "index "+want.Name()+" is missing")
		case index == nil, SameIndex(index, want), collection.IndexesPending && SameButHidden(index, want):
		default:
			found = append(found, "index "+want.Name()+" differs")
		}
	}
	for _, index := range have {
		untilBuilt := collection.IndexesPending && Supports(index, collection.TargetShardKey)
		if IndexNamed(wanted, index.Name()) == nil && !collection.ServesOnlyTargetKey(index) && !untilBuilt {
			found = append(found, "index "+index.Name()+" is extra")
		}
	}
	return found, err
}

// compareShared asks only that a Shared copy has the source's indexes. It learns the copy's shard key.
func (c *Catalog) compareShared(ctx context.Context, collection *Collection, onTarget Listed) (found []string, err error) {
	sharded, err := sharding.Read(ctx, c.Target, onTarget.Namespace)
	if err != nil {
		return nil, err
	}
	collection.TargetShardKey = Spec(sharded.Key)
	have, _, err := ListIndexes(ctx, c.Target, onTarget.Namespace)
	for _, want := range collection.Indexes {
		if !slices.ContainsFunc(have, func(index Spec) bool { return SameButHidden(index, want) }) && !Supports(want, collection.ShardKey) {
			found = append(found, "index "+want.Name()+" is missing or differs; make it yourself, as the target's collection has others' documents too")
		}
	}
	return found, err
}

// OptionDifferences names the options in which the copy differs.
func (c *Catalog) OptionDifferences(collection *Collection, onTarget Listed, final bool) []string {
	return differences(comparableOptions(c.TargetOptions(collection), final), comparableOptions(onTarget.Options, true))
}
