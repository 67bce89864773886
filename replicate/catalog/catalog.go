package catalog

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/lease"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
)

// Store is the state collection with a document for each Collection.
const Store = "catalog"

// Catalog is the holder's working copy of the store. After any error it must be loaded again.
type Catalog struct {
	Source, Target *cluster.Cluster
	Selection      selection.Selection
	Layout         sharding.LayoutOptions
	// Keep saves the documents of a target's collection that is about to be dropped, other than by the stream,
	// unless a person has agreed to their loss.
	Keep      func(context.Context, Listed) error
	held      *lease.Held
	arranging sync.Mutex
	builds    builds

	mutex sync.Mutex
	byKey map[string]*Collection
	// keys finds a collection by a UUID other than its first.
	keys map[change.UUID]string
	// names has the key of what last took each visible name.
	names map[change.Namespace]string
}

// Load reads the store. Without the lease, the catalog is only for comparing.
func Load(ctx context.Context, source, target *cluster.Cluster, selected selection.Selection, layout sharding.LayoutOptions, held *lease.Held) (*Catalog, error) {
	c := &Catalog{Source: source, Target: target, Selection: selected, Layout: layout, held: held}
	c.builds, c.byKey, c.keys, c.names = newBuilds(), map[string]*Collection{}, map[change.UUID]string{}, map[change.Namespace]string{}
	all, err := find(ctx, target.State(), bson.M{"foreign": nil})
	for _, collection := range all {
		c.remember(collection)
	}
	return c, err
}

func (c *Catalog) remember(collection *Collection) {
	c.byKey[collection.Key] = collection
	// Of two with one name, the one with a twin is the one that the stream is about.
	if holder := c.holder(collection.Visible()); holder == nil || !holder.Created || collection.Created {
		c.names[collection.Visible()] = collection.Key
	}
	c.builds.track(collection)
	for _, uuid := range collection.Former {
		c.keys[uuid], c.keys[collection.Source] = collection.Key, collection.Key
	}
}

func find(ctx context.Context, state *mongo.Database, filter bson.M) ([]*Collection, error) {
	var all []*Collection
	cursor, err := state.Collection(Store).Find(ctx, filter)
	if err == nil {
		err = cursor.All(ctx, &all)
	}
	if err != nil {
		return nil, fmt.Errorf("read the target's catalog: %w", err)
	}
	return all, nil
}

// Twins reads the collections that the target has been given.
func Twins(ctx context.Context, state *mongo.Database) ([]*Collection, error) {
	return find(ctx, state, bson.M{"created": true})
}

// Get returns the collection with a key, or nil.
func (c *Catalog) Get(key string) *Collection {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.byKey[key]
}

// Of returns the collection or view that an event is about, or nil.
func (c *Catalog) Of(event *change.Event) *Collection {
	if !c.Source.Info().Sharded {
		return c.WithUUID(event.Namespace(), event.UUID)
	}
	if collection := c.named(event.Namespace()); collection != nil && collection.IsView() == (event.UUID == NoUUID) {
		return collection
	}
	return nil
}

// named returns whatever users know by a name, or nil.
func (c *Catalog) named(ns change.Namespace) *Collection {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.holder(Visible(ns))
}

func (c *Catalog) holder(name change.Namespace) *Collection {
	if collection := c.byKey[c.names[name]]; collection != nil && collection.Visible() == name {
		return collection
	}
	return nil
}

// WithUUID returns the collection that has or had a UUID, or without one the view of a name; or nil.
func (c *Catalog) WithUUID(ns change.Namespace, uuid change.UUID) *Collection {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if collection := c.byKey[keyOf(ns, uuid)]; collection != nil {
		return collection
	}
	return c.byKey[c.keys[uuid]]
}

// All returns every collection, in no order.
func (c *Catalog) All() []*Collection {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return slices.Collect(maps.Values(c.byKey))
}

// Edit is a change to the catalog.
type Edit struct {
	Changed []*Collection
	Removed []*Collection
	// Restarted are those of Changed whose documents start afresh: they are either created empty, or to be cloned.
	Restarted []*Collection
}

func (e *Edit) restart(collection *Collection) {
	e.Changed = append(e.Changed, collection)
	e.Restarted = append(e.Restarted, collection)
}

// Save makes the edit, in the working copy and in the store. It belongs in a fenced transaction.
func (c *Catalog) Save(ctx context.Context, edit Edit) error {
	var writes []mongo.WriteModel
	c.mutex.Lock()
	for _, collection := range edit.Removed {
		delete(c.byKey, collection.Key)
		if c.names[collection.Visible()] == collection.Key {
			delete(c.names, collection.Visible())
		}
		delete(c.builds.pending, collection.Key)
		writes = append(writes, mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": collection.Key}))
	}
	for _, collection := range edit.Changed {
		c.remember(collection)
		writes = append(writes, mongo.NewReplaceOneModel().SetUpsert(true).
			SetFilter(bson.M{"_id": collection.Key}).SetReplacement(collection))
	}
	c.mutex.Unlock()
	if len(writes) == 0 {
		return nil
	}
	if _, err := c.Target.State().Collection(Store).BulkWrite(ctx, writes); err != nil {
		return fmt.Errorf("write the catalog: %w", err)
	}
	return nil
}

// Summary is what the status shows of the catalog.
type Summary struct {
	Size           int64 `bson:"size"`
	IndexesPending int   `bson:"indexesPending"`
	// Notable are the collections that are skipped, or have indexes that could not be restored.
	Notable []*Collection `bson:"-"`
}

// Summarize reads the store without loading it.
func Summarize(ctx context.Context, state *mongo.Database) (Summary, error) {
	var totals []struct {
		Summary    `bson:",inline"`
		HasNotable bool `bson:"hasNotable"`
	}
	cursor, err := state.Collection(Store).Aggregate(ctx, []bson.M{{"$group": bson.M{
		"_id": nil, "size": bson.M{"$sum": "$size"}, "indexesPending": bson.M{"$sum": bson.M{"$toInt": "$indexesPending"}},
		"hasNotable": bson.M{"$max": bson.M{"$or": bson.A{"$skipped", "$unrestored"}}},
	}}})
	if err == nil {
		err = cursor.All(ctx, &totals)
	}
	if err != nil || len(totals) == 0 {
		return Summary{}, err
	}
	summary := totals[0].Summary
	if totals[0].HasNotable {
		exists := bson.M{"$exists": true}
		summary.Notable, err = find(ctx, state, bson.M{"$or": []bson.M{{"skipped": exists}, {"unrestored": exists}}})
		slices.SortFunc(summary.Notable, func(a, b *Collection) int { return strings.Compare(a.String(), b.String()) })
	}
	return summary, err
}

// SaveForeign records what the target had of its own when the replication began.
// It belongs in a fenced transaction.
func (c *Catalog) SaveForeign(ctx context.Context, own map[change.Namespace]Listed) error {
	var docs []bson.M
	for ns := range own {
		docs = append(docs, bson.M{"_id": "foreign:" + ns.String(), "db": ns.DB, "coll": ns.Name, "foreign": true})
	}
	if len(docs) == 0 {
		return nil
	}
	_, err := c.Target.State().Collection(Store).InsertMany(ctx, docs)
	return err
}

// Strays returns those of the target's collections that the catalog does not know,
// except the ones that were there before the replication began.
func (c *Catalog) Strays(ctx context.Context, listing map[change.Namespace]Listed) ([]Listed, error) {
	foreign, err := find(ctx, c.Target.State(), bson.M{"foreign": true})
	if err != nil {
		return nil, err
	}
	strays := maps.Clone(listing)
	for _, collection := range append(foreign, c.All()...) {
		delete(strays, collection.Visible())
	}
	return slices.Collect(maps.Values(strays)), nil
}
