package reconcile

import (
	"cmp"
	"errors"

	"pcsm/replicate"
)

// finalize catches up, ends the stream, and restores what was suspended.
func (p *pass) finalize() error {
	request := *p.desired.Finalize
	if !p.engine.Progress().Checkpoint.Progress.Sealed {
		if !request.WithoutSource {
			if ready, err := p.catchUp(request); err != nil || !ready {
				return err
			}
		}
		if err := p.engine.Seal(p.ctx); err != nil {
			return err
		}
	}
	p.supervisor.allow(restorePatience)
	restored, err := p.engine.Restore(p.ctx, p.pause, request.ID, !request.WithoutSource)
	if err != nil || !restored {
		return err
	}
	completedAt, err := p.targetTime(p.ctx)
	if err != nil {
		return err
	}
	return p.amendFenced(p.ctx, func(d *desired) error {
		if d.Finalize == nil || d.Finalize.ID != request.ID {
			return errUnchanged
		}
		d.State, d.Finalize.CompletedAt = Finalized, completedAt
		if !p.engine.Progress().Verified() {
			d.Plan.Verify = replicate.Request{} // Its ranges were planned against a stream that has ended.
		}
		return nil
	})
}

// catchUp says whether the target has all that the source has. If writers have come back or the two differ, it calls the finalize off.
func (p *pass) catchUp(request finalizing) (bool, error) {
	if p.target.Info().Sharded {
		if _, err := p.engine.AdoptMovedCollections(p.ctx); err != nil {
			return false, err
		}
	}
	p.engine.WaitingFor(request.Goal)
	caughtUp := func(progress replicate.Progress) bool { return progress.CaughtUp(request.Goal) }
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
	return false, p.amendFenced(p.ctx, func(d *desired) error {
		if d.Finalize == nil || d.Finalize.ID != request.ID {
			return errUnchanged
		}
		d.enter(Running, objection)
		d.Finalize = nil
		return nil
	})
}

// vouch says whether it has seen all that it must, and returns any objection to the caught-up target.
func (p *pass) vouch(request finalizing) (bool, error) {
	found, done, err := p.engine.CompareCatalogs(p.ctx, p.pause, request.ID)
	if err != nil || !done {
		return false, err
	}
	progress, err := p.readCheckpoint(p.ctx, p.desired)
	if err != nil {
		return false, err
	}
	return true, cmp.Or(p.checkUnwritten(p.ctx, p.desired, request), checkNoDifference(progress), checkNoObjection(found))
}
