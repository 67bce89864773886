package catalog

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Compare says how the twin's options and indexes differ from the source's.
// final says that finalize has restored unique and TTL behaviour.
func (c *Catalog) Compare(ctx context.Context, collection *Collection, twin Listed, final bool) ([]string, error) {
	var found []string
	if names := optionDifferences(collection, twin, final); len(names) > 0 {
		found = append(found, "options differ: "+strings.Join(names, ", "))
	}
	if collection.IsView() || twin.UUID == NoUUID {
		return found, nil
	}
	if err := c.compareKey(ctx, collection, final); errors.Is(err, errOtherKey) {
		found = append(found, err.Error())
	} else if err != nil {
		return nil, err
	}
	have, _, err := listIndexes(ctx, c.Target, twin.Namespace)
	wanted := collection.wantedIndexes(final)
	for _, want := range wanted {
		if index := named(have, want.Name()); index == nil && !collection.IndexesPending {
			found = append(found, "index "+want.Name()+" is missing")
		} else if index != nil && !sameIndex(index, want) {
			found = append(found, "index "+want.Name()+" differs")
		}
	}
	for _, index := range have {
		untilBuilt := collection.IndexesPending && supports(index, collection.TargetShardKey)
		if named(wanted, index.Name()) == nil && !collection.servesOnlyTargetKey(index) && !untilBuilt {
			found = append(found, "index "+index.Name()+" is extra")
		}
	}
	return found, err
}

func optionDifferences(collection *Collection, twin Listed, final bool) []string {
	return differences(comparableOptions(collection.Options, final), comparableOptions(twin.Options, true))
}

// Mend gives the twin the source's options, and drops the indexes that it should not have.
// It returns false if that takes a new collection.
func (c *Catalog) Mend(ctx context.Context, collection *Collection, twin Listed) (bool, error) {
	if err := c.compareKey(ctx, collection, false); errors.Is(err, errOtherKey) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	wanted, fields := collection.Options.fields(), bson.M{}
	for _, name := range optionDifferences(collection, twin, false) {
		switch {
		case name == "expireAfterSeconds":
			fields[name] = "off"
		case !defaultOptions.Has(name):
			return false, nil
		case collection.Options.Has(name):
			fields[name] = wanted[name]
		default:
			fields[name] = defaultOptions.fields()[name]
		}
	}
	if len(fields) > 0 {
		if err := c.collMod(ctx, collection, fields); err != nil {
			return false, err
		}
	}
	if collection.IsView() {
		return true, nil
	}
	have, _, err := listIndexes(ctx, c.Target, collection.Namespace)
	if err != nil {
		return false, err
	}
	indexes := collection.wantedIndexes(false)
	for _, index := range have {
		// Those that serve the key are left to the next build, which knows how to replace them.
		kept := supports(index, collection.TargetShardKey) && (len(indexes) > 0 || collection.needsKeyIndex())
		if !kept && !slices.ContainsFunc(indexes, func(want Spec) bool { return sameIndex(index, want) }) {
			if err := c.dropIndex(ctx, collection, index.Name()); err != nil {
				return false, err
			}
		}
	}
	collection.IndexesPending = len(indexes) > 0
	return true, nil
}
