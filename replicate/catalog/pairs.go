package catalog

import (
	"context"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// These describe a collection that only one side has.
const (
	NotOnTarget = "the target does not have it"
	NotOnSource = "the source does not have it"
	OtherKind   = "the target has another kind of collection by this name"
	Recreated   = "it was dropped and created again on the target"
)

// Pair is what the two clusters have now, and the catalog, under one name. Any of them can be nil.
type Pair struct {
	// Name is the source's, unless only the target has it.
	Name           change.Namespace
	Source, Target *Listed
	Known          *Collection
}

// Pairs lists both clusters, in the order of the names. It leaves out what is not copied,
// and what the target had of its own when the replication began.
func (c *Catalog) Pairs(ctx context.Context) ([]Pair, error) {
	var source, target []Listed
	group, listing := errgroup.WithContext(ctx)
	group.Go(func() (err error) { source, err = List(listing, c.Source, c.Selection); return err })
	group.Go(func() (err error) { target, err = List(listing, c.Target, c.Selection.OnTarget()); return err })
	if err := group.Wait(); err != nil {
		return nil, err
	}
	others, err := c.Others(ctx)
	if err != nil {
		return nil, err
	}
	pairs := map[change.Namespace]Pair{}
	for _, listed := range WithoutOthers(target, source, c.Selection, others) {
		pair := Pair{Name: listed.Visible(), Target: &listed, Known: c.CopiedTo(listed.Namespace)}
		if pair.Known != nil {
			pair.Name = pair.Known.SourceName.Visible()
		}
		pairs[listed.Visible()] = pair
	}
	for _, listed := range source {
		name, onTarget := listed.Visible(), c.Selection.Renames.Apply(listed.Visible())
		pairs[onTarget] = Pair{Name: name, Source: &listed, Target: pairs[onTarget].Target, Known: c.Named(name)}
		if listed.Skipped() {
			delete(pairs, onTarget)
		}
	}
	for _, own := range c.foreign {
		if pair := pairs[own]; pair.Source == nil && pair.Known == nil {
			delete(pairs, own)
		}
	}
	return slices.SortedFunc(maps.Values(pairs), func(a, b Pair) int { return strings.Compare(a.Name.String(), b.Name.String()) }), nil
}

// Inspection is how a pair's options and indexes stand.
type Inspection struct {
	// Collection is the source's as it is now, with what the target has by its name as the copy; or nil.
	Collection  *Collection
	Differences []string
	// Building says that the source is building an index on it.
	Building bool
	// Ahead says that the source has it otherwise than the catalog, or that the copy is unfinished.
	// The differences may then go away by themselves.
	Ahead bool
}

// Inspect compares a pair. It writes nothing, and changes nothing in the catalog.
func (c *Catalog) Inspect(ctx context.Context, pair Pair) (Inspection, error) {
	known := pair.Known
	if pair.Source == nil {
		return Inspection{Differences: []string{NotOnSource}, Ahead: known != nil}, nil
	}
	now := pair.Source.Collection(c.Selection, bson.Timestamp{})
	found := Inspection{Collection: now}
	if !now.IsView() {
		var err error
		var onAnyShard bool
		if now.Indexes, found.Building, err = ListIndexes(ctx, c.Source, now.SourceName.Namespace); err == nil {
			onAnyShard, err = c.DescribeSharding(ctx, now.SourceName.Namespace, now)
		}
		if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.NotOnViews) {
			return c.Inspect(ctx, Pair{Name: pair.Name, Target: pair.Target, Known: known})
		} else if err != nil {
			return found, err
		}
		found.Building = found.Building || onAnyShard
	}
	if c.Translate(now); known != nil {
		now.TargetShardKey, now.IndexesPending, now.Deferred = known.TargetShardKey, known.IndexesPending, known.Deferred
		now.ParksTTL, now.Shared = known.ParksTTL, known.Shared
		now.takeInconsistentFrom(known)
	}
	found.Ahead = known == nil || !known.matches(now)
	switch onTarget := pair.Target; {
	case onTarget == nil:
		found.Differences = []string{NotOnTarget}
	case onTarget.Namespace != now.TargetName().Namespace || (onTarget.UUID == NoUUID) != now.IsView():
		found.Differences = []string{OtherKind}
	default:
		var err error
		if found.Differences, err = c.Compare(ctx, now, *onTarget, false); err != nil {
			return found, err
		}
		now.Adopt(onTarget.UUID)
		if known != nil && known.OnTarget() && known.Target != onTarget.UUID && c.Target.Info().KeepsUUIDs() {
			found.Differences = append(found.Differences, Recreated)
		}
	}
	return found, nil
}

// takeInconsistentFrom keeps to the catalog's view of the indexes on which shards disagree, as a mongos may list them or not.
func (c *Collection) takeInconsistentFrom(known *Collection) {
	for _, fault := range c.Inconsistent {
		c.Indexes = slices.DeleteFunc(c.Indexes, func(index Spec) bool { return index.Name() == fault.Name })
		if index := IndexNamed(known.Indexes, fault.Name); index != nil {
			c.Indexes = append(c.Indexes, index)
		}
	}
}

// matches says that the catalog's entry has a finished copy, and is of the source's collection as that is now.
func (c *Collection) matches(now *Collection) bool {
	changed := func(index Spec) bool { return !SameIndex(index, IndexNamed(now.Indexes, index.Name())) }
	return c.Phase == Following && !c.IndexesPending && c.Source == now.Source && slices.Equal(c.ShardKey, now.ShardKey) &&
		len(c.Indexes) == len(now.Indexes) && !slices.ContainsFunc(c.Indexes, changed) &&
		len(differences(comparableOptions(c.Options, true), comparableOptions(now.Options, true))) == 0
}
