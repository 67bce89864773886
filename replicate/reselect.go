package replicate

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

// reselect brings the catalog in line with a selection that has been amended. What comes in is cloned, as after a rename into it.
func (e *Engine) reselect(ctx context.Context) error {
	milestones := &e.State.Checkpoint.Milestones
	var former []selection.Selection
	if e.Progress().AmendmentAwaited() && !e.WithoutSource && !milestones.Sealed {
		former = e.plan.Former[milestones.Amendments:]
	}
	wasSelected := func(ns change.Namespace) bool {
		return !slices.ContainsFunc(former, func(f selection.Selection) bool { return !f.Has(ns.DB, ns.Name) })
	}
	// What has been out in between may have been given back in part, so it comes in anew.
	leaving := slices.DeleteFunc(e.schema.All(), func(c *catalog.Collection) bool {
		return e.plan.Selection.Has(c.SourceName.DB, c.SourceName.Name) && wasSelected(c.SourceName.Namespace)
	})
	if err := e.dismiss(ctx, leaving); err != nil || former == nil {
		return err
	}
	e.Activity.Await(awaitingListings)
	s, err := e.surveyToCopy(ctx)
	if err != nil {
		return fmt.Errorf("take in the amended selection: %w", err)
	}
	for _, collection := range e.schema.All() {
		delete(s.target, collection.TargetName().Visible())
	}
	s.source = slices.DeleteFunc(s.source, func(l catalog.Listed) bool { return wasSelected(l.Namespace) }) // The stream brings those.
	incoming := unknownAmong(e.schema.Catalog, s)
	if err := e.addTasks(ctx, incoming, firstAction); err != nil {
		return err
	}
	// A stray in what was selected all along stays a difference.
	maps.DeleteFunc(s.target, func(name change.Namespace, _ catalog.Listed) bool {
		return slices.ContainsFunc(e.plan.Selection.Renames.Origins(name), wasSelected)
	})
	if len(incoming) > 0 && milestones.Verify.UnderWay() {
		milestones.Verify = state.Sweep{} // It starts again afterwards.
	}
	milestones.ListedAt, milestones.Amendments = s.after, len(e.plan.Former)
	e.Log.Info("the selection is amended", "newCollections", len(incoming))
	return e.commit(ctx, state.Commit{Catalog: catalog.Edit{Foreign: slices.Collect(maps.Keys(s.target))}})
}

// unknownAmong returns entries for the source's collections that a catalog lacks. Each adopts the target's of its name, which leaves s.target.
func unknownAmong(known *catalog.Catalog, s survey) (collections []*catalog.Collection) {
	for _, listed := range s.source {
		if known.WithUUID(listed.Namespace, listed.UUID) != nil || known.HoldsName(listed) {
			continue
		}
		collection := listed.Collection(known.Selection, s.after)
		collections = append(collections, collection)
		if occupant, present := s.target[collection.TargetName().Visible()]; present && collection.Phase != catalog.Skipped {
			collection.Replaces = true
			if canBeCopy(occupant, collection) {
				collection.AdoptUnchecked(occupant.UUID)
			}
		}
		delete(s.target, collection.TargetName().Visible())
	}
	return collections
}

// dismiss drops collections from the catalog, and leaves their copies fit for use.
func (e *Engine) dismiss(ctx context.Context, unselected []*catalog.Collection) error {
	if len(unselected) == 0 {
		return nil
	}
	e.Activity.Await(awaitingUniqueness)
	faults, err := e.letGo(ctx, unselected)
	if err != nil {
		return err
	}
	e.Log.Warn("some collections are no longer replicated, and keep their data", "first", unselected[0].String(), "count", len(unselected), "notRestored", faults)
	if capped := &e.State.Checkpoint.Capped; slices.ContainsFunc(unselected, func(c *catalog.Collection) bool { return capped.Drift == "write to "+c.String() }) {
		capped.Drift = ""
	}
	return e.commit(ctx, state.Commit{Catalog: catalog.Edit{Removed: unselected}, Tasks: state.TaskEdit{CancelCollections: unselected}})
}
