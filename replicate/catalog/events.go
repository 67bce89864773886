package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
)

// Apply makes a schema event's change on the target, and returns the edit to commit with its position.
// It returns ErrBuilding, having changed nothing, if it must be called again later.
func (c *Catalog) Apply(ctx context.Context, event *change.Event) (Edit, error) {
	var edit Edit
	var err error
	ns, collection := event.Namespace(), c.Of(event)
	handled := false
	if c.Source.Info().Sharded {
		handled, err = c.applySharded(ctx, event, collection, &edit)
	}
	switch operation := event.Operation(); {
	case handled:
	case operation == "create":
		err = c.create(ctx, event, collection, &edit)
	case operation == "rename":
		err = c.rename(ctx, event, collection, &edit)
	case operation == "dropDatabase" || ns.Name == "system.views":
		err = c.dropViews(ctx, ns.DB, nil, &edit)
	case collection == nil:
		// It was dropped before the first listing, or it is the view of a time series.
	case operation == "drop":
		err = c.remove(ctx, collection, &edit)
	case collection.Skipped != "":
	case operation == "modify":
		err = c.modify(ctx, Spec(event.Description()), collection)
		edit.Changed = append(edit.Changed, collection)
	case operation == "createIndexes" || operation == "dropIndexes":
		err = c.changeIndexes(ctx, event, collection)
		edit.Changed = append(edit.Changed, collection)
	default:
		err = errors.New("pcsm does not know this kind of event")
	}
	if err != nil {
		return edit, fmt.Errorf("%s of %s: %w", event.Operation(), Visible(ns), AsDrift(err))
	}
	return edit, nil
}

func (c *Catalog) create(ctx context.Context, event *change.Event, listed *Collection, edit *Edit) error {
	options := Spec(event.Description())
	if on, _ := options.Get("viewOn").StringValueOK(); on == selection.BucketsPrefix+event.Namespace().Name {
		return nil // The target makes a time series' view along with its buckets.
	}
	if listed != nil {
		if err := c.remove(ctx, listed, edit); err != nil {
			return err
		}
	}
	collection := newCollection(event.Namespace(), event.UUID, options)
	collection.Described = true
	collection.Replaces = listed != nil && listed.Replaces
	edit.restart(collection)
	if collection.Skipped != "" {
		return nil
	}
	if collection.Capped() && c.Source.Info().Sharded {
		return nil // Through mongos, the inserts that fill it may not show. It is cloned.
	}
	if c.WantedKey(collection) != nil {
		return nil // It is cloned, which shards and spreads it first.
	}
	return c.Create(ctx, collection, false)
}

func (c *Catalog) remove(ctx context.Context, collection *Collection, edit *Edit) error {
	edit.Removed = append(edit.Removed, collection)
	return c.Drop(ctx, collection)
}

// dropViews stands for the events that a dropped database does not send for its views.
func (c *Catalog) dropViews(ctx context.Context, db string, kept []Listed, edit *Edit) error {
	for _, collection := range c.All() {
		isIt := func(view Listed) bool { return view.Namespace == collection.Namespace }
		if collection.DB == db && collection.IsView() && !slices.ContainsFunc(kept, isIt) {
			if err := c.remove(ctx, collection, edit); err != nil {
				return err
			}
		}
	}
	return c.dropViewStore(ctx, db)
}

func (c *Catalog) rename(ctx context.Context, event *change.Event, collection *Collection, edit *Edit) error {
	to := event.RenamedTo()
	selected := c.Selection.Has(to.DB, to.Name)
	var displaced *Collection
	if c.Source.Info().Sharded {
		displaced = c.named(to)
	} else if uuid := change.UUIDOf(event.Description().Lookup("dropTarget")); uuid != NoUUID {
		displaced = c.WithUUID(to, uuid)
	}
	// Buckets cannot be renamed, so a time series is cloned again under its new name.
	// So is a capped collection behind mongos, which convertToCapped may have filled unseen until now.
	moves := selected && collection != nil && collection.Created && !collection.TimeSeries() && collection.DB == to.DB &&
		(!collection.Capped() || !c.Source.Info().Sharded) && slices.Equal(c.Layout.KeyOf(collection.Namespace), c.Layout.KeyOf(to))
	if moves {
		if err := c.move(ctx, collection, to, displaced); err != nil {
			return err
		}
		collection.Namespace = to
		edit.Changed = append(edit.Changed, collection)
	}
	if displaced != nil {
		if err := c.remove(ctx, displaced, edit); err != nil {
			return err
		}
	}
	if moves {
		return nil
	}
	if collection != nil {
		if err := c.remove(ctx, collection, edit); err != nil {
			return err
		}
	}
	if selected {
		edit.restart(newCollection(to, event.UUID, nil))
	}
	return nil
}

func (c *Catalog) move(ctx context.Context, collection *Collection, to change.Namespace, displaced *Collection) error {
	if err := c.checkNoBuild(ctx, collection); err != nil {
		return err
	}
	occupant, err := Lookup(ctx, c.Target, to)
	if err != nil || occupant != nil && occupant.UUID == collection.Target {
		return err
	}
	fields := bson.M{"to": to.String(), "collectionUUID": collection.Target.Binary()}
	switch ours := occupant != nil && displaced != nil && occupant.UUID == displaced.Target; {
	case ours && !displaced.IndexesPending:
		fields["dropTarget"] = occupant.UUID.Binary()
	case ours:
		err = c.DropListed(ctx, *occupant)
	case occupant != nil:
		err = c.vacate(ctx, to, displaced != nil && displaced.Replaces)
	}
	if err != nil {
		return err
	}
	return c.alter(ctx, "admin", cluster.Command("renameCollection", collection.String()).With(fields))
}

func (c *Catalog) changeIndexes(ctx context.Context, event *change.Event, collection *Collection) error {
	dropping := event.Operation() == "dropIndexes"
	if dropping {
		if err := c.checkNoBuild(ctx, collection); err != nil {
			return err
		}
	}
	for _, value := range rawbson.Fields(event.Description().Lookup("indexes").Value) {
		index := Spec(value.Data).Without()
		// A running build reads the old slice.
		collection.Indexes = slices.DeleteFunc(slices.Clone(collection.Indexes), func(have Spec) bool { return have.Name() == index.Name() })
		collection.Inconsistent = slices.DeleteFunc(slices.Clone(collection.Inconsistent), func(fault IndexFault) bool { return dropping && fault.Name == index.Name() })
		if !dropping {
			collection.Indexes = append(collection.Indexes, index)
		} else if collection.Created {
			if collection.Follows() && collection.servesOnlyTargetKey(index) || sharding.SameKey(collection.TargetShardKey, index.Sub("key")) {
				if err := c.catchUpKey(ctx, collection); err != nil {
					return err
				}
			}
			if collection.servesOnlyTargetKey(index) {
				continue
			}
			// Now, not with the next build: the source may next write what this index would refuse.
			if err := c.removeIndex(ctx, collection, index); err != nil {
				return err
			}
		}
	}
	wasPending := collection.IndexesPending
	if collection.IndexesPending = collection.Created; dropping || wasPending || !collection.Created || collection.SettlesAt.After(event.Time) {
		return nil
	}
	// An empty twin needs no build, and one beside the stream would get in the way of its first inserts.
	if full, err := collection.twin().HoldsDocuments(ctx, c.Target); err != nil || full {
		return err
	}
	collection.IndexesPending = false
	return c.BuildIndexes(ctx, collection, 1)
}

// modify passes a collMod on, except for what is suspended.
func (c *Catalog) modify(ctx context.Context, changes Spec, collection *Collection) error {
	if err := c.checkNoBuild(ctx, collection); err != nil {
		return err
	}
	if index := changes.Sub("index"); index != nil {
		if err := c.modifyIndexAs(ctx, index, collection); err != nil {
			return err
		}
	}
	// Before 7.0 a server rounds a cap up to 256 bytes, but logs what it was given.
	if size, ok := changes.Get("cappedSize").AsInt64OK(); ok && !c.Source.Info().Version.AtLeast(cluster.Version{7}) {
		changes = changes.With("cappedSize", longValue((size+255)&^255))
	}
	for field, option := range map[string]string{"cappedSize": "size", "cappedMax": "max", "expireAfterSeconds": "expireAfterSeconds"} {
		if value := changes.Get(field); value.IsNumber() {
			collection.Options = collection.Options.With(option, value)
		} else if value.Type != 0 {
			collection.Options = collection.Options.Without(option)
		}
	}
	passed := changes.Without("index", "expireAfterSeconds", "collation").fields()
	if len(passed) == 0 {
		return nil
	}
	collection.Described = false
	if !collection.Created {
		return nil
	}
	return c.collMod(ctx, collection, passed)
}

func (c *Catalog) modifyIndexAs(ctx context.Context, changes Spec, collection *Collection) error {
	at := slices.IndexFunc(collection.Indexes, func(index Spec) bool {
		return index.Name() == changes.Name() || !changes.Has("name") && index.Get("key").Equal(changes.Get("keyPattern"))
	})
	if at < 0 {
		return nil // The description is ahead of the stream, and the index has been dropped since.
	}
	before := collection.Indexes[at]
	index := before
	for name, value := range rawbson.Fields(changes.Without("name", "keyPattern")) {
		switch {
		case name == "forceNonUnique":
			index = index.Without("unique")
		case name == "unique":
			index = index.Without("prepareUnique").With(name, value)
		case name == "expireAfterSeconds" || changes.Flag(name):
			index = index.With(name, value)
		default:
			index = index.Without(name)
		}
	}
	collection.Indexes = slices.Replace(slices.Clone(collection.Indexes), at, at+1, index)
	if !collection.Created || !changes.Has("hidden") {
		return nil
	}
	if changes.Flag("hidden") {
		if err := c.buildSpareKeyIndex(ctx, collection, before); err != nil {
			return err
		}
	} else if supports(index, collection.TargetShardKey) {
		collection.IndexesPending = true // The next build drops the spare.
	}
	err := c.modifyIndex(ctx, collection, index.Name(), bson.M{"hidden": changes.Flag("hidden")})
	if cluster.HasCode(err, cluster.IndexNotFound) {
		return nil // It is yet to be built.
	}
	return err
}
