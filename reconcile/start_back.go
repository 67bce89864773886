package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/continuity"
	"pcsm/replicate/displaced"
	"pcsm/replicate/state"
)

// The rules in this file are for a start that goes back the way that the data came, and for a target that is or will be blocked.

const keepExisting = "check that source and target are not swapped; `pcsm start --keep-existing` then saves in " + displaced.Namespace +
	" what only this target has, and `pcsm start --drop-existing --force` destroys it"

// turnsLatest says that the source is the cluster to which the applications were last sent.
func (s *startRules) turnsLatest() bool {
	for _, past := range slices.Backward(s.earlier) {
		if past.Promoted && past.SourceID == s.clusters.source.Info().ID {
			return s.turned.Promoted && s.turned.Turns == past.Generation
		}
	}
	return s.turned.Promoted
}

// checkResumes refuses an old source that may have what the new one lacks, unless that is to be saved.
func (s *startRules) checkResumes(ctx context.Context, replaced []catalog.Listed) error {
	objection := s.findObjection(ctx, replaced)
	if verdict, refused := errors.AsType[Verdict](objection); refused && s.options.KeepExisting {
		s.in.log.Warn(verdict.Cause+"; what differs is saved, and copied from the source", "savedIn", displaced.Namespace)
		return nil
	}
	return objection
}

func (s *startRules) findObjection(ctx context.Context, replaced []catalog.Listed) error {
	c := s.clusters
	if err := checkCopiedWhole(s.turned, replaced); err != nil {
		return err
	}
	if checkpoint := s.upstream.checkpoint; checkpoint != nil && s.upstream.Plan.Generation == s.turned.Generation {
		if err := checkpoint.Evidence.Prove(ctx, c.target, checkpoint.Lanes.Position()); errors.Is(err, continuity.ErrLost) || errors.Is(err, continuity.ErrGap) {
			return refuse("this target has been restored or reshaped since it was copied to the source", keepExisting)
		} else if err != nil {
			return err
		}
	}
	return c.checkUnwrittenSince(ctx, s.turned, s.selected)
}

// recordedBlock is pcsm's record of a block on the target: the target's own, or that of the cluster that it was cut over to.
func (s *startRules) recordedBlock() *state.WriteBlock {
	if block := s.upstream.SourceBlock; block != nil && block.ClusterID == s.clusters.target.Info().ID {
		return block
	}
	return s.before.TargetBlock
}

func (s *startRules) checkBlock(ctx context.Context) error {
	c := s.clusters
	switch {
	case s.in.config.ProtectTarget:
		return c.checkMayProtect(ctx)
	case !s.blocked:
		return nil
	case s.recordedBlock() == nil:
		return refuse("the target blocks writes, and pcsm has no record of that block",
			"`pcsm unblock` lifts it, and with --protect-target it stays until this replication is finalized")
	}
	err := c.checkMayBlockTarget(ctx, "to write under the block that pcsm has set", "or run `pcsm unblock`, which opens the target to all")
	if s.mustUnblock = errors.Is(err, cluster.ErrNoBypass); s.mustUnblock {
		return nil
	}
	return err
}

// settleBlocks gives a new replication its records of blocks. An old source stays blocked on the way back, wherever pcsm can write through that.
func (s *startRules) settleBlocks(ctx context.Context, d *state.Replication) (err error) {
	c := s.clusters
	if block := s.before.SourceBlock; block != nil && block.ClusterID == d.SourceID {
		if blocked, _ := c.source.BlocksWrites(ctx); blocked == cluster.Yes {
			d.SourceBlock = block
		}
	}
	switch {
	case s.mustUnblock:
		s.in.log.Warn(fmt.Sprintf("lifting the target's write block, since %v: keep applications away from it", cluster.ErrNoBypass))
		return c.target.UnblockWrites(ctx)
	case s.blocked && s.recordedBlock() != nil:
		d.TargetBlock = s.recordedBlock()
	case d.Plan.ProtectTarget:
		d.TargetBlock, err = c.newBlock(ctx, c.target)
	}
	return err
}
