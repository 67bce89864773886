package reconcile

import (
	"cmp"
	"errors"

	"pcsm/replicate/state"
)

// finalize catches up, ends the stream, and restores what was suspended.
func (p *pass) finalize() error {
	request := *p.desired.Finalize
	if !p.engine.Progress().Checkpoint.Milestones.Sealed {
		if !request.WithoutSource {
			if ready, err := p.catchUp(request); err != nil || !ready {
				return err
			}
		}
		if err := p.engine.Seal(p.ctx, request.Drift); err != nil {
			return err
		}
	}
	p.supervisor.inLongCommand.Store(true)
	restored, err := p.engine.Restore(p.ctx, p.pause, request.ID, !request.WithoutSource)
	if err != nil || !restored {
		return err
	}
	if err := p.report(); err != nil {
		return err
	}
	completedAt, err := p.clusters.store.Now(p.ctx)
	if err != nil {
		return err
	}
	return p.term.amend(p.ctx, func(d *state.Replication) error {
		if d.Finalize == nil || d.Finalize.ID != request.ID {
			return state.ErrUnchanged
		}
		d.State, d.Finalize.CompletedAt = Finalized, completedAt
		if !p.engine.Progress().Verified() {
			d.Plan.Verify = state.Request{} // Its ranges were planned against a stream that has ended.
		}
		return nil
	})
}

// catchUp says whether the target has all that the source has. If writers have come back or the two differ, it calls the finalize off.
func (p *pass) catchUp(request state.FinalizeRequest) (bool, error) {
	if !p.clusters.target.Info().KeepsUUIDs() {
		if _, err := p.engine.AdoptMovedCollections(p.ctx); err != nil {
			return false, err
		}
	}
	p.engine.WaitingFor(request.Goal)
	caughtUp := func(progress state.Progress) bool { return progress.CaughtUp(request.Goal) }
	if err := p.stepUntil(caughtUp); err != nil || !caughtUp(p.engine.Progress()) {
		return false, err
	}
	if request.Force {
		return true, nil
	}
	vouched, objection := p.vouch(request)
	if !errors.Is(objection, ErrNeedsPerson) {
		return vouched && objection == nil, objection
	}
	return false, p.term.amend(p.ctx, func(d *state.Replication) error {
		if d.Finalize == nil || d.Finalize.ID != request.ID {
			return state.ErrUnchanged
		}
		d.CallOffFinalize(objection)
		return nil
	})
}

// vouch says whether it has seen all that it must, and returns any objection to the caught-up target.
func (p *pass) vouch(request state.FinalizeRequest) (bool, error) {
	found, done, err := p.engine.CompareCatalogs(p.ctx, p.pause, request.ID)
	if err != nil || !done {
		return false, err
	}
	progress, err := p.clusters.store.ReadCheckpoint(p.ctx, p.desired.Plan)
	if err != nil {
		return false, err
	}
	return true, cmp.Or(p.clusters.checkUnwritten(p.ctx, p.desired, request), checkNoDifference(progress), checkNoObjection(found))
}
