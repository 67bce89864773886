package replicate

import (
	"context"

	"pcsm/replicate/activity"
	"pcsm/replicate/cluster"
	"pcsm/replicate/pace"
	"pcsm/replicate/state"
	"pcsm/replicate/sweep"
)

// PreviewRepair fills in what a repair would change. It needs no lease, and writes nothing.
func PreviewRepair(ctx context.Context, source *cluster.Cluster, store state.Store, plan state.Plan, perSecond int, preview *sweep.Preview) error {
	known, pairs, err := loadPairs(ctx, source, store, plan)
	if err != nil {
		return err
	}
	return (&sweep.Sweeper{Catalog: known, Pace: pace.New(perSecond, activity.New())}).Preview(ctx, pairs, preview)
}
