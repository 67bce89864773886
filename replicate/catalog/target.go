package catalog

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// ErrDrift means that the target is not as pcsm left it.
var ErrDrift = errors.New("the target has drifted, because something else wrote to it; run `pcsm repair`")

// ErrTwinGone is the drift of a whole collection.
var ErrTwinGone = fmt.Errorf("it was dropped or renamed: %w", ErrDrift)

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
	if c.dropEmptyNamesake(ctx, err) {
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
	collection.TwinKey, collection.FirstKey, collection.Unarranged = nil, nil, toClone && c.WantedKey(collection) != nil
	if collection.TimeSeries() {
		// Newer servers add an index by themselves, which the source may not have.
		return c.alter(ctx, collection.DB, cluster.Command("dropIndexes", collection.Name).With(bson.M{"index": "*"}))
	}
	return nil
}

var namesakeInError = regexp.MustCompile(`already have: \[([^ ]+)\]`)

// dropEmptyNamesake says that err was about a database whose name differs only in case, and that it is now gone.
// A server keeps a database after its last collection, and names it nowhere but in this error.
func (c *Catalog) dropEmptyNamesake(ctx context.Context, err error) bool {
	const databaseDifferCase = 13297
	if !cluster.HasCode(err, databaseDifferCase) {
		return false
	}
	match := namesakeInError.FindStringSubmatch(err.Error())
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

// vacate frees a name. What it finds empty there may be of an attempt that was never committed.
func (c *Catalog) vacate(ctx context.Context, ns change.Namespace, evenDocuments bool) error {
	occupant, err := Lookup(ctx, c.Target, ns)
	if err != nil || occupant == nil {
		return err
	}
	if !evenDocuments {
		full, err := occupant.HoldsDocuments(ctx, c.Target)
		if err != nil {
			return err
		}
		if full {
			return fmt.Errorf("the target already has %s, with documents that pcsm did not write; "+
				"drop or rename it there and run `pcsm resume --from-failure`, or run `pcsm repair --drop-existing`", Visible(ns))
		}
	}
	return c.DropListed(ctx, *occupant)
}

// DropListed drops what was listed on the target, unless it is gone or another has taken its name.
func (c *Catalog) DropListed(ctx context.Context, listed Listed) error {
	err := c.alter(ctx, listed.DB, pinnedVisible("drop", listed.Namespace, listed.UUID))
	if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.CollectionUUIDMismatch) {
		return nil
	}
	return err
}

// Drop drops the collection's twin, if there is one.
func (c *Catalog) Drop(ctx context.Context, collection *Collection) error {
	if collection.Skipped != "" {
		return nil
	}
	occupant, err := Lookup(ctx, c.Target, collection.Namespace)
	if err == nil && occupant != nil {
		var ours bool
		if ours, err = c.standsFor(ctx, *occupant, collection); ours {
			err = c.DropListed(ctx, *occupant)
		}
	}
	collection.Created, collection.IndexesPending, collection.TwinKey = false, false, nil
	return err
}

// standsFor says that what has the collection's name on the target is its twin, or is what the twin was to replace.
func (c *Catalog) standsFor(ctx context.Context, occupant Listed, collection *Collection) (bool, error) {
	if collection.Created && (occupant.UUID == collection.Target || occupant.UUID == NoUUID || !c.Target.Info().Sharded) {
		return occupant.UUID == collection.Target, nil
	}
	isOthers := func(other *Collection) bool {
		return other.Created && other.Target == occupant.UUID && (!other.IsView() || other.Namespace == occupant.Namespace)
	}
	if slices.ContainsFunc(c.All(), isOthers) {
		return false, nil
	}
	if collection.Created {
		return false, ErrTwinGone // It may have been moved, which gives it a new UUID.
	}
	full, err := occupant.HoldsDocuments(ctx, c.Target)
	return err == nil && (!full || collection.Replaces), err
}

// dropViewStore removes the last trace of a dropped database, which would otherwise stay listed.
func (c *Catalog) dropViewStore(ctx context.Context, db string) error {
	left, err := listDatabase(ctx, c.Target, db, bson.M{})
	if err != nil || len(left) != 1 || left[0].Name != "system.views" {
		return err
	}
	if err = c.DropListed(ctx, left[0]); cluster.Denied(err) {
		return nil // It is empty, and the documented roles do not cover it.
	}
	return err
}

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
		untilBuilt := collection.IndexesPending && supports(index, collection.TwinKey)
		if named(wanted, index.Name()) == nil && !collection.servesOnlyTwinKey(index) && !untilBuilt {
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
		kept := supports(index, collection.TwinKey) && (len(indexes) > 0 || collection.needsKeyIndex())
		if !kept && !slices.ContainsFunc(indexes, func(want Spec) bool { return sameIndex(index, want) }) {
			if err := c.dropIndex(ctx, collection, index.Name()); err != nil {
				return false, err
			}
		}
	}
	collection.IndexesPending = len(indexes) > 0
	return true, nil
}
