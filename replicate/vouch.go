package replicate

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
)

const (
	inspectedAtOnce    = 16
	inspectedPerCommit = 256
)

// Objections are the reasons that a comparison of the catalogs has found not to finalize.
type Objections struct {
	// Building names the collections on which the source is building an index.
	Building    []string
	Differences []string
}

// Any says that there is one.
func (o Objections) Any() bool { return len(o.Building)+len(o.Differences) > 0 }

// CompareCatalogs is for a target that has caught up. Unless the source is quiet, it leaves out what the stream may yet change. It ends at the first objections,
// and says whether it got to the end before stop did. A later call for the same request goes on from there.
func (e *Engine) CompareCatalogs(ctx, stop context.Context, request string, quiet bool) (found Objections, done bool, err error) {
	e.Activity.Await(awaitingListings)
	pairs, err := e.schema.Pairs(ctx)
	if err != nil {
		return found, false, err
	}
	if at := e.State.Checkpoint.Comparison; at.Request == request {
		pairs = slices.DeleteFunc(pairs, func(pair catalog.Pair) bool { return pair.Name.String() <= at.Through })
	}
	for some := range slices.Chunk(pairs, inspectedPerCommit) {
		if found, err = inspect(ctx, e.State.Catalog, some, quiet); err != nil || found.Any() {
			return found, err == nil, err
		}
		e.State.Checkpoint.Comparison = state.Comparison{Request: request, Through: some[len(some)-1].Name.String()}
		if err := e.commit(ctx, state.Commit{}); err != nil || stop.Err() != nil {
			return found, false, err
		}
	}
	return found, true, nil
}

// ForeseeObjections is CompareCatalogs for anyone at any time. It writes nothing, and leaves out what catching up may change.
func ForeseeObjections(ctx context.Context, source *cluster.Cluster, store state.Store, plan state.Plan) (Objections, error) {
	known, pairs, err := loadPairs(ctx, source, store, plan)
	if err != nil {
		return Objections{}, err
	}
	return inspect(ctx, known, pairs, false)
}

// loadPairs is for a caller without the lease.
func loadPairs(ctx context.Context, source *cluster.Cluster, store state.Store, plan state.Plan) (*catalog.Catalog, []catalog.Pair, error) {
	known := &catalog.Catalog{Source: source, Target: store.Target(), Selection: plan.Selection, Layout: plan.Layout, Others: store.ClaimedByOthers}
	if err := store.LoadCatalog(ctx, known); err != nil {
		return nil, nil, err
	}
	pairs, err := known.Pairs(ctx)
	return known, pairs, err
}

func inspect(ctx context.Context, known *catalog.Catalog, pairs []catalog.Pair, caughtUp bool) (found Objections, err error) {
	inspections := make([]catalog.Inspection, len(pairs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(inspectedAtOnce)
	for n, pair := range pairs {
		group.Go(func() (err error) {
			inspections[n], err = known.Inspect(ctx, pair)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return found, err
	}
	for n, inspection := range inspections {
		name := pairs[n].Name.String()
		if inspection.Building {
			found.Building = append(found.Building, name)
		}
		if len(inspection.Differences) > 0 && (caughtUp || !inspection.Ahead) {
			found.Differences = append(found.Differences, name+": "+strings.Join(inspection.Differences, ", "))
		}
	}
	return found, nil
}

// MissingOnTarget names the collections that pcsm has made on the target, and that are no longer there. It needs no source.
func MissingOnTarget(ctx context.Context, store state.Store, plan state.Plan) (missing []string, err error) {
	copied, err := store.ReadCopied(ctx)
	if err != nil {
		return nil, err
	}
	listing, err := catalog.List(ctx, store.Target(), plan.Selection.OnTarget())
	present := make(map[string]bool, len(listing))
	for _, listed := range listing {
		present[listed.Visible().String()] = true
	}
	for _, collection := range copied {
		if name := collection.TargetName().Visible().String(); !present[name] && plan.Selection.Has(collection.SourceName.DB, collection.SourceName.Name) {
			missing = append(missing, name)
		}
	}
	slices.Sort(missing)
	return missing, err
}

// PromotedInTheWay names the promoted collections that a repair would drop, if it may drop what this replication did not create.
func PromotedInTheWay(ctx context.Context, source *cluster.Cluster, store state.Store, plan state.Plan) (names []string, err error) {
	owners, err := store.ReadOwners(ctx, plan.Earlier)
	if err != nil {
		return nil, err
	}
	_, pairs, err := loadPairs(ctx, source, store, plan)
	for _, pair := range pairs {
		if isCopy := pair.Known != nil && pair.Known.OnTarget(); pair.Target != nil && !isCopy && owners.Promoted(*pair.Target) {
			names = append(names, pair.Name.String())
		}
	}
	return names, err
}
