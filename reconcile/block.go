package reconcile

import (
	"context"
	"errors"
	"fmt"

	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
)

// This file is about write blocks, but for the moments at which a cutover sets and lifts them.

func (c *clusters) newBlock(ctx context.Context, side *cluster.Cluster) (*state.WriteBlock, error) {
	now, err := c.store.Now(ctx)
	return &state.WriteBlock{ClusterID: side.Info().ID, ClusterName: side.Info().Name, Since: now, Pending: side == c.target}, err
}

// passBlock precedes a command's writes. A target that has been the source of a cutover is blocked with no record of its own.
func (c *clusters) passBlock(ctx context.Context, d state.Replication) error {
	if !d.TargetMayBeBlocked() && d.UnderWay() {
		return nil
	}
	blocked, err := c.target.BlocksWrites(ctx)
	if err != nil || blocked != cluster.Yes && !d.TargetMayBeBlocked() {
		return err
	}
	if err = c.target.BypassWriteBlock(ctx); errors.Is(err, cluster.ErrNoBypass) {
		return refuse("the target blocks writes, and "+err.Error(), "`pcsm unblock` opens it to all")
	}
	return err
}

// checkMayBlockTarget refuses a target that pcsm could not block, or not write under a block.
func (c *clusters) checkMayBlockTarget(ctx context.Context, purpose, otherwise string) error {
	err := checkActions(ctx, c.target, " "+purpose, "restore; "+otherwise, cluster.SetBlockAction, cluster.BypassBlockAction)
	if err == nil {
		err = c.target.BypassWriteBlock(ctx)
	}
	if errors.Is(err, cluster.ErrNoBypass) {
		return fmt.Errorf("%w: %w", err, refuse("turn authentication on", otherwise))
	}
	return err
}

func (c *clusters) checkMayProtect(ctx context.Context) error {
	neighbours, err := c.readNeighbours(ctx)
	if err != nil {
		return err
	}
	for address, d := range neighbours {
		if d.State != Idle {
			return refuse("--protect-target blocks the whole target, which also has "+address.Title(), "leave it out")
		}
	}
	return c.checkMayBlockTarget(ctx, "that --protect-target takes", "or leave --protect-target out")
}

// awaitProtection returns once a block that has been recorded is set. It leaves that to a holder, whose transactions could deadlock with it.
func (in *Instance) awaitProtection(ctx context.Context) error {
	return in.first().command(ctx, func(ctx context.Context, c *clusters) error {
		for ; ; clock.Sleep(ctx, standbyPoll) {
			d, err := c.store.Read(ctx)
			if err != nil || !awaitsProtection(d) {
				return err
			}
			if !c.leaseIsLive(ctx) {
				return c.protect(ctx)
			}
		}
	})
}

func awaitsProtection(d state.Replication) bool { return d.TargetBlock != nil && d.TargetBlock.Pending }

// protect sets the block that --protect-target has recorded.
func (c *clusters) protect(ctx context.Context) error {
	if err := c.target.BypassWriteBlock(ctx); err != nil {
		return err
	}
	return c.amendAsStored(ctx, func(d *state.Replication) error {
		if !awaitsProtection(*d) {
			return state.ErrUnchanged
		}
		d.TargetBlock.Pending = false
		return c.target.BlockWrites(ctx)
	})
}

// Unblock lifts a write block that pcsm has set on the target, and says whether there may have been one.
// The source, if there is one, is the cluster that the target was cut over to. With force, it lifts anyone's block.
func (in *Instance) Unblock(ctx context.Context, force bool) (lifted bool, err error) {
	err = in.command(ctx, func(ctx context.Context, c *clusters) error {
		blocked, err := c.target.BlocksWrites(ctx)
		if err != nil {
			return err
		}
		d, err := c.store.Read(ctx)
		if err != nil && !state.Unreadable(err) && !cluster.Denied(err) {
			return err
		}
		var up upstream
		if c.reachSource(ctx, briefLook) == nil {
			if up, err = c.readUpstream(ctx); err != nil {
				return err
			}
		}
		recordedThere := up.SourceBlock != nil && up.SourceBlock.ClusterID == c.target.Info().ID
		if blocked != cluster.No && !force {
			if err := c.checkNoNeighbourBlocks(ctx, up); err != nil {
				return err
			}
			if err := c.checkMayUnblock(ctx, d.TargetBlock != nil || recordedThere, recordedThere && up.State == Finalizing); err != nil {
				return err
			}
		}
		if lifted = lifted || blocked != cluster.No; lifted {
			if err := c.target.UnblockWrites(ctx); err != nil {
				return err
			}
		}
		if recordedThere && up.State != Finalizing {
			in.forgetBlock(ctx, c)
		}
		if d.TargetBlock == nil {
			return nil
		}
		return c.amend(ctx, func(d *state.Replication) error {
			d.TargetBlock = nil
			return nil
		})
	})
	return lifted, err
}

func (c *clusters) checkMayUnblock(ctx context.Context, recorded, cuttingOver bool) error {
	if cuttingOver {
		return refuse("a cutover from this cluster is not finished, and to open it now could leave both open",
			"run `pcsm once` in that direction, which finishes or undoes it; --force lifts the block all the same")
	}
	if recorded {
		return nil
	}
	ours, err := c.target.BlockedByPCSM(ctx)
	if ours == cluster.No {
		return refuse("this cluster's write block is not pcsm's: another tool, or its provider, may depend on it", "--force lifts it all the same")
	}
	return err
}

// forgetBlock corrects the record of the cluster that was cut over to. Only its status depends on that.
func (in *Instance) forgetBlock(ctx context.Context, c *clusters) {
	_, err := c.upstreamStore().Amend(ctx, func(d *state.Replication) error {
		d.SourceBlock = nil
		return nil
	})
	if err != nil {
		in.log.Warn("the other cluster's status goes on showing the block, unless it is given this one as its source", "error", err)
	}
}

// releaseBlocks is for a reset, under its lease. It lifts the blocks that would serve nothing any more, and returns
// the state with the records of the others: those keep applications away from a cluster that has been replaced.
func (in *Instance) releaseBlocks(ctx context.Context, c *clusters, d state.Replication, force bool) (state.Replication, error) {
	if d.SourceBlock == nil && d.TargetBlock == nil {
		return d, nil
	}
	progress, err := c.store.ReadCheckpoint(ctx, d.Plan)
	if err != nil {
		return d, err
	}
	if d.BlockedByCutover() && !progress.Checkpoint.Milestones.Sealed {
		if err = c.reachSource(ctx, longLook); err == nil {
			err = c.unblockSource(ctx, d)
		}
		if err == nil {
			d.SourceBlock = nil
		} else if !force {
			return d, refuse("cannot reset: a cutover was cut short with the source blocked, and that could not be lifted: "+err.Error(),
				"give --source; with --force, the source stays blocked")
		}
	}
	if d.TargetBlock != nil && (d.Plan.WayBack == nil && d.Plan.ProtectTarget || progress.Checkpoint.Milestones.Sealed) {
		if err := c.target.UnblockWrites(ctx); err != nil {
			return d, err
		}
		d.TargetBlock = nil
		in.log.Info("the target takes everyone's writes again")
	}
	for _, block := range []*state.WriteBlock{d.SourceBlock, d.TargetBlock} {
		if block != nil {
			in.log.Warn("writes stay blocked on " + block.ClusterName + ", until `pcsm unblock` is given that cluster as its --target")
		}
	}
	return d, nil
}

// unblockSource undoes a cutover's block, even one that is still on its way.
func (c *clusters) unblockSource(ctx context.Context, d state.Replication) error {
	if c.source.Info().ID != d.SourceBlock.ClusterID {
		return refuse("the source is another cluster than "+d.SourceBlock.ClusterName, "")
	}
	if err := c.source.KillSession(ctx, d.Cutover().Session); err != nil && transient(err) {
		return err
	}
	err := c.source.UnblockWrites(ctx)
	if err == nil || transient(err) {
		return err
	}
	// A server that refuses to unblock has mostly refused to block.
	if blocked, _ := c.source.BlocksWrites(ctx); blocked == cluster.No {
		return nil
	}
	return err
}
