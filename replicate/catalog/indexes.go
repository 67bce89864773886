package catalog

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/cluster"
)

func named(indexes []Spec, name string) Spec {
	if at := slices.IndexFunc(indexes, func(index Spec) bool { return index.Name() == name }); at >= 0 {
		return indexes[at]
	}
	return nil
}

// suspended is an index as it stands until finalize. Lanes commit independently, so a value
// can be taken before it is freed; and the source's own TTL deletes arrive as events.
func suspended(index Spec) Spec {
	if index.Flag("unique") {
		index = index.Without("unique")
	}
	return index.Without("prepareUnique", "expireAfterSeconds")
}

// comparableIndex leaves out what has no effect, and what only spells out a default.
func comparableIndex(index Spec) Spec {
	index = index.portable().Without("ns", "background")
	if locale, _ := index.Get("collation", "locale").StringValueOK(); locale == "simple" {
		index = index.Without("collation")
	}
	for _, flag := range []string{"unique", "prepareUnique", "hidden", "sparse"} {
		if index.Flag(flag) {
			index = index.With(flag, longValue(1))
		} else {
			index = index.Without(flag)
		}
	}
	return index
}

func sameIndex(a, b Spec) bool { return len(differences(comparableIndex(a), comparableIndex(b))) == 0 }

// wantedIndexes are the indexes that the twin should have.
func (c *Collection) wantedIndexes(final bool) []Spec {
	if final {
		return c.Indexes
	}
	var wanted []Spec
	for _, index := range c.Indexes {
		// A unique index may have a plain double, from which nothing would then tell it apart.
		double := func(other Spec) bool {
			return !other.Flag("unique") &&
				sameIndex(suspended(index).Without("name", "hidden", "v"), suspended(other).Without("name", "hidden", "v"))
		}
		if !index.Flag("unique") || !slices.ContainsFunc(c.Indexes, double) {
			wanted = append(wanted, suspended(index))
		}
	}
	return wanted
}

// BuildIndexes creates the indexes that the twin lacks, and waits for builds that are under way.
// One build uses only one of the server's cores, so the indexes are dealt to at most count builds.
func (c *Catalog) BuildIndexes(ctx context.Context, collection *Collection, count int) error {
	have, err := c.awaitBuilds(ctx, collection)
	if err != nil {
		return err
	}
	wanted := collection.wantedIndexes(false)
	for _, index := range have {
		if collection.obstructs(index, wanted) {
			if err := c.removeIndex(ctx, collection, index); err != nil {
				return err
			}
		}
	}
	missing := slices.DeleteFunc(wanted, func(want Spec) bool { return sameIndex(named(have, want.Name()), want) })
	shares := make([][]Spec, count)
	for n, index := range missing {
		shares[n%count] = append(shares[n%count], index)
	}
	builds, building := errgroup.WithContext(ctx)
	for _, share := range shares {
		builds.Go(func() error { return c.createIndexes(building, collection, share) })
	}
	if err := builds.Wait(); err != nil {
		return err
	}
	return c.dropOwnKeyIndexes(ctx, collection)
}

// obstructs says that an index of the twin has the name of another of the source's, or is the key's own and has the fields of one.
func (c *Collection) obstructs(index Spec, wanted []Spec) bool {
	if named(c.Indexes, index.Name()) != nil {
		return !sameIndex(index, named(wanted, index.Name()))
	}
	return supports(index, c.TargetShardKey) &&
		slices.ContainsFunc(wanted, func(want Spec) bool { return sameIndex(index.Without("name"), want.Without("name", "hidden")) })
}

// BuildFirstIndexes indexes a twin that was just created, which takes no build.
func (c *Catalog) BuildFirstIndexes(ctx context.Context, collection *Collection) error {
	return c.createIndexes(ctx, collection, collection.wantedIndexes(false))
}

func (c *Catalog) createIndexes(ctx context.Context, collection *Collection, indexes []Spec) error {
	if len(indexes) == 0 {
		return nil
	}
	specs := make([]bson.Raw, len(indexes))
	for n, index := range indexes {
		index = index.portable().Without("ns")
		if collection.Collated() && !index.Has("collation") {
			index = index.With("collation", Spec(nil).With("locale", textValue("simple")).value())
		}
		specs[n] = index.Raw()
	}
	// A build outlives its connection, but not its session: this one is neither recorded for a
	// successor to kill, nor ended while the build may be running.
	session, err := c.Target.Client.StartSession()
	if err != nil {
		return err
	}
	err = c.alter(mongo.NewSessionContext(ctx, session), collection.DB,
		pinned("createIndexes", collection.Namespace, collection.Target).With(bson.M{"indexes": specs, "commitQuorum": "majority"}))
	if err == nil {
		session.EndSession(ctx)
	}
	return err
}

func (c *Catalog) dropIndex(ctx context.Context, collection *Collection, name string) error {
	err := c.alter(ctx, collection.DB, pinned("dropIndexes", collection.Namespace, collection.Target).With(bson.M{"index": name}))
	if cluster.HasCode(err, cluster.IndexNotFound) {
		return nil
	}
	return err
}

func (c *Catalog) modifyIndex(ctx context.Context, collection *Collection, name string, fields bson.M) error {
	fields["name"] = name
	return c.collMod(ctx, collection, bson.M{"index": fields})
}
