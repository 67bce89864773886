package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/continuity"
	"pcsm/replicate/displaced"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

// The rules in this file are for a start that goes back the way that the data came, and for a target that is or will be blocked.

const keepExisting = "check that source and target are not swapped; `pcsm start --keep-existing` then saves in " + displaced.Namespace +
	" what only this target has, and `pcsm start --drop-existing --force` destroys it"

// turn makes the selection that of the way back, which takes only what was copied: the rest of the old source is not the new one's.
func (s *startRules) turn(ctx context.Context, last state.Past) (err error) {
	c, given, forward := s.clusters, s.selected, last.Selection.Whole()
	var names []change.Namespace
	if len(forward.Renames) > 0 {
		originals, err := catalog.List(ctx, c.target, forward)
		if err != nil {
			return err
		}
		for _, listed := range originals {
			names = append(names, listed.Visible())
		}
	}
	back := last.Selection.Reversed(names)
	// The service's settings may still be those of the other direction.
	sameRenames := len(given.Renames) == 0 || slices.Equal(given.Renames, forward.Renames) || slices.Equal(given.Renames, back.Renames)
	if !sameRenames || len(given.Where) > 0 && !selection.SameWhere(given.Where, forward.Where) {
		return refuse("the source was copied from this target, so this is the way back, which has the same --where and the same --rename turned round",
			"leave them out, or give another --name for a replication of its own")
	}
	if len(forward.Renames) > 0 && slices.Equal(given.Include, forward.Include) {
		given.Include = nil
	}
	if len(forward.Renames) > 0 && slices.Equal(given.Exclude, forward.Exclude) {
		given.Exclude = nil
	}
	patterns := given.Or(back)
	back.Include, back.Exclude = patterns.Include, patterns.Exclude
	s.selected, s.shares, s.wayBack, s.inherited = back.Whole(), back.Share, &forward, len(given.Include) == 0
	s.copyUsers = s.copyUsers || s.upstream.Plan.Generation == last.Generation && s.upstream.Plan.CopyUsers
	if s.turned, err = c.joinShares(ctx, last); err != nil {
		return err
	}
	return s.leaveOutNeighbours(ctx)
}

// joinShares returns a replication that has ended as one, if it had shares.
func (c *clusters) joinShares(ctx context.Context, first state.Past) (state.Past, error) {
	for index := 1; index < first.Selection.Share.Count; index++ {
		_, history, _, err := c.upstreamStore().OfShare(index).ReadHistory(ctx)
		if err != nil {
			return first, err
		}
		at := slices.IndexFunc(history, func(past state.Past) bool { return past.Generation == first.Generation })
		if first.Inexact = first.Inexact || at < 0 || history[at].Inexact || !history[at].Promoted; at >= 0 && history[at].Through.Before(first.Through) {
			first.Through = history[at].Through
		}
	}
	first.Selection = first.Selection.Whole()
	return first, nil
}

// leaveOutNeighbours keeps the way back from taking along what other replications have brought to the source.
func (s *startRules) leaveOutNeighbours(ctx context.Context) error {
	if len(s.upstream.neighbours) == 0 {
		return nil
	}
	others, err := s.clusters.upstreamStore().ClaimedByOthers(ctx)
	if err != nil {
		return err
	}
	listing, err := catalog.List(ctx, s.clusters.source, s.selected)
	hasOwn := map[string]bool{}
	for _, listed := range listing {
		hasOwn[listed.DB] = hasOwn[listed.DB] || !others[listed.Visible()]
	}
	for name := range others {
		if !hasOwn[name.DB] {
			name.Name = "*"
		}
		if s.selected.Reaches(name.DB) {
			s.selected = s.selected.Excluding(name.DB, name.Name)
		}
	}
	return err
}

// watched is the way back's selection in the target's names.
func (s *startRules) watched() selection.Selection {
	if len(s.selected.Renames) == 0 {
		return s.selected
	}
	watched := *s.wayBack
	watched.Within = new(s.selected)
	return watched
}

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
	return c.checkUnwrittenSince(ctx, s.turned, s.watched())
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
	case s.in.config.ProtectTarget && c.isOneCluster():
		return refuse("--protect-target would block the source too, as both are one cluster", "leave it out")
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
