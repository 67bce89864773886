package catalog

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/sharding"
)

// LookupUUIDs returns the source's collection that has one of the UUIDs, or nil.
func (c *Catalog) LookupUUIDs(ctx context.Context, db string, uuids []change.UUID) (*Listed, error) {
	if len(uuids) == 0 {
		return nil, nil
	}
	wanted := make([]bson.Binary, len(uuids))
	for n, uuid := range uuids {
		wanted[n] = uuid.Binary()
	}
	return lookup(ctx, c.Source, db, bson.M{"info.uuid": bson.M{"$in": wanted}})
}

// Describe asks the source for a collection's options, indexes and size.
// The caller sets SettlesAt to a time taken afterwards.
func (c *Catalog) Describe(ctx context.Context, collection *Collection) error {
	// It may have been renamed since the stream's position, and may be again between two questions.
	for ns := collection.SourceName.Namespace; ; {
		described := *collection
		if !collection.IsView() {
			if err := c.describeStorage(ctx, ns, &described); err != nil {
				return Blame("describe", ns, err)
			}
		}
		listed, err := Lookup(ctx, c.Source, ns)
		isIt := func() bool { return listed != nil && collection.HasHad(listed.UUID) }
		if err == nil && !collection.IsView() && !isIt() {
			listed, err = c.LookupUUIDs(ctx, ns.DB, collection.UUIDsBut(NoUUID))
		}
		switch {
		case err != nil:
			return Blame("describe", ns, err)
		case !isIt():
			collection.Description = Gone
			return nil
		case listed.Namespace == ns:
			described.Description, described.Options = Described, listed.Options
			described.Readable = listed.UUID
			described.judge()
			described.Translations = slices.DeleteFunc(slices.Clone(described.Translations), func(note string) bool { return note != MixedSchemaNote })
			c.Translate(&described)
			described.DroppedLater = slices.DeleteFunc(slices.Clone(collection.Indexes), func(index Spec) bool { return IndexNamed(described.Indexes, index.Name()) != nil })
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
	if err := c.Describe(ctx, &again); err != nil || again.Description != Gone {
		collection.Description = Outdated
		return true, err
	}
	if c.Source.Info().KeepsUUIDs() || collection.IsView() {
		return false, nil
	}
	sameName, err := Lookup(ctx, c.Source, collection.SourceName.Namespace)
	if err != nil || sameName == nil || sameName.UUID == NoUUID || c.WithUUID(sameName.Namespace, sameName.UUID) != nil {
		return false, err
	}
	collection.Rebind(sameName.UUID)
	return true, nil
}

func (c *Catalog) describeStorage(ctx context.Context, ns change.Namespace, into *Collection) error {
	var measuring errgroup.Group
	measuring.Go(func() (err error) { into.Size, into.Count, err = measure(ctx, c.Source, ns); return err })
	indexes, _, err := ListIndexes(ctx, c.Source, ns)
	err = cmp.Or(err, measuring.Wait())
	if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.NotOnViews) {
		return nil // The lookup that follows finds where it went.
	}
	if err != nil {
		return err
	}
	into.Indexes = indexes
	_, err = c.DescribeSharding(ctx, ns, into)
	return err
}

// DescribeSharding also says whether any shard is building an index.
func (c *Catalog) DescribeSharding(ctx context.Context, ns change.Namespace, into *Collection) (building bool, err error) {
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

// MeasureAgain is for a collection of which more has been read than it was described with.
func (c *Catalog) MeasureAgain(ctx context.Context, collection *Collection, read []bson.Raw) error {
	size, count, err := measure(ctx, c.Source, collection.SourceName.Namespace)
	// A server's figures can be far too low after a crash.
	collection.Size, collection.Count = max(size, int64(rawbson.Size(read))), max(count, int64(len(read)))
	if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.NotOnViews) {
		return nil // The next read finds that out too.
	}
	return err
}
