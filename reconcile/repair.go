package reconcile

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"pcsm/replicate"
	"pcsm/replicate/continuity"
	"pcsm/replicate/displaced"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
	"pcsm/replicate/sweep"
)

// RepairOptions widen what a repair may do.
type RepairOptions struct {
	// DropExisting drops selected target collections that this replication did not create.
	DropExisting bool
	// Force follows a source that has lost history, and lets DropExisting reach collections that have been promoted.
	Force bool
	// Namespaces narrow it.
	Namespaces []string
}

// lossCountedFor bounds the comparison with which a repair says what following a source that has lost history deletes.
const lossCountedFor = 5 * time.Second

// Repair asks for all differences to be removed, unless that is under way. It also leaves the failed state.
func (in *Instance) Repair(ctx context.Context, options RepairOptions) error {
	return in.change(ctx, func(ctx context.Context, c *clusters, d *state.Replication, progress state.Progress) error {
		request, err := c.planRepair(ctx, *d, progress, options)
		if err != nil {
			return err
		}
		if request.FollowsLoss {
			if err := in.checkLoss(ctx, c, *d, options); err != nil {
				return err
			}
		}
		if err := c.checkNoPromotedDropped(ctx, *d, options); err != nil {
			return err
		}
		if under := d.Plan.Repair; !progress.Repaired() {
			if !request.Restart && (under.DropExisting || !options.DropExisting) && (under.Whole() || under.Only.Equal(request.Only)) {
				return state.ErrUnchanged
			}
			if !under.Only.Equal(request.Only) {
				request.Only = selection.Selection{}
			}
			request.Restart, request.FollowsLoss = request.Restart || under.Restart, request.FollowsLoss || under.FollowsLoss
			request.SavedBefore = under.SavedBefore
		}
		request.At, err = c.store.Now(ctx)
		d.Enter(Running, nil)
		d.Plan.Repair, d.Finalize = request, nil
		return err
	})
}

// planRepair returns the request that the source's history calls for, whether or not that is forced.
func (c *clusters) planRepair(ctx context.Context, d state.Replication, progress state.Progress, options RepairOptions) (state.Request, error) {
	if progress.Checkpoint.Milestones.Sealed {
		return state.Request{}, refuse("cannot repair: the replication is finalized, and the target may have been written since", "")
	}
	if d.State != Running && d.State != Failed && !c.isHeldUp(ctx, d) {
		return state.Request{}, cannot("repair", &d)
	}
	if d.Closing() {
		return state.Request{}, refuse("cannot repair: a cutover has failed before it was undone, so the source may be blocked",
			"remove the cause that `pcsm status` names, and run `pcsm resume --from-failure` and `pcsm once`")
	}
	err := c.checkExisting(ctx, d, progress)
	_, broken := errors.AsType[brokenHistory](err)
	// What made the stream fail may do so again, so a repair after a failure does not depend on it.
	request := state.Request{
		ID: rand.Text(), Restart: broken || d.State == Failed, FollowsLoss: errors.Is(err, continuity.ErrLost),
		DropExisting: options.DropExisting, SavedBefore: progress.Checkpoint.Counts.SavedDocuments,
	}
	if broken {
		err = nil
	}
	if err != nil {
		return request, err
	}
	if request.Restart && len(options.Namespaces) > 0 {
		return request, refuse("cannot repair only some namespaces: the stream must begin anew, so all of them are compared", "leave the names out")
	}
	if request.Only, err = c.parseOnly(ctx, d.Plan, options.Namespaces); err != nil {
		return request, err
	}
	return request, checkMayCompare("repair", d, request.Restart)
}

// checkLoss says what the target loses by following a source that has lost history, and refuses that unless it is forced.
func (in *Instance) checkLoss(ctx context.Context, c *clusters, d state.Replication, options RepairOptions) error {
	counting, cancel := context.WithTimeout(ctx, lossCountedFor)
	defer cancel()
	found, err := in.preview(counting, c, d, &sweep.Preview{DropExisting: options.DropExisting})
	if err != nil && counting.Err() == nil {
		return err
	}
	loss := fmt.Sprintf("delete %s %s that only the target has, and replace %s",
		humanize.Comma(found.Extra), english.PluralWord(int(found.Extra), "document", ""), humanize.Comma(found.Different))
	var namespaces []string
	for _, difference := range found.Differences {
		namespaces = append(namespaces, difference.Namespace)
	}
	if slices.Sort(namespaces); len(namespaces) > 0 {
		loss += " (the differences begin in " + some(slices.Compact(namespaces)) + ")"
	}
	if !found.Completed {
		loss += ", in the first " + humanize.Bytes(uint64(found.Bytes)) + " alone"
	}
	if options.Force {
		in.log.Warn("the source has lost history: the repair will "+loss, "savedIn", displaced.Namespace)
		return nil
	}
	return refuse(
		"cannot repair: the source has lost history, as after a restore from a backup, and following it would "+loss,
		promote+"; otherwise `pcsm repair --dry-run` lists the differences, and `pcsm repair --force` saves those documents in "+displaced.Namespace+" and follows the source, "+
			"where `pcsm reset` and a new start would save nothing",
	)
}

func (c *clusters) checkNoPromotedDropped(ctx context.Context, d state.Replication, options RepairOptions) error {
	if !options.DropExisting || options.Force || len(d.Plan.Earlier) == 0 {
		return nil
	}
	promoted, err := replicate.PromotedInTheWay(ctx, c.source, c.store, d.Plan)
	if len(promoted) > 0 {
		return refuse(
			"cannot repair: the target was finalized before, and these belong to its applications: "+some(promoted),
			"rename them on the target, to names outside the selection; with --force, they are saved in "+displaced.Namespace+" and dropped",
		)
	}
	return err
}

// PreviewRepair says what Repair would change. It writes nothing, and takes as long as a verify.
func (in *Instance) PreviewRepair(ctx context.Context, options RepairOptions) (Sweep, error) {
	ofShares, err := fromShares(ctx, in, func(share *Instance) (*Sweep, error) {
		found, err := share.previewRepair(ctx, options)
		return &found, err
	})
	return *cmp.Or(joinSweeps(ofShares), &Sweep{}), err
}

func (in *Instance) previewRepair(ctx context.Context, options RepairOptions) (found Sweep, err error) {
	err = in.longCommand(ctx, func(ctx context.Context, c *clusters) error {
		planning, cancel := context.WithTimeout(ctx, commandTimeout)
		defer cancel()
		d, err := c.store.Read(planning)
		if err != nil {
			return err
		}
		progress, err := c.store.ReadCheckpoint(planning, d.Plan)
		if err != nil {
			return err
		}
		request, err := c.planRepair(planning, d, progress, options)
		if err != nil {
			return err
		}
		preview := &sweep.Preview{DropExisting: options.DropExisting, Only: request.Only}
		if !request.Restart && !progress.RestartAwaited() {
			preview.Since = progress.Checkpoint.Lanes.Position().Through
		}
		found, err = in.preview(ctx, c, d, preview)
		return err
	})
	return found, err
}

func (in *Instance) preview(ctx context.Context, c *clusters, d state.Replication, preview *sweep.Preview) (Sweep, error) {
	found := Sweep{StartedAt: time.Now()}
	err := replicate.PreviewRepair(ctx, c.source, c.store, d.Plan, in.config.MaxRate, preview)
	if found.count(preview.Tally); err == nil {
		found.Completed, found.CompletedAt, found.EstimatedBytes = true, time.Now(), found.Bytes
	}
	return found, err
}
