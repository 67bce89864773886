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
	if err := e.letGoOfUnselected(ctx); err != nil || !e.Progress().AmendmentAwaited() || e.WithoutSource {
		return err
	}
	e.Activity.Await(awaitingListings)
	s, err := e.survey(ctx)
	if err != nil {
		return fmt.Errorf("take in the amended selection: %w", err)
	}
	// A stray in what was selected all along stays a difference.
	former := e.plan.Former[e.State.Checkpoint.Milestones.Amendments:]
	wasSelected := func(ns change.Namespace) bool {
		return !slices.ContainsFunc(former, func(f selection.Selection) bool { return !f.Has(ns.DB, ns.Name) })
	}
	for _, collection := range e.schema.All() {
		delete(s.target, collection.TargetName().Visible())
	}
	s.source = slices.DeleteFunc(s.source, func(l catalog.Listed) bool { return wasSelected(l.Namespace) }) // The stream brings those.
	incoming := unknownAmong(e.schema.Catalog, s)
	if err := e.addTasks(ctx, incoming, firstAction); err != nil {
		return err
	}
	maps.DeleteFunc(s.target, func(name change.Namespace, _ catalog.Listed) bool { return wasSelected(name) })
	milestones := &e.State.Checkpoint.Milestones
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
		collection := listed.Collection(s.after)
		collections = append(collections, collection)
		if occupant, present := s.target[listed.Visible()]; present && collection.Phase != catalog.Skipped {
			collection.Replaces = true
			if sameKind(occupant, listed) {
				collection.AdoptUnchecked(occupant.UUID)
			}
		}
		delete(s.target, listed.Visible())
	}
	return collections
}

// letGoOfUnselected drops from the catalog what its selection no longer has.
func (e *Engine) letGoOfUnselected(ctx context.Context) error {
	unselected := slices.DeleteFunc(e.schema.All(), func(c *catalog.Collection) bool { return e.plan.Selection.Has(c.SourceName.DB, c.SourceName.Name) })
	if len(unselected) == 0 {
		return nil
	}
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
