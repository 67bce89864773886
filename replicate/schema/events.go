package schema

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
)

// Apply makes a schema event's change on the target, and returns the edit to commit with its position.
// It returns ErrBuilding, having changed nothing, if it must be called again later.
func (e *Editor) Apply(ctx context.Context, event *change.Event) (catalog.Edit, error) {
	var edit catalog.Edit
	var err error
	ns, collection := event.Namespace(), e.Of(event)
	handled := false
	if e.Source.Info().Sharded {
		handled, err = e.applySharded(ctx, event, collection, &edit)
	}
	switch operation := event.Operation(); {
	case handled:
	case operation == "create":
		err = e.create(ctx, event, collection, &edit)
	case operation == "rename":
		err = e.rename(ctx, event, collection, &edit)
	case operation == "dropDatabase" || ns.Name == "system.views":
		err = e.dropViews(ctx, ns.DB, nil, &edit)
	case collection == nil:
		// It was dropped before the first listing, or it is the view of a time series.
	case operation == "drop":
		err = e.remove(ctx, collection, &edit)
	case collection.Phase == catalog.Skipped:
	case collection.HasSharedCopy():
		e.log.Warn("not applied, as the target's collection has others' documents too", "operation", operation, "namespace", collection.String())
	case operation == "modify":
		err = e.modify(ctx, catalog.Spec(event.Description()), collection)
		edit.Changed = append(edit.Changed, collection)
	case operation == "createIndexes" || operation == "dropIndexes":
		err = e.changeIndexes(ctx, event, collection)
		edit.Changed = append(edit.Changed, collection)
	default:
		err = errors.New("pcsm does not know this kind of event")
	}
	if _, named := errors.AsType[catalog.Fault](err); named {
		return edit, err
	} else if (errors.Is(err, errOccupied) || errors.Is(err, catalog.ErrClaimed)) && event.Operation() == "rename" {
		return edit, catalog.Blame("rename to", event.RenamedTo(), err)
	} else if err != nil {
		return edit, catalog.Blame(event.Operation()+" of", ns, catalog.AsDrift(err))
	}
	return edit, nil
}

func (e *Editor) create(ctx context.Context, event *change.Event, listed *catalog.Collection, edit *catalog.Edit) error {
	options := catalog.Spec(event.Description())
	if on, _ := options.Get("viewOn").StringValueOK(); on == selection.BucketsPrefix+event.Namespace().Name {
		return nil // The target makes a time series' view along with its buckets.
	}
	if listed != nil {
		if err := e.remove(ctx, listed, edit); err != nil {
			return err
		}
	}
	collection := catalog.NewCollection(e.Selection, event.Namespace(), event.UUID, options)
	collection.Description = catalog.Described
	collection.Replaces = listed != nil && listed.Replaces
	edit.Restart(collection)
	if collection.Phase == catalog.Skipped {
		return nil
	}
	if adopted, err := e.adoptShared(ctx, collection); err != nil || adopted {
		return err
	}
	if collection.Capped() && !e.Source.Info().ShowsMigrations() {
		return nil // Through mongos, the inserts that fill it may not show. It is cloned.
	}
	if e.WantedKey(collection) != nil {
		return nil // It is cloned, which shards and spreads it first.
	}
	return e.Create(ctx, collection, false)
}

// adoptShared takes a collection that other tenants have made meanwhile for the copy. One that is bare may be an earlier attempt's.
func (e *Editor) adoptShared(ctx context.Context, collection *catalog.Collection) (bool, error) {
	if e.OwnPart(collection) == nil {
		return false, nil
	}
	occupant, err := catalog.Lookup(ctx, e.Target, collection.TargetName().Namespace)
	if err != nil || occupant == nil || occupant.Namespace != collection.TargetName().Namespace || occupant.UUID == catalog.NoUUID {
		return false, err
	}
	indexes, _, err := catalog.ListIndexes(ctx, e.Target, occupant.Namespace)
	inUse := slices.ContainsFunc(indexes, func(index catalog.Spec) bool { return index.Name() != "_id_" })
	if err == nil && !inUse {
		inUse, err = occupant.HoldsDocuments(ctx, e.Target)
	}
	if err != nil || !inUse {
		return false, err
	}
	collection.AdoptUnchecked(occupant.UUID)
	collection.Description = catalog.Outdated
	return true, e.occupy(ctx, collection)
}

func (e *Editor) remove(ctx context.Context, collection *catalog.Collection, edit *catalog.Edit) error {
	edit.Removed = append(edit.Removed, collection)
	return e.Drop(ctx, collection)
}

// dropViews stands for the events that a dropped database does not send for its views.
func (e *Editor) dropViews(ctx context.Context, db string, kept []catalog.Listed, edit *catalog.Edit) error {
	for _, collection := range e.All() {
		isIt := func(view catalog.Listed) bool { return view.Namespace == collection.SourceName.Namespace }
		if collection.SourceName.DB == db && collection.IsView() && !slices.ContainsFunc(kept, isIt) {
			if err := e.remove(ctx, collection, edit); err != nil {
				return err
			}
		}
	}
	return e.dropViewStore(ctx, e.Selection.Renames.Database(db))
}

func (e *Editor) rename(ctx context.Context, event *change.Event, collection *catalog.Collection, edit *catalog.Edit) error {
	to := event.RenamedTo()
	selected := e.Selection.Has(to.DB, to.Name)
	var displaced *catalog.Collection
	if !e.Source.Info().KeepsUUIDs() {
		displaced = e.Named(to)
	} else if uuid := change.UUIDOf(event.Description().Lookup("dropTarget")); uuid != catalog.NoUUID {
		displaced = e.WithUUID(to, uuid)
	}
	renamed := catalog.NewCollection(e.Selection, to, event.UUID, nil)
	moves := selected && collection != nil && e.canMove(collection, renamed)
	if moves {
		renamed.Key = collection.Key
		if err := e.occupy(ctx, renamed); err != nil {
			return err
		}
		if err := e.move(ctx, collection, renamed.TargetName(), displaced); err != nil {
			return err
		}
		collection.Name(to, e.Selection)
		edit.Changed = append(edit.Changed, collection)
	}
	if displaced != nil {
		if err := e.remove(ctx, displaced, edit); err != nil {
			return err
		}
	}
	if moves {
		return nil
	}
	if collection != nil {
		if err := e.remove(ctx, collection, edit); err != nil {
			return err
		}
	}
	if selected {
		edit.Restart(renamed)
	}
	return nil
}

// canMove says that a copy can follow a rename by one of its own. Otherwise it is cloned again under the new name.
func (e *Editor) canMove(collection, renamed *catalog.Collection) bool {
	from, to := collection.SourceName.Namespace, renamed.SourceName.Namespace
	switch {
	case !collection.OnTarget(), collection.TimeSeries(): // Buckets cannot be renamed.
		return false
	case collection.Capped() && !e.Source.Info().ShowsMigrations(): // Behind mongos, convertToCapped may have filled it unseen until now.
		return false
	case e.OwnPart(collection) != nil: // The target's collection of either name may have others' documents.
		return false
	}
	return from.DB == to.DB && collection.TargetName().DB == renamed.TargetName().DB &&
		slices.Equal(collection.Where, renamed.Where) && slices.Equal(e.Layout.KeyOf(from), e.Layout.KeyOf(to))
}

func (e *Editor) move(ctx context.Context, collection *catalog.Collection, to catalog.TargetName, displaced *catalog.Collection) error {
	if err := e.checkNoBuild(ctx, collection); err != nil {
		return err
	}
	occupant, err := catalog.Lookup(ctx, e.Target, to.Namespace)
	if err != nil || occupant != nil && occupant.UUID == collection.Target {
		return err
	}
	fields := bson.M{"to": to.String(), "collectionUUID": collection.Target.Binary()}
	switch ours := occupant != nil && displaced != nil && occupant.UUID == displaced.Target; {
	case ours && e.Repairing(displaced):
		err = e.Displace(ctx, *occupant)
	case ours && !displaced.IndexesPending:
		fields["dropTarget"] = occupant.UUID.Binary()
	case ours:
		err = e.DropListed(ctx, *occupant)
	case occupant != nil:
		err = e.vacate(ctx, to, displaced != nil && displaced.Replaces)
	}
	if err != nil {
		return err
	}
	return e.alter(ctx, "admin", cluster.Command("renameCollection", collection.TargetName().String()).With(fields))
}
