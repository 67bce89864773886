package schema

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
)

// Mend gives the copy the source's options, and drops the indexes that it should not have.
// It returns false if that takes a new collection.
func (e *Editor) Mend(ctx context.Context, collection *catalog.Collection, onTarget catalog.Listed) (bool, error) {
	if collection.Shared {
		return true, nil
	}
	if err := e.CompareKey(ctx, collection, false); errors.Is(err, catalog.ErrOtherKey) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	wanted, fields := collection.Options.Fields(), bson.M{}
	for _, name := range e.OptionDifferences(collection, onTarget, false) {
		switch {
		case name == "expireAfterSeconds":
			fields[name] = "off"
		case !catalog.DefaultOptions.Has(name):
			return false, nil
		case collection.Options.Has(name):
			fields[name] = wanted[name]
		default:
			fields[name] = catalog.DefaultOptions.Fields()[name]
		}
	}
	if len(fields) > 0 {
		if err := e.collMod(ctx, collection, fields); err != nil {
			return false, err
		}
	}
	if collection.IsView() {
		return true, nil
	}
	have, _, err := catalog.ListIndexes(ctx, e.Target, collection.TargetName().Namespace)
	if err != nil {
		return false, err
	}
	indexes := collection.WantedIndexes(false)
	for _, index := range collection.WithoutParking(have) {
		// Those that serve the key are left to the next build, which knows how to replace them.
		kept := catalog.Supports(index, collection.TargetShardKey) && (len(indexes) > 0 || collection.NeedsKeyIndex())
		if !kept && !slices.ContainsFunc(indexes, func(want catalog.Spec) bool { return catalog.SameIndex(index, want) }) {
			if err := e.dropIndex(ctx, collection, index.Name()); err != nil {
				return false, err
			}
		}
	}
	collection.IndexesPending = len(indexes) > 0
	return true, nil
}
