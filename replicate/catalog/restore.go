package catalog

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// NeedsRestoring says that finalize has work to do on the twin.
func (c *Collection) NeedsRestoring() bool {
	return c.Created && (c.IndexesPending || c.TwinKey != nil || c.Options.Has("expireAfterSeconds") ||
		slices.ContainsFunc(c.Indexes, func(index Spec) bool { return !sameIndex(index, suspended(index)) }))
}

// Restore gives the twin the source's unique and TTL behaviour, and any index that it lacks.
// What the server refuses goes into Unrestored.
func (c *Catalog) Restore(ctx context.Context, collection *Collection, withSource bool) error {
	collection.Unrestored, collection.IndexesPending = nil, false
	attempt := func(name, keys string, err error) error {
		if err == nil || cluster.Transient(err) || errors.Is(err, lease.ErrDeposed) || errors.Is(err, lease.ErrDeadline) {
			return err
		}
		collection.Unrestored = append(collection.Unrestored, IndexFault{Name: name, Keys: keys, Reason: err.Error()})
		return nil
	}
	have, listErr := c.awaitBuilds(ctx, collection)
	// Conversions go before builds: a suspended index stands in the way of its plain double.
	indexes := slices.Clone(collection.Indexes)
	slices.SortStableFunc(indexes, func(a, b Spec) int { return buildOrder(have, a) - buildOrder(have, b) })
	for _, index := range indexes {
		err := listErr
		if err == nil {
			err = c.restoreIndex(ctx, collection, named(have, index.Name()), index)
		}
		if err := attempt(index.Name(), change.Describe(index.Get("key")), err); err != nil {
			return err
		}
	}
	if withSource && collection.TwinKey != nil {
		key := change.Describe(collection.TwinKey.value())
		if err := attempt("(shard key and zones)", key, c.ReconcileLayout(ctx, collection)); err != nil {
			return err
		}
	}
	if !collection.Options.Has("expireAfterSeconds") {
		return nil
	}
	expiry := bson.M{"expireAfterSeconds": collection.Options.fields()["expireAfterSeconds"]}
	return attempt("_id_", `{"_id":1}`, c.collMod(ctx, collection, expiry))
}

func buildOrder(have []Spec, index Spec) int {
	if named(have, index.Name()) != nil {
		return 0
	}
	return 1
}

func (c *Catalog) restoreIndex(ctx context.Context, collection *Collection, have, want Spec) error {
	if have != nil && sameIndex(have, want) {
		return nil
	}
	// collMod cannot give a time series' index an expiry.
	if have == nil || !sameIndex(suspended(have), suspended(want)) || collection.TimeSeries() {
		if err := c.dropIndex(ctx, collection, want.Name()); err != nil {
			return err
		}
		return c.createIndexes(ctx, collection, []Spec{want})
	}
	modify := func(fields bson.M) error { return c.modifyIndex(ctx, collection, want.Name(), fields) }
	if !have.Flag("unique") && (want.Flag("unique") || want.Flag("prepareUnique")) {
		if err := modify(bson.M{"prepareUnique": true}); err != nil {
			return err
		}
	}
	if !have.Flag("unique") && want.Flag("unique") {
		// prepareUnique stays on if this fails: it keeps new duplicates out until a person has removed the old.
		if err := modify(bson.M{"unique": true}); err != nil {
			return err
		}
	}
	if want.Has("expireAfterSeconds") {
		return modify(bson.M{"expireAfterSeconds": want.fields()["expireAfterSeconds"]})
	}
	return nil
}
