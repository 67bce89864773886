package schema

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// LetGo stands in RestoredBy for a copy that pcsm gave up without a finalize.
const LetGo = "let go"

// GiveBack ends what is suspended on a copy that pcsm lets go of. What the server refuses goes into Unrestored.
func (e *Editor) GiveBack(ctx context.Context, collection *catalog.Collection) error {
	collection.Unrestored = nil
	onTarget, err := catalog.Lookup(ctx, e.Target, collection.TargetName().Namespace)
	if err != nil || onTarget == nil || onTarget.UUID != collection.Target && e.Target.Info().KeepsUUIDs() {
		return err
	}
	collection.Target = onTarget.UUID
	return e.restore(ctx, collection, slices.DeleteFunc(slices.Clone(collection.Indexes), func(index catalog.Spec) bool { return !catalog.IsSuspended(index) }))
}

// Restore is GiveBack for a finalize, which also builds any index that the copy lacks, and completes its layout.
func (e *Editor) Restore(ctx context.Context, collection *catalog.Collection, withSource bool) error {
	collection.Unrestored = nil
	if err := e.restore(ctx, collection, slices.Clone(collection.Indexes)); err != nil {
		return err
	}
	if withSource && collection.TargetShardKey != nil {
		key := rawbson.Describe(collection.TargetShardKey.Value())
		if err := noteRefusal(collection, "(shard key and zones)", key, e.ReconcileLayout(ctx, collection)); err != nil {
			return err
		}
	}
	return e.noteInconsistent(ctx, collection, withSource)
}

// noteRefusal keeps an error that no retry would get past, and returns any other.
func noteRefusal(c *catalog.Collection, name, keys string, err error) error {
	if err == nil || cluster.Transient(err) || errors.Is(err, lease.ErrDeposed) || errors.Is(err, lease.ErrDeadline) {
		return err
	}
	c.Unrestored = append(c.Unrestored, catalog.IndexFault{Name: name, Keys: keys, Reason: "index " + name + ": " + err.Error()})
	return nil
}

// noteInconsistent adds the indexes that only some of the source's shards have, and the copy therefore has not.
func (e *Editor) noteInconsistent(ctx context.Context, collection *catalog.Collection, withSource bool) error {
	if withSource && collection.ShardKey != nil {
		var now catalog.Collection
		if _, err := e.DescribeSharding(ctx, collection.SourceName.Namespace, &now); err != nil {
			return err
		}
		collection.Inconsistent = now.Inconsistent
	}
	if len(collection.Inconsistent) == 0 {
		return nil
	}
	have, _, err := catalog.ListIndexes(ctx, e.Target, collection.TargetName().Namespace)
	if err != nil && !cluster.HasCode(err, cluster.NamespaceNotFound) {
		return err
	}
	for _, fault := range collection.Inconsistent {
		if catalog.IndexNamed(have, fault.Name) == nil && catalog.IndexNamed(collection.Indexes, fault.Name) == nil {
			collection.Unrestored = append(collection.Unrestored, fault)
		}
	}
	return nil
}

func (e *Editor) restore(ctx context.Context, collection *catalog.Collection, indexes []catalog.Spec) error {
	have, listErr := e.awaitBuilds(ctx, collection)
	if listErr == nil && !collection.Deferred.Empty() {
		err := e.dropDeferredIndexes(ctx, collection)
		if err == nil {
			err = e.setDeferredOptions(ctx, collection)
		}
		if err := noteRefusal(collection, "(options and dropped indexes)", "{}", err); err != nil {
			return err
		}
		have, listErr = e.awaitBuilds(ctx, collection)
	}
	collection.EndBuilds()
	// Conversions go before builds: a suspended unique index stands in the way of a non-unique one with its keys.
	slices.SortStableFunc(indexes, func(a, b catalog.Spec) int { return buildOrder(have, a) - buildOrder(have, b) })
	for _, index := range indexes {
		err := listErr
		if err == nil {
			err = e.restoreIndex(ctx, collection, catalog.IndexNamed(have, index.Name()), index)
		}
		// A cutover has had the double refuse duplicates in this one's place.
		if double := collection.Double(index); err == nil && catalog.IndexNamed(have, double.Name()).Flag("prepareUnique") && !double.Flag("prepareUnique") {
			err = e.modifyIndex(ctx, collection, double.Name(), bson.M{"prepareUnique": false})
		}
		if err := noteRefusal(collection, index.Name(), rawbson.Describe(index.Get("key")), err); err != nil {
			return err
		}
	}
	if collection.Capped() {
		if err := noteRefusal(collection, "(cap)", "{}", e.closeOpenCap(ctx, collection)); err != nil {
			return err
		}
	}
	if !collection.Options.Has("expireAfterSeconds") {
		return nil
	}
	expiry := bson.M{"expireAfterSeconds": collection.Options.Fields()["expireAfterSeconds"]}
	return noteRefusal(collection, "_id_", `{"_id":1}`, e.collMod(ctx, collection, expiry))
}

// closeOpenCap leaves alone a cap that is not pcsm's: the copy may have been its applications' for a while.
func (e *Editor) closeOpenCap(ctx context.Context, collection *catalog.Collection) error {
	onTarget, err := catalog.Lookup(ctx, e.Target, collection.TargetName().Namespace)
	if err != nil || onTarget == nil {
		return err
	}
	if size, _ := onTarget.Options.Get("size").AsInt64OK(); size != openCap {
		return nil
	}
	return e.CloseCap(ctx, collection)
}

func buildOrder(have []catalog.Spec, index catalog.Spec) int {
	if catalog.IndexNamed(have, index.Name()) != nil {
		return 0
	}
	return 1
}

func (e *Editor) restoreIndex(ctx context.Context, collection *catalog.Collection, have, want catalog.Spec) error {
	if have != nil && catalog.SameIndex(have, want) {
		return nil
	}
	// collMod cannot give a time series' index an expiry.
	if have == nil || !catalog.SameIndex(catalog.Suspended(have), catalog.Suspended(want)) || collection.TimeSeries() {
		if err := e.dropIndex(ctx, collection, want.Name()); err != nil {
			return err
		}
		return e.createIndexes(ctx, collection, []catalog.Spec{want})
	}
	modify := func(fields bson.M) error { return e.modifyIndex(ctx, collection, want.Name(), fields) }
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
		return modify(bson.M{"expireAfterSeconds": want.Fields()["expireAfterSeconds"]})
	}
	return nil
}
