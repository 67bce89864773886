package replicate

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/sweep"
)

// beginSweeps plans a repair or a verify that has been asked for. A verify waits until the target is whole.
func (e *Engine) beginSweeps(ctx context.Context) error {
	switch progress := e.Progress(); {
	case progress.repairAwaited():
		return e.beginRepair(ctx)
	case e.plan.Verify.ID == "" && progress.Tasks[sweep.Verify] > 0:
		return e.replan(ctx, nil, nil, sweep.Verify, sweep.Verify) // It has been given up.
	case progress.verifyAwaited() && progress.Tasks.Writing() == 0 && progress.Repaired():
		return e.beginVerify(ctx)
	}
	return nil
}

// relist brings the catalog in line with a listing, and returns all of it to be described afresh.
// If the stream will not bring what became of the others, lost has those that the listing lacks.
func (e *Engine) relist(s survey, streamGoesOn bool) (listed, lost []*catalog.Collection) {
	keys := map[string]bool{}
	for _, entry := range s.source {
		collection := entry.Collection(s.after)
		known := e.catalog.WithUUID(entry.Namespace, entry.UUID)
		if known == nil && streamGoesOn && e.catalog.HoldsName(entry) {
			continue
		}
		if known != nil && (streamGoesOn || known.Namespace == collection.Namespace) {
			collection = known
		} else if known != nil {
			keys[known.Key], lost = true, append(lost, known)
		}
		keys[collection.Key] = true
		listed = append(listed, collection)
	}
	for _, known := range e.catalog.All() {
		if !keys[known.Key] && streamGoesOn {
			listed = append(listed, known)
		} else if !keys[known.Key] {
			lost = append(lost, known)
		}
	}
	for _, collection := range listed {
		collection.Described = false
	}
	return listed, lost
}

func (e *Engine) beginVerify(ctx context.Context) error {
	s, err := e.survey(ctx)
	if err != nil {
		return fmt.Errorf("begin the verify: %w", err)
	}
	listed, lost := e.relist(s, !e.checkpoint.Progress.Sealed)
	if err := e.replan(ctx, listed, lost, sweep.Verify, sweep.Verify); err != nil {
		return err
	}
	strays, err := e.catalog.Strays(ctx, s.target)
	if err != nil {
		return err
	}
	var tally checkpoint.Tally
	for _, stray := range strays {
		tally.NoteCatalog(catalog.Visible(stray.Namespace).String(), StrayDetail)
	}
	e.checkpoint.Progress.Verify = checkpoint.Sweep{Request: e.plan.Verify.ID}
	return e.Held.Commit(ctx, checkpoint.Control, tally.Update(checkpoint.VerifiedField), func(ctx context.Context) error {
		return checkpoint.SetProgress(ctx, e.Target.State(), e.checkpoint.Progress)
	})
}

// StrayDetail describes a collection that the target has gained and that pcsm did not create.
const StrayDetail = catalog.NotOnSource + ", and this replication did not create it; before finalize, `pcsm repair --drop-existing` saves its documents and drops it"

func (e *Engine) beginRepair(ctx context.Context) error {
	request := e.plan.Repair
	s, err := e.survey(ctx)
	if err != nil {
		return fmt.Errorf("begin the repair: %w", err)
	}
	var tally checkpoint.Tally
	listed, lost := e.relist(s, !request.Restart)
	for _, collection := range lost {
		if collection.Created {
			tally.NoteCatalog(collection.Visible().String(), "the source has dropped or renamed it")
		}
		if err := e.catalog.Discard(ctx, collection); err != nil && !errors.Is(err, catalog.ErrTargetGone) {
			return fmt.Errorf("drop %s: %w", collection.Visible(), err)
		}
		if twin, ok := s.target[collection.Visible()]; ok && twin.UUID == collection.Target {
			delete(s.target, collection.Visible())
		}
	}
	for _, collection := range listed {
		twin, present := s.target[collection.Visible()]
		// A capped twin that was still being cloned has its cap open, and cannot be completed by _id.
		halfCloned := collection.Capped() && e.tasks.Has(collection.Key, sweep.Clone)
		collection.Replaces = collection.Replaces || request.DropExisting || halfCloned && collection.Created
		collection.Created = collection.Created && present && !halfCloned
		collection.Stale = collection.Created && (collection.Stale || request.Restart || twin.UUID != collection.Target)
		collection.IndexesPending = collection.IndexesPending && collection.Created
	}
	if err := e.replan(ctx, listed, lost, sweep.Repair, sweep.Clone, sweep.Verify, sweep.Repair); err != nil {
		return err
	}
	if request.DropExisting {
		if err := e.dropStrays(ctx, s, &tally); err != nil {
			return err
		}
	}
	progress := &e.checkpoint.Progress
	progress.Repair = checkpoint.Sweep{Request: request.ID}
	if progress.Verify.CompletedAt.IsZero() {
		progress.Verify = checkpoint.Sweep{} // It starts again afterwards.
	}
	record := func(ctx context.Context) error {
		return checkpoint.Add(ctx, e.Target.State(), tally.Update(checkpoint.RepairedField))
	}
	if request.Restart {
		progress.ListedAt = s.after
		return e.restartAt(ctx, s.before, record)
	}
	return e.Held.Commit(ctx, checkpoint.Control, lease.Update{Set: bson.M{"progress": *progress}}, record)
}

func (e *Engine) dropStrays(ctx context.Context, s survey, tally *checkpoint.Tally) error {
	strays, err := e.catalog.Strays(ctx, s.target)
	for _, stray := range strays {
		tally.NoteCatalog(catalog.Visible(stray.Namespace).String(), catalog.NotOnSource)
		if err := e.catalog.Displace(ctx, stray); err != nil {
			return fmt.Errorf("drop %s: %w", stray.Namespace, err)
		}
	}
	return err
}

// replan replaces the tasks that have the superseded actions with one of action for each listed collection.
func (e *Engine) replan(ctx context.Context, listed, lost []*catalog.Collection, action sweep.Action, superseded ...sweep.Action) error {
	tally := checkpoint.VerifiedField
	if action == sweep.Repair {
		tally = checkpoint.RepairedField
	}
	err := e.Held.Commit(ctx, checkpoint.Control, lease.Update{}, func(ctx context.Context) error {
		if err := checkpoint.Unset(ctx, e.Target.State(), tally); err != nil {
			return err
		}
		if err := e.catalog.Save(ctx, catalog.Edit{Removed: lost}); err != nil {
			return err
		}
		return e.tasks.CancelAll(ctx, superseded...)
	})
	if err != nil {
		return fmt.Errorf("plan the %s: %w", action, err)
	}
	return e.addTasks(ctx, listed, action)
}
