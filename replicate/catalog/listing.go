package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
)

const parallelListings = 8

// Listed is a collection or view as a server lists it. A time series is listed as its buckets.
type Listed struct {
	change.Namespace
	UUID    change.UUID
	Options Spec
}

// Collection is a new catalog entry for what was listed by the time settlesAt.
func (l Listed) Collection(settlesAt bson.Timestamp) *Collection {
	collection := newCollection(l.Namespace, l.UUID, l.Options)
	collection.SettlesAt = settlesAt
	return collection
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
			listing, err := listDatabase(ctx, side, db, bson.M{})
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

func listDatabase(ctx context.Context, side *cluster.Cluster, db string, filter bson.M) ([]Listed, error) {
	docs, err := side.All(ctx, db, cluster.Command("listCollections", 1).With(bson.M{"filter": filter}))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", db, err)
	}
	var listing []Listed
	for _, doc := range docs {
		listed := Listed{
			DB:      db,
			Name:    Spec(doc).Name(),
			UUID:    change.UUIDOf(doc.Lookup("info", "uuid")),
			Options: Spec(doc).Sub("options").Without(),
		}
		if kind, _ := doc.Lookup("type").StringValueOK(); kind != "timeseries" {
			listing = append(listing, listed)
		} else if listed.UUID != NoUUID {
			return nil, fmt.Errorf("%s on the %s is a time series without a buckets collection, which pcsm cannot copy", listed, side.Side)
		}
	}
	return listing, nil
}

// Lookup returns what goes by a name, be it a collection, a view or a time series; or nil.
func Lookup(ctx context.Context, side *cluster.Cluster, ns change.Namespace) (*Listed, error) {
	name := Visible(ns).Name
	return lookup(ctx, side, ns.DB, bson.M{"name": bson.M{"$in": bson.A{name, selection.BucketsPrefix + name}}})
}

func lookup(ctx context.Context, side *cluster.Cluster, db string, filter bson.M) (*Listed, error) {
	listing, err := listDatabase(ctx, side, db, filter)
	if err != nil || len(listing) == 0 {
		return nil, err
	}
	return &listing[0], nil
}

// lookupUUIDs returns the source's collection that has one of the UUIDs, or nil.
func (c *Catalog) lookupUUIDs(ctx context.Context, db string, uuids []change.UUID) (*Listed, error) {
	if len(uuids) == 0 {
		return nil, nil
	}
	wanted := make([]bson.Binary, len(uuids))
	for n, uuid := range uuids {
		wanted[n] = uuid.Binary()
	}
	return lookup(ctx, c.Source, db, bson.M{"info.uuid": bson.M{"$in": wanted}})
}

// HoldsDocuments says that replacing it would lose data.
func (l Listed) HoldsDocuments(ctx context.Context, side *cluster.Cluster) (bool, error) {
	if l.UUID == NoUUID {
		return false, nil
	}
	docs, err := side.All(ctx, l.DB, cluster.Command("find", l.Name).With(bson.M{"projection": bson.M{"_id": 1}, "limit": 1, "singleBatch": true}))
	return len(docs) > 0, err
}

// Describe asks the source for a collection's options, indexes and size.
// The caller sets SettlesAt to a time taken afterwards.
func (c *Catalog) Describe(ctx context.Context, collection *Collection) error {
	// It may have been renamed since the stream's position, and may be again between two questions.
	for ns := collection.Namespace; ; {
		described := *collection
		if !collection.IsView() {
			if err := c.describeStorage(ctx, ns, &described); err != nil {
				return fmt.Errorf("describe %s: %w", ns, err)
			}
		}
		listed, err := Lookup(ctx, c.Source, ns)
		isIt := func() bool { return listed != nil && collection.HasHad(listed.UUID) }
		if err == nil && !collection.IsView() && !isIt() {
			listed, err = c.lookupUUIDs(ctx, ns.DB, collection.uuidsBut(NoUUID))
		}
		switch {
		case err != nil:
			return fmt.Errorf("describe %s: %w", ns, err)
		case !isIt():
			collection.Described, collection.Gone = true, true
			return nil
		case listed.Namespace == ns:
			described.Described, described.Gone, described.Options = true, false, listed.Options
			described.Readable = listed.UUID
			described.judge()
			*collection = described
			return nil
		}
		ns = listed.Namespace
	}
}

// FindAgain says whether a collection that was found gone is there after all: its drop may have been
// rolled back, or on a sharded source it may have changed its UUID. It must then be described again.
func (c *Catalog) FindAgain(ctx context.Context, collection *Collection) (bool, error) {
	again := *collection
	if err := c.Describe(ctx, &again); err != nil || !again.Gone {
		collection.Described = false
		return true, err
	}
	if !c.Source.Info().Sharded || collection.IsView() {
		return false, nil
	}
	sameName, err := Lookup(ctx, c.Source, collection.Namespace)
	if err != nil || sameName == nil || sameName.UUID == NoUUID || c.WithUUID(sameName.Namespace, sameName.UUID) != nil {
		return false, err
	}
	collection.rebind(sameName.UUID)
	return true, nil
}

func (c *Catalog) describeStorage(ctx context.Context, ns change.Namespace, into *Collection) error {
	indexes, _, err := listIndexes(ctx, c.Source, ns)
	if err == nil {
		into.Size, into.Count, err = measure(ctx, c.Source, ns)
	}
	if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.NotOnViews) {
		return nil // The lookup that follows finds where it went.
	}
	if err != nil {
		return err
	}
	into.Indexes = indexes
	_, err = c.describeSharding(ctx, ns, into)
	return err
}

// describeSharding also says whether any shard is building an index.
func (c *Catalog) describeSharding(ctx context.Context, ns change.Namespace, into *Collection) (building bool, err error) {
	sharded, err := sharding.Read(ctx, c.Source, ns)
	into.ShardKey, into.UniqueKey, into.Inconsistent = Spec(sharded.Key), sharded.Unique, nil
	if err != nil || sharded.Key == nil {
		return false, err
	}
	indexes, err := sharding.Indexes(ctx, c.Source, ns)
	for _, index := range indexes {
		if building = building || index.Building; !index.Building && len(index.MissingOn) > 0 {
			into.Inconsistent = append(into.Inconsistent, IndexFault{
				Name: index.Name, Keys: index.Keys, Inconsistent: true,
				Reason: "only some of the source's shards have the index " + index.Name + ": it is missing on " + strings.Join(index.MissingOn, ", ") +
					"; create it on the target, or drop it on the source",
			})
		}
	}
	return building, err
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

// Expires says that the server deletes its documents by itself.
func (l Listed) Expires(ctx context.Context, side *cluster.Cluster) (bool, error) {
	indexes, _, err := listIndexes(ctx, side, l.Namespace)
	expires := func(spec Spec) bool { return spec.Has("expireAfterSeconds") }
	return expires(l.Options) || slices.ContainsFunc(indexes, expires), err
}

func measure(ctx context.Context, side *cluster.Cluster, ns change.Namespace) (size, count int64, err error) {
	stats, err := side.Run(ctx, ns.DB, cluster.Command("dataSize", ns.String()).With(bson.M{"estimate": true}))
	size, _ = stats.Lookup("size").AsInt64OK()
	count, _ = stats.Lookup("numObjects").AsInt64OK()
	return size, count, err
}

// MeasureAgain is for a collection of which more has been read than it was described with.
func (c *Catalog) MeasureAgain(ctx context.Context, collection *Collection, read []bson.Raw) error {
	size, count, err := measure(ctx, c.Source, collection.Namespace)
	// A server's figures can be far too low after a crash.
	collection.Size, collection.Count = max(size, int64(rawbson.Size(read))), max(count, int64(len(read)))
	if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.NotOnViews) {
		return nil // The next read finds that out too.
	}
	return err
}

// listIndexes returns the finished secondary indexes, and whether any is being built.
func listIndexes(ctx context.Context, side *cluster.Cluster, ns change.Namespace) (finished []Spec, building bool, err error) {
	docs, err := side.All(ctx, ns.DB, cluster.Command("listIndexes", ns.Name).With(bson.M{"includeBuildUUIDs": true}))
	for _, doc := range docs {
		if spec := Spec(doc); spec.Has("buildUUID") {
			building = true
		} else if spec.Name() != "_id_" && !spec.Flag("clustered") {
			finished = append(finished, spec.Without())
		}
	}
	return finished, building, err
}
