package reconcile

import (
	"context"

	"pcsm/replicate/state"
)

// Amendment changes a replication's stored settings. What is nil stays as it is.
type Amendment struct {
	CopyUsers, ProtectTarget *bool
}

// Amend changes the settings of a running, paused or failed replication.
func (in *Instance) Amend(ctx context.Context, change Amendment) error {
	err := in.change(ctx, func(ctx context.Context, c *clusters, d *state.Replication, _ state.Progress) error {
		if d.State != Running && d.State != Paused && d.State != Failed {
			return cannot("amend", d)
		}
		if err := c.checkSameSource(ctx, *d); err != nil {
			return err
		}
		if change.CopyUsers != nil {
			if d.Plan.CopyUsers = *change.CopyUsers; d.Plan.CopyUsers {
				if err := c.checkMayCopyUsers(ctx); err != nil {
					return err
				}
			}
		}
		if change.ProtectTarget != nil {
			return c.amendProtection(ctx, d, *change.ProtectTarget)
		}
		return nil
	})
	if err != nil || change.ProtectTarget == nil {
		return err
	}
	return in.awaitProtection(ctx)
}

func (c *clusters) amendProtection(ctx context.Context, d *state.Replication, on bool) (err error) {
	// On the way back, the block is what keeps applications off the old cluster.
	lifts := !on && d.Plan.ProtectTarget && d.Plan.WayBack == nil
	d.Plan.ProtectTarget = on
	switch {
	case on && d.TargetBlock == nil:
		if err = c.checkMayProtect(ctx); err == nil {
			d.TargetBlock, err = c.newBlock(ctx, c.target)
		}
	case lifts && d.TargetBlock != nil:
		d.TargetBlock, err = nil, c.target.UnblockWrites(ctx)
	}
	return err
}
