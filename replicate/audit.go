package replicate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/state"
)

// beginSweeps plans a repair or a verify that has been asked for. A verify waits until the target is whole.
func (e *Engine) beginSweeps(ctx context.Context) error {
	switch progress := e.Progress(); {
	case progress.RepairAwaited():
		return e.beginRepair(ctx)
	case e.plan.Verify.ID == "" && progress.Tasks[state.Verify] > 0:
		return e.giveUpVerify(ctx)
	case progress.VerifyAwaited() && progress.Tasks.Writing() == 0 && progress.Repaired():
		return e.beginVerify(ctx)
	}
	return nil
}

func (e *Engine) giveUpVerify(ctx context.Context) error {
	return e.replan(ctx, nil, nil, state.Verify, state.Verify)
}

// relist brings the catalog in line with a listing, and returns all of it to be described afresh.
// If the stream will not bring what became of the others, lost has those that the listing lacks.
func (e *Engine) relist(s survey, request state.Request, streamGoesOn bool) (listed, lost []*catalog.Collection) {
	keys := map[string]bool{}
	for _, entry := range s.source {
		collection := entry.Collection(e.plan.Selection, s.after)
		known := e.schema.WithUUID(entry.Namespace, entry.UUID)
		if known == nil && streamGoesOn && e.schema.HoldsName(entry) {
			continue
		}
		if known != nil && (streamGoesOn || known.SourceName == collection.SourceName) {
			collection = known
		} else if known != nil {
			keys[known.Key], lost = true, append(lost, known)
		}
		keys[collection.Key] = true
		listed = append(listed, collection)
	}
	for _, known := range e.schema.All() {
		if !keys[known.Key] && streamGoesOn {
			listed = append(listed, known)
		} else if !keys[known.Key] {
			lost = append(lost, known)
		}
	}
	// What is being cloned stays, as a repair takes over all such work.
	elsewhere := func(c *catalog.Collection) bool {
		return !request.Covers(c.SourceName.Namespace) && !e.State.Tasks.Writing(c.Key)
	}
	listed, lost = slices.DeleteFunc(listed, elsewhere), slices.DeleteFunc(lost, elsewhere)
	maps.DeleteFunc(s.target, func(name change.Namespace, _ catalog.Listed) bool {
		return !slices.ContainsFunc(append(e.plan.Selection.Renames.Origins(name), name), request.Covers) && !slices.ContainsFunc(listed, func(c *catalog.Collection) bool { return c.TargetName().Visible() == name })
	})
	for _, collection := range listed {
		collection.Description = catalog.Outdated
	}
	return listed, lost
}

func (e *Engine) beginVerify(ctx context.Context) error {
	s, err := e.survey(ctx)
	if err != nil {
		return fmt.Errorf("begin the verify: %w", err)
	}
	listed, lost := e.relist(s, e.plan.Verify, !e.State.Checkpoint.Milestones.Sealed)
	if err := e.replan(ctx, listed, lost, state.Verify, state.Verify); err != nil {
		return err
	}
	var tally state.Tally
	for _, stray := range e.schema.Strays(s.target) {
		tally.NoteCatalog(catalog.Visible(stray.Namespace).String(), StrayDetail)
	}
	e.State.Checkpoint.Milestones.Verify = state.Sweep{Request: e.plan.Verify.ID}
	e.sweeper.Compared.Store(0)
	return e.commit(ctx, state.Commit{Verified: tally})
}

// StrayDetail describes a collection that the target has gained and that pcsm did not create.
const StrayDetail = catalog.NotOnSource + ", and this replication did not create it; before finalize, `pcsm repair --drop-existing` saves its documents and drops it"

func (e *Engine) beginRepair(ctx context.Context) error {
	request := e.plan.Repair
	s, err := e.surveyToCopy(ctx)
	if err != nil {
		return fmt.Errorf("begin the repair: %w", err)
	}
	var tally state.Tally
	listed, lost := e.relist(s, request, !request.Restart)
	for _, collection := range lost {
		if collection.OnTarget() {
			tally.NoteCatalog(collection.String(), "the source has dropped or renamed it")
		}
		if err := e.schema.Discard(ctx, collection); err != nil && !errors.Is(err, catalog.ErrTargetGone) {
			return fmt.Errorf("drop %s: %w", collection, err)
		}
		if onTarget, ok := s.target[collection.TargetName().Visible()]; ok && onTarget.UUID == collection.Target {
			delete(s.target, collection.TargetName().Visible())
		}
	}
	for _, collection := range listed {
		onTarget, present := s.target[collection.TargetName().Visible()]
		// A capped copy that was still being cloned has its cap open, and cannot be completed by _id.
		halfCloned := collection.Capped() && e.State.Tasks.Has(collection.Key, state.Clone)
		collection.Replaces = collection.Replaces || request.DropExisting || halfCloned && collection.OnTarget()
		replaced := onTarget.UUID != collection.Target
		if !present || halfCloned || replaced && collection.Phase == catalog.Arranging {
			collection.Disown()
		} else if replaced || request.Restart {
			collection.MissEvents()
		}
	}
	if err := e.replan(ctx, listed, lost, state.Repair, state.Clone, state.Verify, state.Repair); err != nil {
		return err
	}
	if request.DropExisting {
		if err := e.dropStrays(ctx, s, &tally); err != nil {
			return err
		}
	}
	milestones := &e.State.Checkpoint.Milestones
	milestones.Repair = state.Sweep{Request: request.ID}
	if milestones.Verify.CompletedAt.IsZero() {
		milestones.Verify = state.Sweep{} // It starts again afterwards.
	}
	if request.Restart {
		milestones.ListedAt = s.after
		return e.restartAt(ctx, s.before, e.seekEvidence(ctx, s.before), state.Commit{Repaired: tally})
	}
	return e.commit(ctx, state.Commit{Repaired: tally})
}

func (e *Engine) dropStrays(ctx context.Context, s survey, tally *state.Tally) error {
	for _, stray := range e.schema.Strays(s.target) {
		tally.NoteCatalog(catalog.Visible(stray.Namespace).String(), catalog.NotOnSource)
		if err := e.schema.Displace(ctx, stray); err != nil {
			return fmt.Errorf("drop %s: %w", stray.Namespace, err)
		}
	}
	return nil
}

// replan replaces the tasks that have the superseded actions with one of action for each listed collection.
func (e *Engine) replan(ctx context.Context, listed, lost []*catalog.Collection, action state.Action, superseded ...state.Action) error {
	err := e.State.Commit(ctx, lease.Control, state.Commit{ClearTally: action, Catalog: catalog.Edit{Removed: lost}, Tasks: state.TaskEdit{CancelActions: superseded}})
	if err != nil {
		return fmt.Errorf("plan the %s: %w", action, err)
	}
	return e.addTasks(ctx, listed, always(action))
}
