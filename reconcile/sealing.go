package reconcile

import (
	"cmp"
	"errors"

	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
)

var errWithdrawn = cluster.Unavailable("the request to finalize has been replaced")

// finalize catches up, ends the stream, and restores what was suspended.
func (p *pass) finalize() error {
	request := *p.desired.Finalize
	if !p.engine.Progress().Checkpoint.Milestones.Sealed {
		seal := p.seal
		if p.followsFirst() && !request.WithoutSource {
			seal = p.sealAfterFirst
		} else if request.Cutover != nil {
			seal = p.cutOver
		}
		if sealed, err := seal(request); err != nil || !sealed {
			return err
		}
	}
	p.supervisor.inLongCommand.Store(true)
	if request.Cutover != nil && !p.followsFirst() {
		if opened, err := p.open(); err != nil || !opened {
			return err
		}
	}
	restored, err := p.engine.Restore(p.ctx, p.pause, request.ID, !request.WithoutSource)
	if err != nil || !restored {
		return err
	}
	if err := p.report(); err != nil {
		return err
	}
	if all, err := p.awaitOthers(p.ctx, p.pause, request, finalized, watchPoll); err != nil || !all {
		return err
	}
	if err := p.unblockTarget(); err != nil {
		return err
	}
	completedAt, err := p.clusters.store.Now(p.ctx)
	if err != nil {
		return err
	}
	return p.endRequest(func(d *state.Replication) {
		d.State, d.Finalize.CompletedAt, d.TargetBlock, d.FirstShareBlocks = Finalized, completedAt, nil, false
		if !p.engine.Progress().Verified() {
			d.Plan.Verify = state.Request{} // Its ranges were planned against a stream that has ended.
		}
	})
}

// seal says whether it has ended the stream.
func (p *pass) seal(request state.FinalizeRequest) (bool, error) {
	if !request.WithoutSource {
		if ready, err := p.catchUp(request); err != nil || !ready {
			return false, err
		}
	}
	return true, p.engine.Seal(p.ctx, request.Drift)
}

func (p *pass) unblockTarget() error {
	if p.desired.TargetBlock == nil {
		return nil
	}
	if err := p.term.held.Check(p.ctx); err != nil {
		return err
	}
	return p.clusters.target.UnblockWrites(p.ctx)
}

// noteInRequest edits the desired state while it has this pass's request. The pass goes on by the result.
func (p *pass) noteInRequest(edit func(*state.Replication)) error {
	p.supervisor.loaded.Add(1) // Anyone else's change makes the revision higher still.
	var after state.Replication
	err := p.term.amend(p.ctx, func(d *state.Replication) error {
		if d.Finalize == nil || d.Finalize.ID != p.desired.Finalize.ID {
			return errWithdrawn
		}
		edit(d)
		after = *d
		return nil
	})
	if err == nil {
		p.desired = after
	}
	return err
}

// endRequest is the last edit of a pass. A request that has been replaced needs none.
func (p *pass) endRequest(edit func(*state.Replication)) error {
	if err := p.noteInRequest(edit); !errors.Is(err, errWithdrawn) {
		return err
	}
	return nil
}

// adoptMoved follows what a sharded target has done by itself.
func (p *pass) adoptMoved() (err error) {
	if !p.clusters.target.Info().KeepsUUIDs() {
		_, err = p.engine.AdoptMovedCollections(p.ctx)
	}
	return err
}

// catchUp says whether the target has all that the source has. If writers have come back or the two differ, it calls the finalize off.
func (p *pass) catchUp(request state.FinalizeRequest) (bool, error) {
	if err := p.adoptMoved(); err != nil {
		return false, err
	}
	p.engine.WaitingFor(request.Goal)
	ready, objection := p.stepWithOthers(request, state.Ready, func(progress state.Progress) bool { return progress.CaughtUp(request.Goal) })
	if ready && !request.Force {
		ready, objection = p.vouch(request, true)
	}
	if !errors.Is(objection, ErrNeedsPerson) {
		return ready && objection == nil, objection
	}
	return false, p.endRequest(func(d *state.Replication) { d.CallOffFinalize(objection) })
}

// vouch says whether it has seen all that it must, and returns any objection to the caught-up target, or to a source that should be quiet.
func (p *pass) vouch(request state.FinalizeRequest, quiet bool) (bool, error) {
	found, done, err := p.engine.CompareCatalogs(p.ctx, p.pause, request.ID, quiet)
	if err != nil || !done {
		return false, err
	}
	progress, err := p.clusters.store.ReadCheckpoint(p.ctx, p.desired.Plan)
	if err != nil {
		return false, err
	}
	if quiet {
		err = p.clusters.checkUnwritten(p.ctx, p.desired, request.Goal)
	}
	return true, cmp.Or(err, checkNoDifference(progress), checkNoObjection(found))
}
