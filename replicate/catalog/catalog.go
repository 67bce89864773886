package catalog

import (
	"context"
	"maps"
	"slices"
	"sync"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
)

// Catalog is a working copy of what is known. It can ask both clusters, and changes neither.
type Catalog struct {
	Source, Target *cluster.Cluster
	Selection      selection.Selection
	Layout         sharding.LayoutOptions
	// Others names the target's collections that other replications have made.
	Others func(context.Context) (map[change.Namespace]bool, error)

	mutex sync.Mutex
	byKey map[string]*Collection
	// keys finds a collection by a UUID other than its first.
	keys map[change.UUID]string
	// names has the key of what last took each visible name.
	names map[change.Namespace]string
	// awaitingIndexes are the collections with IndexesPending.
	awaitingIndexes map[string]*Collection
	// foreign is what the target had of its own when the replication began.
	foreign  []change.Namespace
	landings landings
}

// Fill gives a new catalog what was stored.
func (c *Catalog) Fill(collections []*Collection, foreign []change.Namespace) {
	c.byKey, c.awaitingIndexes = map[string]*Collection{}, map[string]*Collection{}
	c.keys, c.names, c.foreign = map[change.UUID]string{}, map[change.Namespace]string{}, foreign
	for _, collection := range collections {
		c.remember(collection)
	}
}

func (c *Catalog) remember(collection *Collection) {
	c.byKey[collection.Key] = collection
	// If two entries share a name, events belong to the one that exists on the target.
	if holder := c.holder(collection.SourceName.Visible()); holder == nil || !holder.OnTarget() || collection.OnTarget() {
		c.names[collection.SourceName.Visible()] = collection.Key
	}
	if delete(c.awaitingIndexes, collection.Key); collection.IndexesPending {
		c.awaitingIndexes[collection.Key] = collection
	}
	if c.landings.remove(collection.Key); len(c.Selection.Renames) > 0 && collection.OnTarget() {
		c.landings.add(collection.Key, landingOf(collection))
	}
	for _, uuid := range collection.Former {
		c.keys[uuid], c.keys[collection.Source] = collection.Key, collection.Key
	}
}

// Get returns the collection with a key, or nil.
func (c *Catalog) Get(key string) *Collection {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.byKey[key]
}

// Of returns the collection or view that an event is about, or nil.
func (c *Catalog) Of(event *change.Event) *Collection {
	if c.Source.Info().KeepsUUIDs() {
		return c.WithUUID(event.Namespace(), event.UUID)
	}
	if collection := c.Named(event.Namespace()); collection != nil && collection.IsView() == (event.UUID == NoUUID) {
		return collection
	}
	return nil
}

// Named returns whatever users know by a name, or nil.
func (c *Catalog) Named(ns change.Namespace) *Collection {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.holder(Visible(ns))
}

// CopiedTo returns the collection whose copy has a name on the target, or nil.
func (c *Catalog) CopiedTo(onTarget change.Namespace) *Collection {
	for _, origin := range c.Selection.Renames.Origins(onTarget) {
		if collection := c.Named(origin); collection != nil {
			return collection
		}
	}
	return nil
}

func (c *Catalog) holder(name change.Namespace) *Collection {
	if collection := c.byKey[c.names[name]]; collection != nil && collection.SourceName.Visible() == name {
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
	// Foreign are collections of the target that are not, and will not be, copies.
	Foreign []change.Namespace
}

// Restart adds a collection to Changed and to Restarted.
func (e *Edit) Restart(collection *Collection) {
	e.Changed = append(e.Changed, collection)
	e.Restarted = append(e.Restarted, collection)
}

// Update makes an edit in the working copy.
func (c *Catalog) Update(edit Edit) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, collection := range edit.Removed {
		delete(c.byKey, collection.Key)
		if name := collection.SourceName.Visible(); c.names[name] == collection.Key {
			delete(c.names, name)
		}
		delete(c.awaitingIndexes, collection.Key)
		c.landings.remove(collection.Key)
	}
	for _, collection := range edit.Changed {
		c.remember(collection)
	}
	c.foreign = append(c.foreign, edit.Foreign...)
}

// AwaitingIndexes returns the collections that still lack indexes, by key. It is valid while no sweep is running.
func (c *Catalog) AwaitingIndexes() map[string]*Collection { return c.awaitingIndexes }

// Strays returns those of the target's collections that the catalog does not know,
// except the ones that were there before the replication began.
func (c *Catalog) Strays(listing map[change.Namespace]Listed) []Listed {
	strays := maps.Clone(listing)
	for _, name := range c.foreign {
		delete(strays, name)
	}
	for _, collection := range c.All() {
		delete(strays, collection.TargetName().Visible())
	}
	return slices.Collect(maps.Values(strays))
}
