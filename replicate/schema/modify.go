package schema

import (
	"context"
	"errors"
	"maps"
	"slices"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/sharding"
)

func (e *Editor) changeIndexes(ctx context.Context, event *change.Event, collection *catalog.Collection) error {
	dropping := event.Operation() == "dropIndexes"
	var indexes []catalog.Spec
	for _, value := range rawbson.Fields(event.Description().Lookup("indexes").Value) {
		indexes = append(indexes, catalog.Spec(value.Data).Without())
	}
	deferring := false
	if dropping {
		servesKey := func(index catalog.Spec) bool { return sharding.Leads(collection.TargetShardKey, index.Sub("key")) }
		var err error
		if deferring, err = e.mustDefer(ctx, collection, !slices.ContainsFunc(indexes, servesKey)); err != nil {
			return err
		}
		collection.Building = nil // If one of those is missing later, it need not have been aborted.
	}
	for _, index := range indexes {
		// A running build reads the old slice.
		collection.Indexes = slices.DeleteFunc(slices.Clone(collection.Indexes), func(have catalog.Spec) bool { return have.Name() == index.Name() })
		collection.DroppedLater = slices.DeleteFunc(slices.Clone(collection.DroppedLater), func(have catalog.Spec) bool { return have.Name() == index.Name() })
		collection.Inconsistent = slices.DeleteFunc(slices.Clone(collection.Inconsistent), func(fault catalog.IndexFault) bool { return dropping && fault.Name == index.Name() })
		if !dropping {
			collection.Indexes = append(collection.Indexes, index)
			e.Translate(collection)
		} else if deferring {
			collection.Deferred.DroppedIndexes = append(slices.Clone(collection.Deferred.DroppedIndexes), index.Name())
		} else if collection.OnTarget() {
			if collection.Follows() && collection.ServesOnlyTargetKey(index) || sharding.SameKey(collection.TargetShardKey, index.Sub("key")) {
				if err := e.catchUpKey(ctx, collection); err != nil {
					return err
				}
			}
			if collection.ServesOnlyTargetKey(index) {
				continue
			}
			// Now, not with the next build: the source may next write what this index would refuse.
			if err := e.removeIndex(ctx, collection, index); err != nil {
				return err
			}
		}
	}
	if deferring {
		return e.dropDeferredIndexes(ctx, collection)
	}
	wasPending := collection.IndexesPending
	if collection.IndexesPending = collection.OnTarget(); dropping || wasPending || !collection.OnTarget() || collection.SettlesAt.After(event.Time) {
		return nil
	}
	// An empty copy needs no build, and one beside the stream would get in the way of its first inserts.
	if full, err := collection.Copy().HoldsDocuments(ctx, e.Target); err != nil || full {
		return err
	}
	collection.IndexesPending = false
	return e.BuildIndexes(ctx, collection, 1)
}

// modify passes a collMod on, except for what is suspended.
func (e *Editor) modify(ctx context.Context, changes catalog.Spec, collection *catalog.Collection) error {
	// Before 7.0 a server rounds a cap up to 256 bytes, but logs what it was given.
	if size, ok := changes.Get("cappedSize").AsInt64OK(); ok && !e.Source.Info().Version.AtLeast(cluster.Version{7}) {
		changes = changes.With("cappedSize", catalog.LongValue((size+255)&^255))
	}
	changes, err := catalog.RenameInView(collection.SourceName.Namespace, e.TranslateChanges(collection, changes), e.Selection.Renames)
	if err != nil {
		return err
	}
	index, passed := changes.Sub("index"), changes.Without("index", "expireAfterSeconds", "collation")
	names, deferring := slices.Collect(maps.Keys(passed.Fields())), false
	if len(names) > 0 || index.Has("hidden") {
		// pcsm's writes bypass validation, but do depend on a cap or on the span of a bucket.
		affectsWrites := func(name string) bool { return !catalog.DefaultOptions.Has(name) }
		deferrable := !slices.ContainsFunc(names, affectsWrites) && (index == nil || collection.TargetShardKey == nil)
		if deferring, err = e.mustDefer(ctx, collection, deferrable); err != nil {
			return err
		}
	}
	if index != nil {
		if err := e.modifyIndexAs(ctx, index, collection, deferring); err != nil {
			return err
		}
	}
	for field, option := range map[string]string{"cappedSize": "size", "cappedMax": "max", "expireAfterSeconds": "expireAfterSeconds"} {
		if value := changes.Get(field); value.IsNumber() {
			collection.Options = collection.Options.With(option, value)
		} else if value.Type != 0 {
			collection.Options = collection.Options.Without(option)
		}
	}
	if len(names) == 0 {
		return nil
	}
	collection.Description = catalog.Outdated
	if !collection.OnTarget() {
		return nil
	}
	if !deferring {
		collection.Deferred.Options = collection.Deferred.Options.Without(names...)
		return e.collMod(ctx, collection, passed.Fields())
	}
	for name, value := range rawbson.Fields(passed) {
		collection.Deferred.Options = collection.Deferred.Options.With(name, value)
	}
	return nil
}

func (e *Editor) modifyIndexAs(ctx context.Context, changes catalog.Spec, collection *catalog.Collection, deferring bool) error {
	at := slices.IndexFunc(collection.Indexes, func(index catalog.Spec) bool {
		return index.Name() == changes.Name() || !changes.Has("name") && index.Get("key").Equal(changes.Get("keyPattern"))
	})
	if at < 0 {
		return nil // The description is ahead of the stream, and the index has been dropped since.
	}
	before := collection.Indexes[at]
	index := before
	for name, value := range rawbson.Fields(changes.Without("name", "keyPattern")) {
		switch {
		case name == "forceNonUnique":
			index = index.Without("unique")
		case name == "unique":
			index = index.Without("prepareUnique").With(name, value)
		case name == "expireAfterSeconds" || changes.Flag(name):
			index = index.With(name, value)
		default:
			index = index.Without(name)
		}
	}
	collection.Indexes = slices.Replace(slices.Clone(collection.Indexes), at, at+1, index)
	if !collection.OnTarget() || !changes.Has("hidden") || deferring {
		return nil
	}
	if catalog.Supports(index, collection.TargetShardKey) {
		collection.IndexesPending = true // The next build drops the spare.
	}
	err := e.setHidden(ctx, collection, before, changes.Flag("hidden"))
	if cluster.HasCode(err, cluster.IndexNotFound) {
		return nil // It is yet to be built.
	}
	return err
}

// mustDefer says that a change is left for after the collection's index build. One that is not deferrable gets ErrBuilding.
func (e *Editor) mustDefer(ctx context.Context, collection *catalog.Collection, deferrable bool) (bool, error) {
	err := e.checkNoBuild(ctx, collection)
	if errors.Is(err, ErrBuilding) && deferrable && collection.IndexesPending {
		return true, nil
	}
	return false, err
}
