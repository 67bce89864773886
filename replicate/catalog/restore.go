package catalog

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// LetGo stands in RestoredBy for a twin that pcsm gave up without a finalize.
const LetGo = "let go"

func isSuspended(index Spec) bool { return !sameIndex(index, suspended(index)) }

// Suspends says that the twin may lack some of the source's behaviour: unique, TTL, expiry or the cap.
func (c *Collection) Suspends() bool {
	return c.Created && (c.Capped() || c.Options.Has("expireAfterSeconds") || slices.ContainsFunc(c.Indexes, isSuspended))
}

// NeedsRestoring says that finalize has work to do on the twin.
func (c *Collection) NeedsRestoring() bool {
	return c.Suspends() || c.Created && (c.IndexesPending || c.TargetShardKey != nil || c.ShardKey != nil)
}

// GiveBack ends what is suspended on a twin that pcsm lets go of. What the server refuses goes into Unrestored.
func (c *Catalog) GiveBack(ctx context.Context, collection *Collection) error {
	collection.Unrestored = nil
	twin, err := Lookup(ctx, c.Target, collection.Namespace)
	if err != nil || twin == nil || twin.UUID != collection.Target && !c.Target.Info().Sharded {
		return err
	}
	collection.Target = twin.UUID // movePrimary and resharding change it.
	return c.restore(ctx, collection, slices.DeleteFunc(slices.Clone(collection.Indexes), func(index Spec) bool { return !isSuspended(index) }))
}

// Restore is GiveBack for a finalize, which also builds any index that the twin lacks, and completes its layout.
func (c *Catalog) Restore(ctx context.Context, collection *Collection, withSource bool) error {
	collection.Unrestored, collection.IndexesPending = nil, false
	if err := c.restore(ctx, collection, slices.Clone(collection.Indexes)); err != nil {
		return err
	}
	if withSource && collection.TargetShardKey != nil {
		key := rawbson.Describe(collection.TargetShardKey.value())
		if err := collection.noteRefusal("(shard key and zones)", key, c.ReconcileLayout(ctx, collection)); err != nil {
			return err
		}
	}
	return c.noteInconsistent(ctx, collection, withSource)
}

// noteRefusal keeps an error that no retry would get past, and returns any other.
func (c *Collection) noteRefusal(name, keys string, err error) error {
	if err == nil || cluster.Transient(err) || errors.Is(err, lease.ErrDeposed) || errors.Is(err, lease.ErrDeadline) {
		return err
	}
	c.Unrestored = append(c.Unrestored, IndexFault{Name: name, Keys: keys, Reason: err.Error()})
	return nil
}

// noteInconsistent adds the indexes that only some of the source's shards have, and the twin therefore has not.
func (c *Catalog) noteInconsistent(ctx context.Context, collection *Collection, withSource bool) error {
	if withSource && collection.ShardKey != nil {
		var now Collection
		if _, err := c.describeSharding(ctx, collection.Namespace, &now); err != nil {
			return err
		}
		collection.Inconsistent = now.Inconsistent
	}
	if len(collection.Inconsistent) == 0 {
		return nil
	}
	have, _, err := listIndexes(ctx, c.Target, collection.Namespace)
	if err != nil && !cluster.HasCode(err, cluster.NamespaceNotFound) {
		return err
	}
	for _, fault := range collection.Inconsistent {
		if named(have, fault.Name) == nil && named(collection.Indexes, fault.Name) == nil {
			collection.Unrestored = append(collection.Unrestored, fault)
		}
	}
	return nil
}

func (c *Catalog) restore(ctx context.Context, collection *Collection, indexes []Spec) error {
	have, listErr := c.awaitBuilds(ctx, collection)
	// Conversions go before builds: a suspended index stands in the way of its plain double.
	slices.SortStableFunc(indexes, func(a, b Spec) int { return buildOrder(have, a) - buildOrder(have, b) })
	for _, index := range indexes {
		err := listErr
		if err == nil {
			err = c.restoreIndex(ctx, collection, named(have, index.Name()), index)
		}
		if err := collection.noteRefusal(index.Name(), rawbson.Describe(index.Get("key")), err); err != nil {
			return err
		}
	}
	if collection.Capped() {
		if err := collection.noteRefusal("(cap)", "{}", c.closeOpenCap(ctx, collection)); err != nil {
			return err
		}
	}
	if !collection.Options.Has("expireAfterSeconds") {
		return nil
	}
	expiry := bson.M{"expireAfterSeconds": collection.Options.fields()["expireAfterSeconds"]}
	return collection.noteRefusal("_id_", `{"_id":1}`, c.collMod(ctx, collection, expiry))
}

// closeOpenCap leaves alone a cap that is not pcsm's: the twin may have been its applications' for a while.
func (c *Catalog) closeOpenCap(ctx context.Context, collection *Collection) error {
	twin, err := Lookup(ctx, c.Target, collection.Namespace)
	if err != nil || twin == nil {
		return err
	}
	if size, _ := twin.Options.Get("size").AsInt64OK(); size != openCap {
		return nil
	}
	return c.CloseCap(ctx, collection)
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
