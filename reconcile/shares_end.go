package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"pcsm/replicate/activity"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
)

// The shares of a replication seal their streams all or not at all, by a commit in two phases:
//
//  1. The first share passes its request to finalize on to the others.
//  2. Each of those catches up, in a cutover once the source is closed, and records that it is Ready. Until then it may call the request off.
//  3. The first share seals its own stream once all are Ready. That commit decides for all.
//  4. A share that is Ready writes nothing until it has seen that commit, or that the first share has called the request off.
//
// The first share is finalized last, so its state tells when all are.

const sharePoll = 10 * time.Millisecond

func (p *pass) followsFirst() bool { return shareOf(p.desired).Index > 0 }

// finalized stands for a stage that no request has.
const finalized = state.Ready + 1

// othersReached says whether every other share has come to a stage, and asks any that has no request yet.
// It refuses if one will never get there.
func (p *pass) othersReached(ctx context.Context, request state.FinalizeRequest, stage state.Stage) (bool, error) {
	all := true
	for share := shareOf(p.desired); !p.followsFirst() && share.Index+1 < share.Count; {
		share.Index++
		store := p.clusters.store.OfShare(share.Index)
		d, err := store.Durable().Read(ctx)
		switch outcome := d.Outcomes[state.ToFinalize]; {
		case err != nil:
			return false, err
		case d.Plan.Generation != p.desired.Plan.Generation:
			return false, refuse(share.String()+" has no part in this replication", "run `pcsm once`")
		case d.State == Finalized && stage != finalized:
			return false, refuse(share.String()+" has been finalized without the source, and lacks its later writes", "`pcsm finalize --without-source` ends the others too")
		case d.State == Finalized:
			continue
		case stage != finalized && !d.Plan.Selection.Whole().Equal(p.desired.Plan.Selection.Whole()):
			return false, refuse(share.String()+" has another selection, as an amend was cut short", "run that `pcsm amend` again")
		case d.State == Failed:
			return false, refuse(share.String()+" has failed: "+d.Failure.PublicError, "see `pcsm status`")
		case outcome.Request == request.ID:
			return false, cluster.Quoting(outcome.Failure.Quoted(), refuse(share.String()+": "+outcome.Failure.Error, ""))
		case d.State != Finalizing:
			err = passOn(ctx, store, request)
		}
		reached := d.Finalize != nil && d.Finalize.ID == request.ID && d.Finalize.Stage >= stage
		// The outage must not begin while a share waits for its next run.
		if reached && stage == state.Prepared {
			holder, readErr := p.run.in.candidate.In(store.Database()).Read(ctx)
			reached, err = holder.Live, readErr
		}
		if err != nil {
			return false, err
		}
		if all = all && reached; !reached {
			p.run.activity.Await(activity.Wait{What: share.String() + " to finalize its collections", OnServer: true})
		}
	}
	return all, nil
}

func passOn(ctx context.Context, store state.Store, request state.FinalizeRequest) error {
	_, err := store.Amend(ctx, func(d *state.Replication) error {
		if d.State != Running && d.State != Paused || d.Outcomes[state.ToFinalize].Request == request.ID {
			return state.ErrUnchanged
		}
		progress, err := store.ReadCheckpoint(ctx, d.Plan)
		if err != nil {
			return err
		}
		if own := request; own.Cutover != nil {
			own.Cutover = &state.Cutover{MaxOutage: request.Cutover.MaxOutage}
			askToCutOver(d, progress, own)
		} else {
			withdrawPeriodicVerify(d, progress)
			d.AskToFinalize(own)
		}
		return nil
	})
	return err
}

// stepWithOthers is stepUntil for the first share, which also waits for the others to come to a stage. It says whether both have happened.
func (p *pass) stepWithOthers(request state.FinalizeRequest, stage state.Stage, enough func(state.Progress) bool) (bool, error) {
	reached, failure := p.othersReached(p.ctx, request, stage)
	err := p.stepUntil(func(progress state.Progress) bool {
		if failure == nil && !reached && enough(progress) {
			reached, failure = p.othersReached(p.ctx, request, stage)
		}
		return failure != nil || reached && enough(progress)
	})
	return err == nil && failure == nil && reached && enough(p.engine.Progress()), cmp.Or(err, failure)
}

// awaitOthers is for a first share whose stream stands still. It says whether they have come to the stage before stop ended.
func (p *pass) awaitOthers(ctx, stop context.Context, request state.FinalizeRequest, stage state.Stage, poll time.Duration) (bool, error) {
	for ; ; clock.Sleep(stop, poll) {
		reached, err := p.othersReached(ctx, request, stage)
		if p.run.activity.Alive(); err != nil || reached || stop.Err() != nil {
			return reached, err
		}
	}
}

// decision is how the first share stands on a request.
type decision struct {
	closing, closed, sealed bool
	calledOff               error
}

func (p *pass) readDecision(request state.FinalizeRequest) (decision, error) {
	store := p.clusters.store.OfShare(0).Durable()
	// In this order, a request that is gone with no seal to show for it has been called off.
	d, err := store.Read(p.ctx)
	if err != nil {
		return decision{}, err
	}
	progress, err := store.ReadCheckpoint(p.ctx, p.desired.Plan)
	switch p.run.activity.Alive(); {
	case err != nil:
		return decision{}, err
	case progress.Checkpoint.Milestones.Sealed:
		return decision{sealed: true}, nil
	case d.Finalize == nil || d.Finalize.ID != request.ID:
		return decision{calledOff: errors.New("the first share has called it off")}, nil
	}
	return decision{closing: d.Closing(), closed: d.Closing() && d.Cutover().Closed}, nil
}

// awaitDecision returns the last that it has read, when that is settled or enough, or when the pass must end.
func (p *pass) awaitDecision(request state.FinalizeRequest, enough func(decision) bool) (decision, error) {
	p.run.activity.Await(activity.Wait{What: "the first share to end the replication, or to call that off", OnServer: true})
	for ; ; clock.Sleep(p.pause, sharePoll) {
		if d, err := p.readDecision(request); err != nil || d.sealed || d.calledOff != nil || enough(d) || p.pause.Err() != nil {
			return d, err
		}
	}
}

// sealAfterFirst is seal and cutOver for any share but the first.
func (p *pass) sealAfterFirst(request state.FinalizeRequest) (bool, error) {
	d, err := p.readDecision(request)
	if err == nil && !d.sealed && d.calledOff == nil && request.Stage < state.Ready {
		getReady := p.catchUp
		if request.Cutover != nil {
			getReady = p.closeAfterFirst
		}
		if ready, err := getReady(request); err != nil || !ready {
			return false, err
		}
		err = p.noteInRequest(func(d *state.Replication) { d.Finalize.Stage = state.Ready })
	}
	if err == nil {
		d, err = p.awaitDecision(request, func(decision) bool { return false })
	}
	switch {
	case err != nil:
		return false, err
	case d.sealed:
		return true, p.engine.Seal(p.ctx, request.Drift)
	case d.calledOff != nil && request.Cutover != nil:
		return false, p.undo(d.calledOff)
	case d.calledOff != nil:
		return false, p.endRequest(func(now *state.Replication) {
			now.CallOffFinalize(fmt.Errorf("the finalize is undone: %w", d.calledOff))
		})
	}
	return false, nil
}

// closeAfterFirst says whether the share has all that the closed source has, and refuses duplicates.
func (p *pass) closeAfterFirst(request state.FinalizeRequest) (bool, error) {
	if request.Cutover.Closing {
		return false, p.undo(errCutShort)
	}
	if request.Stage < state.Prepared {
		ready, _, err := p.prepareOutage(request)
		if errors.Is(err, ErrNeedsPerson) {
			return false, p.undo(withoutForce(err))
		} else if err != nil || !ready {
			return false, err
		}
		if err := p.noteInRequest(func(d *state.Replication) { d.Finalize.Stage = state.Prepared }); err != nil {
			return false, err
		}
	}
	unselected, err := p.clusters.unselected(p.ctx, p.desired.Plan.Selection)
	if err != nil {
		return false, err
	}
	var first decision
	var failure error
	err = p.stepUntil(func(state.Progress) bool {
		first, failure = p.readDecision(request)
		return failure != nil || first.closing || first.sealed || first.calledOff != nil
	})
	if err = cmp.Or(err, failure); err != nil || !first.closing {
		return false, err
	}
	if err := p.noteInRequest(func(d *state.Replication) { d.Cutover().Closing = true }); err != nil {
		return false, err
	}
	if first, err = p.awaitDecision(request, func(d decision) bool { return d.closed }); err != nil || !first.closed {
		return false, err
	}
	outage, cancel := context.WithCancel(p.ctx)
	defer cancel()
	defer context.AfterFunc(p.pause, cancel)()
	defer time.AfterFunc(request.Cutover.MaxOutage, cancel).Stop()
	if failure := p.applyLastWrites(outage, len(unselected) == 0); failure != nil {
		return false, p.undo(failure)
	}
	return true, nil
}

// closeWithOthers is the first share's applyLastWrites.
func (p *pass) closeWithOthers(outage context.Context, blocked bool) error {
	if shareOf(p.desired).Count == 0 {
		return p.applyLastWrites(outage, blocked)
	}
	// noteInRequest would change p.desired under whatever reopens the source.
	request := *p.desired.Finalize
	p.supervisor.loaded.Add(1)
	err := p.term.amend(outage, func(d *state.Replication) error {
		if d.Cutover() == nil || d.Finalize.ID != request.ID {
			return errWithdrawn
		}
		d.Cutover().Closed = true
		return nil
	})
	if err == nil {
		err = p.applyLastWrites(outage, blocked)
	}
	if err == nil {
		_, err = p.awaitOthers(outage, outage, request, state.Ready, sharePoll)
	}
	return cmp.Or(err, outage.Err())
}
