package sweep

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/checkpoint"
)

// Below this size, indexes are kept up while copying, whatever the documents: that costs less than a build afterwards.
const indexFirstBytes = 64 << 10

// plan readies a collection's twin for the task's action, and replaces the task with one for each range.
func (p *pass) plan(ctx context.Context, slot int, task *Task, collection *catalog.Collection) ([]*Task, error) {
	var tally checkpoint.Tally
	var ranges []*Task
	edit := catalog.Edit{Changed: []*catalog.Collection{collection}}
	var err error
	switch {
	case collection.Gone:
		edit, err = p.handleGone(ctx, task, collection, &tally)
	case collection.Skipped == "":
		ranges, err = p.prepare(ctx, slot, task, collection, &tally)
	}
	if err != nil {
		return nil, err
	}
	if task.Action == Verify && !collection.Created && !collection.Gone && collection.Skipped == "" {
		edit = catalog.Edit{Removed: []*catalog.Collection{collection}} // Repair finds it again.
	}
	return ranges, p.commit(ctx, slot, p.record(task.Action, &tally, bson.Timestamp{}), func(ctx context.Context) error {
		err := p.Catalog.Save(ctx, edit)
		if err == nil && len(edit.Removed) > 0 {
			return p.Tasks.Cancel(ctx, collection.Key)
		}
		if err == nil && (len(ranges) > 0 || !collection.Gone) {
			err = p.Tasks.advance(ctx, task, nil)
		}
		if err == nil {
			err = p.Tasks.Add(ctx, ranges...)
		}
		return err
	})
}

// handleGone deals with a collection that the source no longer has, though no event has said so.
func (p *pass) handleGone(ctx context.Context, task *Task, collection *catalog.Collection, tally *checkpoint.Tally) (catalog.Edit, error) {
	if found, err := p.Catalog.FindAgain(ctx, collection); err != nil || found {
		return catalog.Edit{Changed: []*catalog.Collection{collection}}, err
	}
	edit := catalog.Edit{Removed: []*catalog.Collection{collection}}
	if collection.Created {
		tally.NoteCatalog(collection.Visible().String(), catalog.NotOnSource)
	}
	switch {
	case task.Action == Verify && collection.Suspends() && !p.Final:
		return edit, p.Catalog.GiveBack(ctx, collection)
	case task.Action == Verify:
		return edit, nil
	}
	return edit, p.Catalog.Discard(ctx, collection)
}

func (p *pass) prepare(ctx context.Context, slot int, task *Task, collection *catalog.Collection, tally *checkpoint.Tally) ([]*Task, error) {
	// The source is asked first: it may say to come back later, and then nothing must have changed.
	bounds, err := p.split(ctx, collection)
	if err != nil {
		return nil, err
	}
	action := task.Action
	usable := collection.Created && collection.Unarranged
	if action != Clone && !usable {
		if usable, err = p.inspect(ctx, action, collection, tally); err != nil || !usable && action == Verify {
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
			action, bounds = Clone, nil
		}
	}
	if collection.Unarranged {
		// Spreading may take more than one invocation, and must then find the same twin.
		err := p.save(ctx, slot, collection)
		if err == nil {
			err = p.Catalog.Arrange(ctx, collection)
		}
		if err != nil {
			return nil, err
		}
		collection.Unarranged = false
	}
	if collection.IsView() {
		return nil, nil
	}
	whole := Task{Collection: collection.Key, Action: action, Planned: true, emptyAt: emptyAt}
	return whole.cut(bounds), nil
}

// inspect compares the twin's options and indexes, and for a repair mends them.
// It says whether there is a twin whose documents are worth comparing.
func (p *pass) inspect(ctx context.Context, action Action, collection *catalog.Collection, tally *checkpoint.Tally) (bool, error) {
	name := collection.Visible().String()
	twin, err := catalog.Lookup(ctx, p.target, collection.Namespace)
	if err != nil {
		return false, err
	}
	if twin == nil || !collection.Created && !p.Final {
		tally.NoteCatalog(name, catalog.NotOnTarget)
		return false, nil
	}
	if twin.Namespace != collection.Namespace || (twin.UUID == catalog.NoUUID) != collection.IsView() {
		tally.NoteCatalog(name, catalog.OtherKind)
		collection.Replaces = action == Repair
		return false, nil
	}
	found, err := p.Catalog.Compare(ctx, collection, *twin, p.Final)
	if err != nil {
		return false, err
	}
	if p.target.Info().Sharded {
		collection.Target = twin.UUID // movePrimary and resharding change it. The documents will show any loss.
	}
	if twin.UUID != collection.Target && !p.Final {
		found = append(found, catalog.Recreated)
	}
	for _, detail := range found {
		tally.NoteCatalog(name, detail)
	}
	if action == Verify && !p.Final {
		return twin.UUID == collection.Target, nil
	}
	collection.Created, collection.Target, collection.Stale = true, twin.UUID, false
	if action == Verify || len(found) == 0 {
		return true, nil
	}
	mended, err := p.Catalog.Mend(ctx, collection, *twin)
	collection.Replaces = !mended
	return mended, err
}

func (p *pass) create(ctx context.Context, slot int, collection *catalog.Collection, indexFirst bool) error {
	if collection.Created {
		// The old twin is disowned first, or after a kill the stream would take its absence for drift.
		collection.Created, collection.IndexesPending = false, false
		if err := p.save(ctx, slot, collection); err != nil {
			return err
		}
	}
	if err := p.Catalog.Create(ctx, collection, true); err != nil {
		return err
	}
	collection.IndexesPending = len(collection.Indexes) > 0 && !indexFirst
	if collection.IndexesPending {
		return nil
	}
	return p.Catalog.BuildFirstIndexes(ctx, collection)
}
