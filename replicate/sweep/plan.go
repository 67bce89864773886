package sweep

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/state"
)

// Below this size, indexes are kept up while copying, whatever the documents: that costs less than a build afterwards.
const indexFirstBytes = 64 << 10

// plan readies a collection's copy for the task's action, and replaces the task with one for each range.
func (p *pass) plan(ctx context.Context, slot int, task *state.Task, collection *catalog.Collection) ([]*state.Task, error) {
	var tally state.Tally
	var ranges []*state.Task
	edit := catalog.Edit{Changed: []*catalog.Collection{collection}}
	var err error
	gone := collection.Description == catalog.Gone
	switch {
	case gone:
		edit, err = p.handleGone(ctx, task, collection, &tally)
	case collection.Phase != catalog.Skipped:
		ranges, err = p.prepare(ctx, slot, task, collection, &tally)
	}
	if err != nil {
		return nil, err
	}
	if task.Action == state.Verify && collection.Phase == catalog.Absent && !gone {
		edit = catalog.Edit{Removed: []*catalog.Collection{collection}} // A repair finds it again.
	}
	commit := p.record(task.Action, tally, bson.Timestamp{})
	commit.Catalog, commit.Tasks = edit, state.TaskEdit{CancelCollections: edit.Removed}
	if len(edit.Removed) == 0 && !gone {
		commit.Tasks = state.TaskEdit{Finished: []*state.Task{task}, Added: ranges}
	}
	return ranges, p.commit(ctx, slot, commit)
}

// handleGone deals with a collection that the source no longer has, though no event has said so.
func (p *pass) handleGone(ctx context.Context, task *state.Task, collection *catalog.Collection, tally *state.Tally) (catalog.Edit, error) {
	if found, err := p.Catalog.FindAgain(ctx, collection); err != nil || found {
		return catalog.Edit{Changed: []*catalog.Collection{collection}}, err
	}
	edit := catalog.Edit{Removed: []*catalog.Collection{collection}}
	if collection.OnTarget() {
		tally.NoteCatalog(collection.String(), catalog.NotOnSource)
	}
	switch {
	case task.Action == state.Verify && collection.Suspends() && !p.Final:
		return edit, p.Schema.GiveBack(ctx, collection)
	case task.Action == state.Verify:
		return edit, nil
	}
	return edit, p.Schema.Discard(ctx, collection)
}

func (p *pass) prepare(ctx context.Context, slot int, task *state.Task, collection *catalog.Collection, tally *state.Tally) ([]*state.Task, error) {
	// The source is asked first: it may say to come back later, and then nothing must have changed.
	bounds, err := p.split(ctx, collection)
	if err != nil {
		return nil, err
	}
	action := task.Action
	usable := collection.Phase == catalog.Arranging
	if action != state.Clone && !usable {
		if usable, err = p.inspect(ctx, action, collection, tally); err != nil || !usable && action == state.Verify {
			return nil, err
		}
	}
	var emptyAt bson.Timestamp
	if !usable {
		emptyAt = p.at
		if err := p.create(ctx, slot, collection, collection.Size < indexFirstBytes); err != nil {
			return nil, err
		}
		if collection.Capped() {
			action, bounds = state.Clone, nil
		}
	}
	if collection.Phase == catalog.Arranging {
		// Spreading may take more than one invocation, and must then find the same copy.
		err := p.save(ctx, slot, collection)
		if err == nil {
			err = p.Schema.Arrange(ctx, collection)
		}
		if err != nil {
			return nil, err
		}
		collection.Arranged()
	}
	if collection.IsView() {
		return nil, nil
	}
	whole := state.Task{Collection: collection.Key, Action: action, Planned: true, EmptyAt: emptyAt}
	return whole.Cut(bounds), nil
}

// inspect compares the copy's options and indexes, and for a repair mends them.
// It says whether there is a copy whose documents are worth comparing.
func (p *pass) inspect(ctx context.Context, action state.Action, collection *catalog.Collection, tally *state.Tally) (bool, error) {
	name := collection.String()
	onTarget, err := catalog.Lookup(ctx, p.target, collection.TargetName().Namespace)
	if err != nil {
		return false, err
	}
	if onTarget == nil || !collection.OnTarget() && !p.Final {
		tally.NoteCatalog(name, catalog.NotOnTarget)
		return false, nil
	}
	if onTarget.Namespace != collection.TargetName().Namespace || (onTarget.UUID == catalog.NoUUID) != collection.IsView() {
		tally.NoteCatalog(name, catalog.OtherKind)
		collection.Replaces = action == state.Repair
		return false, nil
	}
	if action == state.Repair && collection.Unsuspended {
		collection.Target = onTarget.UUID
		if err := p.Schema.Suspend(ctx, collection, *onTarget); err != nil {
			return false, err
		}
		onTarget.Options = onTarget.Options.Without("expireAfterSeconds")
	}
	found, err := p.Catalog.Compare(ctx, collection, *onTarget, p.Final)
	if err != nil {
		return false, err
	}
	if !p.target.Info().KeepsUUIDs() {
		collection.Target = onTarget.UUID // The documents will show any loss.
	}
	if onTarget.UUID != collection.Target && !p.Final {
		found = append(found, catalog.Recreated)
	}
	for _, detail := range found {
		tally.NoteCatalog(name, detail)
	}
	if action == state.Verify && !p.Final {
		return onTarget.UUID == collection.Target, nil
	}
	collection.Adopt(onTarget.UUID)
	if action == state.Verify || len(found) == 0 {
		return true, nil
	}
	mended, err := p.Schema.Mend(ctx, collection, *onTarget)
	collection.Replaces = !mended
	return mended, err
}

func (p *pass) create(ctx context.Context, slot int, collection *catalog.Collection, indexFirst bool) error {
	if collection.OnTarget() {
		// The old copy is disowned first, or after a kill the stream would take its absence for drift.
		collection.Disown()
		if err := p.save(ctx, slot, collection); err != nil {
			return err
		}
	}
	if err := p.Schema.Create(ctx, collection, true); err != nil {
		return err
	}
	collection.IndexesPending = len(collection.Indexes) > 0 && !indexFirst
	if collection.IndexesPending {
		return p.Schema.TryIndexes(ctx, collection)
	}
	return p.Schema.BuildFirstIndexes(ctx, collection)
}
