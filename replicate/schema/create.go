package schema

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
)

// openCap is the size of a capped collection while it is cloned: a source can be over its cap.
const openCap = 1 << 49

// Create makes the collection on the target, empty and without secondary indexes.
// With toClone, a cap stays open until CloseCap.
func (e *Editor) Create(ctx context.Context, collection *catalog.Collection, toClone bool) error {
	if objection := e.Objection(collection); objection != "" {
		return errors.New(objection)
	}
	if err := e.occupy(ctx, collection); err != nil {
		return err
	}
	e.Translate(collection)
	// The two questions share a round trip, and the answer of the lease then serves the create.
	var asking errgroup.Group
	if e.Target.Info().Distant() {
		asking.Go(func() error { return e.held.Check(ctx) })
	}
	if err := cmp.Or(e.vacate(ctx, collection.TargetName(), collection.Replaces), asking.Wait()); err != nil {
		return err
	}
	options := catalog.CreationOptions(e.TargetOptions(collection))
	if toClone && collection.Capped() {
		options = options.Without("max").With("size", catalog.LongValue(openCap))
	}
	create := cluster.Command("create", collection.TargetName().Visible().Name).With(options.Fields())
	err := e.alter(ctx, collection.TargetName().DB, create)
	if e.dropEmptyDatabaseOfOtherCase(ctx, err) {
		err = e.alter(ctx, collection.TargetName().DB, create)
	}
	if err != nil {
		return err
	}
	created, err := catalog.Lookup(ctx, e.Target, collection.TargetName().Namespace)
	if err != nil {
		return err
	}
	if created == nil {
		return fmt.Errorf("it vanished as it was created: %w", catalog.ErrDrift)
	}
	collection.Created(created.UUID, toClone && e.WantedKey(collection) != nil)
	if err := e.AllowMixedSchema(ctx, collection); err != nil {
		return err
	}
	if collection.TimeSeries() {
		// Newer servers add an index by themselves, which the source may not have.
		return e.alter(ctx, collection.TargetName().DB, cluster.Command("dropIndexes", collection.TargetName().Name).With(bson.M{"index": "*"}))
	}
	return nil
}

// occupy fails if the name of a copy is another collection's, of this replication or of another.
func (e *Editor) occupy(ctx context.Context, collection *catalog.Collection) error {
	if err := e.Occupy(collection); err != nil {
		return err
	}
	return e.Claim(ctx, collection.TargetName().Visible())
}

// AllowMixedSchema sets that flag of a time series' copy, if it has been found to need it.
func (e *Editor) AllowMixedSchema(ctx context.Context, collection *catalog.Collection) error {
	if !slices.Contains(collection.Translations, catalog.MixedSchemaNote) {
		return nil
	}
	return e.collMod(ctx, collection, bson.M{"timeseriesBucketsMayHaveMixedSchemaData": true})
}

var otherCaseInError = regexp.MustCompile(`already have: \[([^ ]+)\]`)

// dropEmptyDatabaseOfOtherCase says that err was about a database whose name differs only in case, and that it is now gone.
// A server keeps a database after its last collection, and names it nowhere but in this error.
func (e *Editor) dropEmptyDatabaseOfOtherCase(ctx context.Context, err error) bool {
	const databaseDifferCase = 13297
	if !cluster.HasCode(err, databaseDifferCase) {
		return false
	}
	match := otherCaseInError.FindStringSubmatch(err.Error())
	if match == nil {
		return false
	}
	left, err := catalog.ListDatabase(ctx, e.Target, match[1], bson.M{"name": bson.M{"$ne": "system.views"}})
	return err == nil && len(left) == 0 && e.alter(ctx, match[1], cluster.Command("dropDatabase", 1)) == nil
}

// OpenCap keeps a capped copy from evicting anything until CloseCap.
func (e *Editor) OpenCap(ctx context.Context, collection *catalog.Collection) error {
	fields := bson.M{"cappedSize": int64(openCap)}
	if collection.Options.Has("max") {
		fields["cappedMax"] = 0
	}
	return e.collMod(ctx, collection, fields)
}

// CloseCap gives a capped copy the source's limits. It evicts nothing before its next insert.
func (e *Editor) CloseCap(ctx context.Context, collection *catalog.Collection) error {
	limits := collection.Options.Fields()
	fields := bson.M{"cappedSize": limits["size"]}
	if collection.Options.Has("max") {
		fields["cappedMax"] = limits["max"]
	}
	return e.collMod(ctx, collection, fields)
}
