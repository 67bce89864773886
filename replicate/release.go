package replicate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
	"pcsm/replicate/sweep"
)

// GiveBack ends what a replication has suspended on the target, and describes what the server refused.
// The holder must have fenced. Another call goes on where one was cut short, and tries those again.
func GiveBack(ctx context.Context, held *lease.Held, target *cluster.Cluster) (faults []string, err error) {
	e := &Engine{Held: held, Target: target}
	if err := e.load(ctx); errors.Is(err, checkpoint.ErrForeign) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return e.letGo(ctx, e.catalog.All())
}

func (e *Engine) letGo(ctx context.Context, collections []*catalog.Collection) (faults []string, err error) {
	// What a finalize has dealt with is no longer pcsm's to change.
	todo := slices.DeleteFunc(slices.Clone(collections), func(c *catalog.Collection) bool {
		return !c.Suspends() || c.RestoredBy != "" && (c.RestoredBy != catalog.LetGo || len(c.Unrestored) == 0)
	})
	if _, err := e.restoreAll(ctx, ctx, todo, catalog.LetGo, e.catalog.GiveBack); err != nil || ctx.Err() != nil {
		return nil, errors.Join(err, ctx.Err())
	}
	for _, collection := range todo {
		for _, fault := range collection.Unrestored {
			faults = append(faults, fmt.Sprintf("%s on %s (%s)", fault.Name, collection.Visible(), fault.Reason))
		}
	}
	slices.Sort(faults)
	return faults, nil
}

// letGoOfUnselected drops from the catalog what its selection no longer has.
func (e *Engine) letGoOfUnselected(ctx context.Context) error {
	unselected := slices.DeleteFunc(e.catalog.All(), func(c *catalog.Collection) bool { return e.plan.Selection.Has(c.DB, c.Name) })
	if len(unselected) == 0 {
		return nil
	}
	faults, err := e.letGo(ctx, unselected)
	if err != nil {
		return err
	}
	e.Log.Warn("some collections are no longer replicated", "first", unselected[0].String(), "count", len(unselected), "notRestored", faults)
	return e.Held.Commit(ctx, checkpoint.Control, lease.Update{}, func(ctx context.Context) error {
		return e.save(ctx, catalog.Edit{Removed: unselected})
	})
}

// Forget removes all that a replication has stored, except which collections it made. The holder must have fenced.
func Forget(ctx context.Context, held *lease.Held, target *cluster.Cluster, earlier []Past) error {
	owners, err := LoadOwners(ctx, target, earlier)
	if err != nil && !errors.Is(err, checkpoint.ErrForeign) {
		return err
	}
	stores := []string{catalog.Store, sweep.Store, sweep.SavingStore}
	if err := target.Ensure(ctx, cluster.StateDatabase, append(stores, copiesStore)...); err != nil {
		return err
	}
	return held.Commit(ctx, checkpoint.Control, lease.Update{}, func(ctx context.Context) error {
		for _, store := range stores {
			if _, err := target.State().Collection(store).DeleteMany(ctx, bson.M{}); err != nil {
				return err
			}
		}
		if err := owners.remember(ctx, target.State()); err != nil {
			return err
		}
		return checkpoint.Clear(ctx, target.State())
	})
}
