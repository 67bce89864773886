package catalog

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/selection"
)

const parallelListings = 8

// Listed is a collection or view as a server lists it. A time series is listed as its buckets.
type Listed struct {
	change.Namespace
	UUID    change.UUID
	Options Spec
}

// Collection is a new catalog entry for what was listed by the time settlesAt.
func (l Listed) Collection(selected selection.Selection, settlesAt bson.Timestamp) *Collection {
	collection := NewCollection(selected, l.Namespace, l.UUID, l.Options)
	collection.SettlesAt = settlesAt
	return collection
}

// Skipped says that no replication copies it.
func (l Listed) Skipped() bool {
	return NewCollection(selection.Selection{}, l.Namespace, l.UUID, l.Options).Phase == Skipped
}

// CopyNames returns the names, as users know them, that the copies of a source's listing have.
func CopyNames(source []Listed, selected selection.Selection) map[change.Namespace]bool {
	names := make(map[change.Namespace]bool, len(source))
	for _, listed := range source {
		if !listed.Skipped() {
			names[selected.Renames.Apply(listed.Visible())] = true
		}
	}
	return names
}

// WithoutOthers takes out of a target's listing what is another replication's, or may be all somebody else's documents, unless the source has it too.
func WithoutOthers(target, source []Listed, selected selection.Selection, others map[change.Namespace]bool) []Listed {
	if len(others) == 0 && !selected.AmongOthers {
		return target
	}
	coming := CopyNames(source, selected)
	return slices.DeleteFunc(target, func(l Listed) bool {
		return !coming[l.Visible()] && (others[l.Visible()] || selected.OwnPart(l.Namespace) != nil)
	})
}

// List returns what a cluster has in the selection, in the order of their names.
func List(ctx context.Context, side *cluster.Cluster, selected selection.Selection) ([]Listed, error) {
	databases, err := Databases(ctx, side)
	if err != nil {
		return nil, err
	}
	var (
		mutex sync.Mutex
		all   []Listed
	)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelListings)
	for _, db := range databases {
		if !selected.Reaches(db) {
			continue
		}
		group.Go(func() error {
			listing, err := ListDatabase(ctx, side, db, bson.M{})
			mutex.Lock()
			defer mutex.Unlock()
			all = append(all, slices.DeleteFunc(listing, func(l Listed) bool { return !selected.Has(l.DB, l.Name) })...)
			return err
		})
	}
	err = group.Wait()
	slices.SortFunc(all, func(a, b Listed) int { return strings.Compare(a.Visible().String(), b.Visible().String()) })
	return all, err
}

// Databases names all of a cluster's.
func Databases(ctx context.Context, side *cluster.Cluster) (names []string, err error) {
	reply, err := side.Run(ctx, "admin", cluster.Command("listDatabases", 1).With(bson.M{"nameOnly": true, "authorizedDatabases": false}))
	for _, database := range rawbson.Fields(reply.Lookup("databases").Value) {
		names = append(names, Spec(database.Data).Name())
	}
	return names, err
}

// Visible is the namespace by which users know it.
func (l Listed) Visible() change.Namespace { return Visible(l.Namespace) }

// ListDatabase returns what matches a filter of listCollections.
func ListDatabase(ctx context.Context, side *cluster.Cluster, db string, filter bson.M) ([]Listed, error) {
	docs, err := side.All(ctx, db, cluster.Command("listCollections", 1).With(bson.M{"filter": filter}))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", db, err)
	}
	names := make(map[string]bool, len(docs))
	for _, doc := range docs {
		names[Spec(doc).Name()] = true
	}
	var listing []Listed
	for _, doc := range docs {
		listed := Listed{
			DB:      db,
			Name:    Spec(doc).Name(),
			UUID:    change.UUIDOf(doc.Lookup("info", "uuid")),
			Options: Spec(doc).Sub("options").Without(),
		}
		// Any view on buckets is listed as a time series.
		if kind, _ := doc.Lookup("type").StringValueOK(); kind == "timeseries" && listed.UUID == NoUUID {
			if names[selection.BucketsPrefix+listed.Name] {
				continue
			}
			listed.Options = viewOnBuckets
		}
		listing = append(listing, listed)
	}
	if side.Side == "source" && len(filter) == 0 && slices.ContainsFunc(listing, func(l Listed) bool { return l.Visible() != l.Namespace }) {
		// From 8.0 on, such a view is not listed at all. A user who may not read the definitions does without.
		views, err := side.All(ctx, db, cluster.Command("find", "system.views").With(bson.M{
			"filter": bson.M{"viewOn": bson.Regex{Pattern: "^" + regexp.QuoteMeta(selection.BucketsPrefix)}}, "hint": bson.M{"_id": 1},
		}))
		if cluster.Transient(err) {
			return nil, err
		}
		for _, view := range views {
			id, _ := view.Lookup("_id").StringValueOK()
			if name := strings.TrimPrefix(id, db+"."); !names[name] && !names[selection.BucketsPrefix+name] {
				listing = append(listing, Listed{DB: db, Name: name, Options: viewOnBuckets})
			}
		}
	}
	return listing, nil
}

var viewOnBuckets = Spec(nil).With("viewOn", TextValue(selection.BucketsPrefix))

// Lookup returns what goes by a name, be it a collection, a view or a time series; or nil.
func Lookup(ctx context.Context, side *cluster.Cluster, ns change.Namespace) (*Listed, error) {
	name := Visible(ns).Name
	return lookup(ctx, side, ns.DB, bson.M{"name": bson.M{"$in": bson.A{name, selection.BucketsPrefix + name}}})
}

func lookup(ctx context.Context, side *cluster.Cluster, db string, filter bson.M) (*Listed, error) {
	listing, err := ListDatabase(ctx, side, db, filter)
	if err != nil || len(listing) == 0 {
		return nil, err
	}
	return &listing[0], nil
}

// HoldsDocuments says that replacing it would lose data.
func (l Listed) HoldsDocuments(ctx context.Context, side *cluster.Cluster) (bool, error) {
	if l.UUID == NoUUID {
		return false, nil
	}
	docs, err := side.All(ctx, l.DB, cluster.Command("find", l.Name).With(bson.M{"projection": bson.M{"_id": 1}, "limit": 1, "singleBatch": true}))
	return len(docs) > 0, err
}

// Measure returns the server's estimate of its size in bytes and of its documents.
func (l Listed) Measure(ctx context.Context, side *cluster.Cluster) (size, count int64, err error) {
	if l.UUID == NoUUID {
		return 0, 0, nil
	}
	if size, count, err = measure(ctx, side, l.Namespace); cluster.HasCode(err, cluster.NamespaceNotFound, cluster.NotOnViews) {
		return 0, 0, nil
	}
	return size, count, err
}

// Documents is the server's estimate, which can be far off after a crash. It is zero only if there are none.
func (l Listed) Documents(ctx context.Context, side *cluster.Cluster) (int64, error) {
	if full, err := l.HoldsDocuments(ctx, side); err != nil || !full {
		return 0, err
	}
	_, count, err := l.Measure(ctx, side)
	return max(1, count), err
}

// Expired returns a query for each rule by which the server deletes its documents, as of a time.
func (l Listed) Expired(ctx context.Context, side *cluster.Cluster, at time.Time) (queries []bson.M, err error) {
	add := func(rule Spec, field string) {
		if seconds, expires := rule.Get("expireAfterSeconds").AsInt64OK(); expires {
			queries = append(queries, bson.M{field: bson.M{"$lte": time.Unix(at.Unix()-seconds, 0)}})
		}
	}
	if timeField, isSeries := l.Options.Get("timeseries", "timeField").StringValueOK(); isSeries {
		add(l.Options, "control.min."+timeField)
	} else {
		add(l.Options, "_id")
	}
	indexes, _, err := ListIndexes(ctx, side, l.Namespace)
	for _, index := range indexes {
		for field := range rawbson.Fields(index.Sub("key")) {
			add(index, field)
			break
		}
	}
	return queries, err
}

func measure(ctx context.Context, side *cluster.Cluster, ns change.Namespace) (size, count int64, err error) {
	stats, err := side.Run(ctx, ns.DB, cluster.Command("dataSize", ns.String()).With(bson.M{"estimate": true}))
	size, _ = stats.Lookup("size").AsInt64OK()
	count, _ = stats.Lookup("numObjects").AsInt64OK()
	return size, count, err
}
