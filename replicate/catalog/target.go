package catalog

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// ErrDrift means that the target is not as pcsm left it.
var ErrDrift = errors.New("the target has drifted, because something else wrote to it; run `pcsm repair`")

// ErrTargetGone is the drift of a whole collection.
var ErrTargetGone = fmt.Errorf("it was dropped or renamed: %w", ErrDrift)

// openCap is the size of a capped collection while it is cloned: a source can be over its cap.
const openCap = 1 << 49

var defaultOptions = Spec(bsoncore.NewDocumentBuilder().
	AppendDocument("validator", bsoncore.NewDocumentBuilder().Build()).
	AppendString("validationLevel", "strict").
	AppendString("validationAction", "error").
	AppendDocument("changeStreamPreAndPostImages", bsoncore.NewDocumentBuilder().AppendBoolean("enabled", false).Build()).
	Build())

// alter makes one schema change on the target.
func (c *Catalog) alter(ctx context.Context, db string, command cluster.Doc) error {
	if err := c.held.Check(ctx); err != nil {
		return err
	}
	_, err := c.Target.Run(c.held.Killable(ctx), db, command.Durable())
	return err
}

// pinned is a command that fails on any collection but the one with the UUID.
// The server offers that for neither views nor time series.
func pinned(name string, ns change.Namespace, uuid change.UUID) cluster.Doc {
	command := cluster.Command(name, ns.Name)
	if uuid == NoUUID || Visible(ns) != ns {
		return command
	}
	return command.With(bson.M{"collectionUUID": uuid.Binary()})
}

// pinnedVisible is for the commands that take a time series by its own name, and not by that of its buckets.
func pinnedVisible(name string, ns change.Namespace, uuid change.UUID) cluster.Doc {
	if Visible(ns) != ns {
		return cluster.Command(name, Visible(ns).Name)
	}
	return pinned(name, ns, uuid)
}

func (c *Catalog) collMod(ctx context.Context, collection *Collection, fields bson.M) error {
	return c.alter(ctx, collection.DB, pinnedVisible("collMod", collection.Namespace, collection.Target).With(fields))
}

// Create makes the collection on the target, empty and without secondary indexes.
// With toClone, a cap stays open until CloseCap.
func (c *Catalog) Create(ctx context.Context, collection *Collection, toClone bool) error {
	if err := c.vacate(ctx, collection.Namespace, collection.Replaces); err != nil {
		return err
	}
	options := creationOptions(collection.Options)
	if toClone && collection.Capped() {
		options = options.Without("max").With("size", longValue(openCap))
	}
	create := cluster.Command("create", collection.Visible().Name).With(options.fields())
	err := c.alter(ctx, collection.DB, create)
	if c.dropEmptyDatabaseOfOtherCase(ctx, err) {
		err = c.alter(ctx, collection.DB, create)
	}
	if err != nil {
		return err
	}
	created, err := Lookup(ctx, c.Target, collection.Namespace)
	if err != nil {
		return err
	}
	if created == nil {
		return fmt.Errorf("it vanished as it was created: %w", ErrDrift)
	}
	collection.Created, collection.Target, collection.Stale, collection.Replaces = true, created.UUID, false, false
	collection.TargetShardKey, collection.FirstTargetShardKey, collection.Unarranged = nil, nil, toClone && c.WantedKey(collection) != nil
	if collection.TimeSeries() {
		// Newer servers add an index by themselves, which the source may not have.
		return c.alter(ctx, collection.DB, cluster.Command("dropIndexes", collection.Name).With(bson.M{"index": "*"}))
	}
	return nil
}

var otherCaseInError = regexp.MustCompile(`already have: \[([^ ]+)\]`)

// dropEmptyDatabaseOfOtherCase says that err was about a database whose name differs only in case, and that it is now gone.
// A server keeps a database after its last collection, and names it nowhere but in this error.
func (c *Catalog) dropEmptyDatabaseOfOtherCase(ctx context.Context, err error) bool {
	const databaseDifferCase = 13297
	if !cluster.HasCode(err, databaseDifferCase) {
		return false
	}
	match := otherCaseInError.FindStringSubmatch(err.Error())
	if match == nil {
		return false
	}
	left, err := listDatabase(ctx, c.Target, match[1], bson.M{"name": bson.M{"$ne": "system.views"}})
	return err == nil && len(left) == 0 && c.alter(ctx, match[1], cluster.Command("dropDatabase", 1)) == nil
}

// OpenCap keeps a capped twin from evicting anything until CloseCap.
func (c *Catalog) OpenCap(ctx context.Context, collection *Collection) error {
	fields := bson.M{"cappedSize": int64(openCap)}
	if collection.Options.Has("max") {
		fields["cappedMax"] = 0
	}
	return c.collMod(ctx, collection, fields)
}

// CloseCap gives a capped twin the source's limits. It evicts nothing before its next insert.
func (c *Catalog) CloseCap(ctx context.Context, collection *Collection) error {
	limits := collection.Options.fields()
	fields := bson.M{"cappedSize": limits["size"]}
	if collection.Options.Has("max") {
		fields["cappedMax"] = limits["max"]
	}
	return c.collMod(ctx, collection, fields)
}
