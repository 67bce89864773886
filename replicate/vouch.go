package replicate

import (
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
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

// CompareCatalogs is for a target that has caught up with a quiet source. It ends at the first objections,
// and says whether it got to the end before stop did. A later call for the same request goes on from there.
func (e *Engine) CompareCatalogs(ctx, stop context.Context, request string) (found Objections, done bool, err error) {
	pairs, err := e.catalog.Pairs(ctx)
	if err != nil {
		return found, false, err
	}
	if at := e.checkpoint.Comparison; at.Request == request {
		pairs = slices.DeleteFunc(pairs, func(pair catalog.Pair) bool { return pair.Name.String() <= at.Through })
	}
	for some := range slices.Chunk(pairs, inspectedPerCommit) {
		if found, err = inspect(ctx, e.catalog, some, true); err != nil || found.Any() {
			return found, err == nil, err
		}
		at := checkpoint.Comparison{Request: request, Through: some[len(some)-1].Name.String()}
		if err := e.Held.Commit(ctx, checkpoint.Control, lease.Update{Set: bson.M{"comparison": at}}, nil); err != nil || stop.Err() != nil {
			return found, false, err
		}
	}
	return found, true, nil
}

// ForeseeObjections is CompareCatalogs for anyone at any time. It writes nothing, and leaves out what catching up may change.
func ForeseeObjections(ctx context.Context, source, target *cluster.Cluster, plan Plan) (Objections, error) {
	known, pairs, err := loadPairs(ctx, source, target, plan)
	if err != nil {
		return Objections{}, err
	}
	return inspect(ctx, known, pairs, false)
}

// loadPairs is for a caller without the lease.
func loadPairs(ctx context.Context, source, target *cluster.Cluster, plan Plan) (*catalog.Catalog, []catalog.Pair, error) {
	known, err := catalog.Load(ctx, source, target, plan.Selection, plan.Layout, nil)
	if err != nil {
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
func MissingOnTarget(ctx context.Context, target *cluster.Cluster, plan Plan) (missing []string, err error) {
	twins, err := catalog.Twins(ctx, target.State())
	if err != nil {
		return nil, err
	}
	listing, err := catalog.List(ctx, target, plan.Selection)
	present := make(map[string]bool, len(listing))
	for _, listed := range listing {
		present[listed.Visible().String()] = true
	}
	for _, twin := range twins {
		if name := twin.Visible().String(); !present[name] && plan.Selection.Has(twin.DB, twin.Name) {
			missing = append(missing, name)
		}
	}
	slices.Sort(missing)
	return missing, err
}
