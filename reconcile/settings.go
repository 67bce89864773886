package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"pcsm/replicate/catalog"
	"pcsm/replicate/displaced"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

// Amendment changes a replication's stored settings. What is nil stays as it is.
type Amendment struct {
	// Include and Exclude replace the stored lists. An empty one that is not nil clears its list.
	Include, Exclude         []string
	CopyUsers, ProtectTarget *bool
	Delay, VerifyEvery       *time.Duration
	// AllowEmpty and KeepExisting are as in a start, for what comes in.
	AllowEmpty, KeepExisting bool
}

// Amend changes the settings of a running, paused or failed replication.
func (in *Instance) Amend(ctx context.Context, change Amendment) error {
	err := in.change(ctx, func(ctx context.Context, c *clusters, d *state.Replication, progress state.Progress) error {
		if heldUp := c.isHeldUp(ctx, *d); heldUp && d.State == Finalized {
			return state.ErrUnchanged
		} else if !heldUp && d.State != Running && d.State != Paused && d.State != Failed {
			return cannot("amend", d)
		}
		if err := c.checkSameSource(ctx, *d); err != nil {
			return err
		}
		if err := checkSelection(*d, selection.Selection{Renames: in.selection.Renames, Where: in.selection.Where}); err != nil {
			return err
		}
		if err := in.amendSelection(ctx, c, d, progress.Checkpoint.Milestones.Sealed, change); err != nil {
			return err
		}
		if change.Delay != nil || change.VerifyEvery != nil {
			d.Plan.Delay, d.Plan.VerifyEvery = *cmp.Or(change.Delay, &d.Plan.Delay), cmp.Or(change.VerifyEvery, d.Plan.VerifyEvery)
			if err := checkDelayFits(d.Plan); err != nil {
				return err
			}
			withdrawPeriodicVerify(d, progress)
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
	if shareOf(*d).Count > 0 || c.isOneCluster() {
		return refuse("cannot amend --protect-target of a partitioned replication, or of one within a cluster", "`pcsm unblock` lifts a block")
	}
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

func (in *Instance) amendSelection(ctx context.Context, c *clusters, d *state.Replication, sealed bool, change Amendment) error {
	stored := d.Plan.Selection
	given, err := selection.Parse(change.Include, change.Exclude)
	if err != nil {
		return misuse(err.Error())
	}
	selected := stored
	if change.Include != nil {
		selected.Include = given.Include
	}
	if change.Exclude != nil {
		selected.Exclude = given.Exclude
	}
	if selected.Equal(stored) {
		return nil
	}
	if d.Closing() {
		return refuse("cannot amend: a cutover has failed before it was undone", "run `pcsm resume --from-failure` and `pcsm once` first")
	}
	if (sealed || d.State == Finalizing) && !selected.Narrows(stored) {
		return refuse("cannot amend: a finalize has ended the stream, so nothing can come in", "only add to --exclude-namespaces")
	}
	whole := selected.Whole()
	listing, err := catalog.List(ctx, c.source, whole)
	if err == nil {
		err = cmp.Or(c.checkPair(ctx, whole), c.checkNames(ctx, whole, listing))
	}
	if err != nil {
		return err
	}
	// A pattern that has been stored may have lost its collections since.
	idle, err := c.checkSelects(ctx, whole, listing, change.AllowEmpty || slices.Equal(selected.Include, stored.Include))
	if err != nil {
		return err
	}
	incoming := slices.DeleteFunc(listing, func(l catalog.Listed) bool { return stored.Has(l.DB, l.Name) || !selected.Has(l.DB, l.Name) })
	if err := cmp.Or(c.checkCollections(ctx, selected, incoming), c.checkIncoming(ctx, d.Plan, incoming, change.KeepExisting), c.checkZones(ctx, selected, d.Plan.Layout)); err != nil {
		return err
	}
	for _, note := range idle {
		if c.store.Share == 0 {
			in.log.Warn(note)
		}
	}
	if failed := d.Failure.Namespace; d.State == Failed && !failed.IsZero() && !selected.Has(failed.DB, failed.Name) {
		if d.Enter(Running, nil); sealed {
			d.State = Finalizing
		} else {
			d.Finalize = nil
		}
	}
	d.Plan.Selection, d.Plan.Former = selected, append(d.Plan.Former, stored)
	return nil
}

// checkIncoming refuses to rewrite a collection of the target. One that was let go is the target's too.
func (c *clusters) checkIncoming(ctx context.Context, plan state.Plan, incoming []catalog.Listed, keepExisting bool) error {
	owners, err := c.store.ReadOwners(ctx, plan.Earlier)
	if err != nil {
		return err
	}
	claimed, err := c.store.ReadClaimed(ctx)
	if err == nil {
		err = checkUnclaimed(claimed, plan.Selection, incoming)
	}
	if err != nil {
		return err
	}
	for _, listed := range incoming {
		listed.Namespace = plan.Selection.Renames.Apply(listed.Namespace)
		occupant, err := catalog.Lookup(ctx, c.target, listed.Namespace)
		full := false
		if restartTimeout(ctx); occupant != nil {
			full, err = occupant.HoldsDocuments(ctx, c.target)
		}
		switch {
		case err != nil:
			return err
		case occupant != nil && owners.Promoted(*occupant):
			return refuse(fmt.Sprintf("cannot amend: the target's %s was finalized, and belongs to its applications", listed.Visible()), "leave it out")
		case full && !keepExisting:
			return refuse(fmt.Sprintf("cannot amend: the target already has %s, with documents that may be its own", listed.Visible()),
				"leave it out, or add --keep-existing, which saves in "+displaced.Namespace+" those that differ, and replaces them")
		}
	}
	return nil
}

// amendCommand is the one that turns a selection into another, as a shell takes it.
func amendCommand(from, to selection.Selection) string {
	command := "pcsm amend"
	if !slices.Equal(from.Include, to.Include) {
		command += " --include-namespaces " + quoted(to.Include)
	}
	if !slices.Equal(from.Exclude, to.Exclude) {
		command += " --exclude-namespaces " + quoted(to.Exclude)
	}
	return command
}

func quoted(patterns []string) string {
	return "'" + strings.ReplaceAll(strings.Join(patterns, ","), "'", `'\''`) + "'"
}

// commandWithout is empty unless the replication has failed on one collection.
func commandWithout(d state.Replication) string {
	failed := d.Failure.Namespace
	if d.State != Failed || failed.Name == "" || !d.Plan.Selection.Has(failed.DB, failed.Name) {
		return ""
	}
	return amendCommand(d.Plan.Selection, d.Plan.Selection.Excluding(failed.DB, failed.Name))
}
