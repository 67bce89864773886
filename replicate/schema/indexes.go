package schema

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
)

// BuildIndexes waits for the builds that are under way, makes the deferred changes, and creates the indexes that the copy lacks.
// One build uses only one of the server's cores, so the indexes are dealt to at most count builds.
func (e *Editor) BuildIndexes(ctx context.Context, collection *catalog.Collection, count int) error {
	have, err := e.awaitBuilds(ctx, collection)
	if err != nil {
		return err
	}
	var missing []catalog.Spec
	for _, index := range have {
		if want := catalog.IndexNamed(collection.Indexes, index.Name()); collection.Unwanted(index) {
			err = e.removeIndex(ctx, collection, index)
		} else if want != nil && want.Flag("hidden") != index.Flag("hidden") {
			err = e.setHidden(ctx, collection, index, want.Flag("hidden"))
		}
		if err != nil {
			return err
		}
	}
	if err := e.setDeferredOptions(ctx, collection); err != nil {
		return err
	}
	for _, want := range collection.WantedIndexes(false) {
		if !catalog.SameButHidden(catalog.IndexNamed(have, want.Name()), want) {
			missing = append(missing, want)
		}
	}
	wasBuilding := func(index catalog.Spec) bool { return slices.Contains(collection.Building, index.Name()) }
	if slices.ContainsFunc(missing, wasBuilding) && len(collection.Deferred.DroppedIndexes) == 0 {
		return errBuildVanished
	}
	shares := make([][]catalog.Spec, count)
	for n, index := range missing {
		shares[n%count] = append(shares[n%count], index)
	}
	builds, building := errgroup.WithContext(ctx)
	for _, share := range shares {
		builds.Go(func() error { return e.createIndexes(building, collection, share) })
	}
	if err := builds.Wait(); err != nil {
		return err
	}
	return e.dropOwnKeyIndexes(ctx, collection)
}

func (e *Editor) setDeferredOptions(ctx context.Context, collection *catalog.Collection) error {
	if fields := collection.Deferred.Options.Fields(); len(fields) > 0 {
		return e.collMod(ctx, collection, fields)
	}
	return nil
}

// dropDeferredIndexes drops those that are finished, since they may refuse what the source has written after their drop.
func (e *Editor) dropDeferredIndexes(ctx context.Context, collection *catalog.Collection) error {
	if len(collection.Deferred.DroppedIndexes) == 0 {
		return nil
	}
	have, _, err := catalog.ListIndexes(ctx, e.Target, collection.TargetName().Namespace)
	for _, index := range collection.WithoutParking(have) {
		if err == nil && slices.Contains(collection.Deferred.DroppedIndexes, index.Name()) && collection.Unwanted(index) {
			err = e.dropIndex(ctx, collection, index.Name())
		}
	}
	return err
}

// DropDeferredIndexes is for the start of a holder's work: a build may have finished since the source dropped its index.
func (e *Editor) DropDeferredIndexes(ctx context.Context) error {
	for _, collection := range e.AwaitingIndexes() {
		// It may have been renamed or dropped by an event that was not committed.
		if err := e.dropDeferredIndexes(ctx, collection); err != nil && !errors.Is(catalog.AsDrift(err), catalog.ErrTargetGone) {
			return fmt.Errorf("drop an index of %s: %w", collection, err)
		}
	}
	return nil
}

func (e *Editor) setHidden(ctx context.Context, collection *catalog.Collection, index catalog.Spec, hidden bool) error {
	if hidden {
		if err := e.buildSpareKeyIndex(ctx, collection, index); err != nil {
			return err
		}
	}
	return e.modifyIndex(ctx, collection, index.Name(), bson.M{"hidden": hidden})
}

// BuildFirstIndexes indexes a copy that was just created, which takes no build.
func (e *Editor) BuildFirstIndexes(ctx context.Context, collection *catalog.Collection) error {
	return e.createIndexes(ctx, collection, collection.WantedIndexes(false))
}

// TryIndexes shows on a copy that was just created whether the target takes the indexes that are built only after its documents.
func (e *Editor) TryIndexes(ctx context.Context, collection *catalog.Collection) error {
	doubtful := slices.DeleteFunc(slices.Clone(collection.Indexes), catalog.Ordinary)
	if err := e.createIndexes(ctx, collection, doubtful); err != nil || len(doubtful) == 0 {
		return err
	}
	return e.dropIndex(ctx, collection, "*")
}

func (e *Editor) createIndexes(ctx context.Context, collection *catalog.Collection, indexes []catalog.Spec) error {
	if len(indexes) == 0 {
		return nil
	}
	specs := make([]bson.Raw, len(indexes))
	for n, index := range indexes {
		index = index.Portable().Without("ns")
		if collection.Collated() && !index.Has("collation") {
			index = index.With("collation", catalog.Spec(nil).With("locale", catalog.TextValue("simple")).Value())
		}
		specs[n] = index.Raw()
	}
	// A build outlives its connection, but not its session: this one is neither recorded for a
	// successor to kill, nor ended while the build may be running.
	session, err := e.Target.Client.StartSession()
	if err != nil {
		return err
	}
	err = e.alter(mongo.NewSessionContext(ctx, session), collection.TargetName().DB,
		pinned("createIndexes", collection.TargetName(), collection.Target).With(bson.M{"indexes": specs, "commitQuorum": "majority"}))
	if err == nil {
		session.EndSession(ctx)
	}
	return err
}

func (e *Editor) dropIndex(ctx context.Context, collection *catalog.Collection, name string) error {
	err := e.alter(ctx, collection.TargetName().DB, pinned("dropIndexes", collection.TargetName(), collection.Target).With(bson.M{"index": name}))
	if cluster.HasCode(err, cluster.IndexNotFound) {
		return nil
	}
	return err
}

func (e *Editor) modifyIndex(ctx context.Context, collection *catalog.Collection, name string, fields bson.M) error {
	fields["name"] = name
	return e.collMod(ctx, collection, bson.M{"index": fields})
}

// buildSpareKeyIndex lets one of the copy's indexes be dropped or hidden, by building the spare if no other serves the key.
func (e *Editor) buildSpareKeyIndex(ctx context.Context, collection *catalog.Collection, index catalog.Spec) error {
	if !catalog.Supports(index, collection.TargetShardKey) || !collection.NeedsKeyIndex() {
		return nil
	}
	have, _, err := catalog.ListIndexes(ctx, e.Target, collection.TargetName().Namespace)
	if err != nil || slices.ContainsFunc(have, func(other catalog.Spec) bool {
		return other.Name() != index.Name() && catalog.Supports(other, collection.TargetShardKey)
	}) {
		return err
	}
	return e.createIndexes(ctx, collection, []catalog.Spec{catalog.SpareIndex(collection.TargetShardKey)})
}

// removeIndex is dropIndex for one that may serve the copy's key.
func (e *Editor) removeIndex(ctx context.Context, collection *catalog.Collection, index catalog.Spec) error {
	if err := e.buildSpareKeyIndex(ctx, collection, index); err != nil {
		return err
	}
	return e.dropIndex(ctx, collection, index.Name())
}

// dropOwnKeyIndexes leaves the copy's key to the source's indexes, where those will do.
func (e *Editor) dropOwnKeyIndexes(ctx context.Context, collection *catalog.Collection) error {
	if collection.TargetShardKey == nil {
		return nil
	}
	have, _, err := catalog.ListIndexes(ctx, e.Target, collection.TargetName().Namespace)
	for _, index := range have {
		if err == nil && catalog.Supports(index, collection.TargetShardKey) && catalog.IndexNamed(collection.Indexes, index.Name()) == nil && !collection.ServesOnlyTargetKey(index) {
			err = e.dropIndex(ctx, collection, index.Name())
		}
	}
	return err
}
