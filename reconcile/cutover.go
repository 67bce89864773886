package reconcile

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate"
	"pcsm/replicate/catalog"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

// This file is about asking for a cutover. outage.go carries one out.

// DefaultMaxOutage is for CutoverOptions without one.
const DefaultMaxOutage = 30 * time.Second

// CutoverOptions shape a cutover.
type CutoverOptions struct {
	// MaxOutage is how long the source may be blocked before the target is open.
	MaxOutage time.Duration
	// Exec, if it is not nil, sends the applications to the open target.
	Exec func() error
}

// CheckCutover refuses what the holder would call a cutover off for, and warns of what it will not do. It writes nothing.
// force lets a target that is held back apply drops.
func (in *Instance) CheckCutover(ctx context.Context, force bool) error {
	if err := in.checkPendingDrops(ctx, force); err != nil {
		return err
	}
	return in.onShares(ctx, func(share *Instance) error {
		return share.command(ctx, func(ctx context.Context, c *clusters) error {
			d, progress, err := c.store.ReadBoth(ctx)
			if err == nil {
				err = in.checkCutover(ctx, c, d, progress)
			}
			return err
		})
	})
}

// Cutover asks for one that any holder carries out. It has no Exec.
func (in *Instance) Cutover(ctx context.Context, maxOutage time.Duration) error {
	if err := in.checkPendingDrops(ctx, false); err != nil {
		return err
	}
	return in.change(ctx, func(ctx context.Context, c *clusters, d *state.Replication, progress state.Progress) error {
		if err := in.checkCutover(ctx, c, *d, progress); err != nil {
			return err
		}
		if d.State != Running || c.store.Share > 0 {
			return state.ErrUnchanged
		}
		request, err := c.newCutover(ctx, rand.Text(), state.Cutover{MaxOutage: maxOutage})
		askToCutOver(d, progress, request)
		return err
	})
}

func (in *Instance) checkCutover(ctx context.Context, c *clusters, d state.Replication, progress state.Progress) error {
	switch {
	case d.Cutover() != nil && (d.State == Finalizing || d.State == Finalized):
		return c.checkNotSwapped(ctx, d, briefLook)
	case d.State == Finalizing:
		return refuse("cannot cut over: a finalize is under way, which blocks nothing", "keep the writers stopped, and run `pcsm finalize`")
	case d.State != Running:
		return c.explainIdle(ctx, d, cannot("cut over", &d))
	case !progress.Checkpoint.Milestones.CloneCompleted:
		return refuse("cannot cut over: the clone is not complete", "run `pcsm once --until-caught-up` first")
	}
	if err := c.checkExisting(ctx, d, progress); err != nil || c.store.Share > 0 {
		return err
	}
	if err := cmp.Or(withoutForce(c.checkSourceFinalized(ctx, d)), c.checkTargetCanOpen(ctx, d)); err != nil {
		return err
	}
	unselected, err := c.unselected(ctx, d.Plan.Selection)
	if err != nil {
		return err
	}
	if len(unselected) == 0 {
		err = c.checkMayBlockSource(ctx)
	} else {
		in.log.Warn(partialSelection(unselected).Error())
		err = c.checkQuiet(ctx, d, unselected)
	}
	if err == nil {
		in.warnOfUsers(ctx, c, d.Plan, progress)
	}
	return err
}

func (c *clusters) checkTargetCanOpen(ctx context.Context, d state.Replication) error {
	blocked, err := c.target.BlocksWrites(ctx)
	if blocked == cluster.Yes && !d.TargetMayBeBlocked() {
		return refuse("cannot cut over: the target blocks writes, and pcsm has no record of that block", "lift it with `pcsm unblock`")
	}
	return err
}

// withoutForce words an objection to a finalize for a cutover. Its advice to force would lose what running applications write.
func withoutForce(err error) error {
	objection, refused := errors.AsType[Verdict](err)
	if cause, ofFinalize := strings.CutPrefix(objection.Cause, cannotFinalize); refused && ofFinalize {
		fix, _, _ := strings.Cut(objection.Fix, "; ")
		return refuse(cause, fix)
	}
	return err
}

const withoutBlock = "stop the writers and run `pcsm finalize`"

func (c *clusters) checkMayBlockSource(ctx context.Context) error {
	err := checkActions(ctx, c.source, ", so a cutover cannot block its writes", "backup, or where no user may do that, "+withoutBlock, cluster.SetBlockAction)
	if err != nil || !c.source.Info().Sharded {
		return err
	}
	unguarded := checkActions(ctx, c.source, ", without which a write block can deadlock with the source's transactions across shards",
		"clusterMonitor and hostManager, or "+withoutBlock, cluster.DeadlockActions...)
	if !errors.Is(unguarded, ErrNeedsPerson) {
		return unguarded
	}
	now, err := c.source.LastWrite(ctx)
	if err != nil {
		return err
	}
	// A young oplog may not reach back so far.
	for seconds := uint32(recentSeconds); ; seconds /= 4 {
		spans, err := replicate.SpansShards(ctx, c.source, bson.Timestamp{T: now.T - seconds})
		if spans {
			return unguarded
		}
		if err == nil || transient(err) || seconds == 0 {
			return err
		}
	}
}

// unselected names what the source has and all shares of the selection leave out. A block would stop its applications too.
func (c *clusters) unselected(ctx context.Context, selected selection.Selection) (names []string, err error) {
	if selected = selected.Whole(); selected.IsAll() && len(selected.Where) == 0 {
		return nil, nil
	}
	all, err := catalog.List(ctx, c.source, selection.Selection{})
	for _, listed := range all {
		if !selected.Has(listed.DB, listed.Name) {
			names = append(names, listed.Visible().String())
		} else if listed.Stored(selected.QueryOf(listed.Namespace)) != nil {
			names = append(names, "the other documents of "+listed.Visible().String())
		}
	}
	if len(names) == 0 && c.isOneCluster() {
		names = []string{"the target, which is the same cluster"}
	}
	return names, err
}

func partialSelection(unselected []string) Verdict {
	return Verdict{
		Kind:  ErrNeedsPerson,
		Cause: "the selection is partial, so a cutover does not block the source: that would also stop the writers of " + some(unselected),
		Fix:   "stop the writers of the selection first",
	}
}

func (c *clusters) checkQuiet(ctx context.Context, d state.Replication, unselected []string) error {
	since, err := c.source.Now(ctx)
	if err != nil {
		return err
	}
	clock.Sleep(ctx, quietTime)
	written, err := c.watch(d.Plan.Selection.Whole()).FirstWrite(ctx, since)
	if written != "" {
		return fmt.Errorf("cannot cut over: %s is still being written, and %w", written, partialSelection(unselected))
	}
	return err
}

func (c *clusters) newCutover(ctx context.Context, id string, cutover state.Cutover) (request state.FinalizeRequest, err error) {
	cutover.MaxOutage = cmp.Or(cutover.MaxOutage, DefaultMaxOutage)
	request = state.FinalizeRequest{ID: id, Cutover: &cutover}
	if request.Goal, err = c.source.Now(ctx); err == nil {
		request.StartedAt, err = c.store.Now(ctx)
	}
	return request, err
}

// askToCutOver also asks for a verify, unless one is under way or a new one would tell little more.
func askToCutOver(d *state.Replication, progress state.Progress, request state.FinalizeRequest) {
	if last := d.Plan.Verify; !last.Whole() || last.Spread > 0 || progress.Verified() && !verifiedLately(progress, request.StartedAt) {
		d.AskToVerify(state.Request{ID: request.ID, At: request.StartedAt})
	}
	d.AskToFinalize(request)
}

// verifiedLately says that a clean verify took over a minute, and has ended less than that long ago.
func verifiedLately(progress state.Progress, now time.Time) bool {
	completed := progress.Checkpoint.Milestones.Verify.CompletedAt
	took := completed.Sub(progress.Plan.Verify.At)
	return progress.Plan.Verify.ID != "" && !progress.Differs() && took > time.Minute && now.Sub(completed) < took
}
