package replicate

import (
	"context"

	"pcsm/replicate/apply"
	"pcsm/replicate/cluster"
	"pcsm/replicate/sweep"
)

// PreviewRepair fills in what a repair would change. It needs no lease, and writes nothing.
func PreviewRepair(ctx context.Context, source, target *cluster.Cluster, plan Plan, pace *apply.Pace, preview *sweep.Preview) error {
	known, pairs, err := loadPairs(ctx, source, target, plan)
	if err != nil {
		return err
	}
	return (&sweep.Sweeper{Catalog: known, Pace: pace}).Preview(ctx, pairs, preview)
}
