package state

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/lease"
	"pcsm/replicate/catalog"
)

// This file is all that knows format 1, which differs from format 2 in these ways:
//
//   - It had nine slots, and the last was the control slot.
//   - A catalog entry had flags in place of its phase and its description, and other names for the target's shard keys.
//   - A verify's differences showed only in its tally.
//
// Readers upgrade what they find, so they see the same before, during and after the migration.
// A release that knows only format 1 refuses from the moment at which a holder's fence has made the control slot.

const (
	oldestFormat       = 1
	format1ControlSlot = 8
)

// ErrNotMigrated means that a change cannot be made until a holder has fenced.
var ErrNotMigrated = errors.New("the target's state is of an earlier release")

// checkOldHolderCanObey lets only a pause, a resume and a verify be written in format 1.
// A holder of that release would repair without saving, finalize without comparing, and never notice a new format.
func (s Store) checkOldHolderCanObey(ctx context.Context, before, after Replication) error {
	if before.Revision == 0 {
		slots, err := s.readSlots(ctx)
		_, fencedEarlier := slots[format1ControlSlot]
		if _, fenced := slots[lease.Control]; fencedEarlier && !fenced {
			return ErrNotMigrated
		}
		if Unreadable(err) {
			return nil
		}
		return err
	}
	samePlan := after.Plan.Generation == before.Plan.Generation && after.Plan.Repair.ID == before.Plan.Repair.ID && after.Finalize == before.Finalize &&
		len(after.requiredFeatures()) == 0
	if before.Format != Format && !samePlan {
		return ErrNotMigrated
	}
	return nil
}

// migrate can be cut short anywhere. Its last transaction sets the format.
func (w *Writer) migrate(ctx context.Context) error {
	collections, _, err := w.readCatalog(ctx, bson.M{"phase": bson.M{"$exists": false}})
	if err != nil {
		return err
	}
	for some := range slices.Chunk(collections, PerCommit) {
		if err := w.transact(ctx, lease.Control, lease.Update{}, nil, catalogBatch(catalog.Edit{Changed: some})); err != nil {
			return err
		}
	}
	slots, err := w.readSlots(ctx)
	if err != nil {
		return err
	}
	upgradeSlots(slots)
	control := slots[lease.Control]
	update, moved := lease.Update{Set: bson.M{}}, lease.Update{Set: bson.M{}}
	if err := errors.Join(control.Control.setIn(update), Control{}.setIn(moved)); err != nil {
		return err
	}
	if !control.DifferedAt.IsZero() {
		update.Set["differedAt"] = control.DifferedAt
	}
	return w.transact(ctx, lease.Control, update, nil,
		batch{lease.SlotCollection, []mongo.WriteModel{
			mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": lease.SlotID(format1ControlSlot)}).SetUpdate(bson.M{"$unset": moved.Set}),
		}},
		// The new revision defeats a command of the earlier release that has read the state already.
		batch{replicationStore, []mongo.WriteModel{
			mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": replicationStore}).SetUpdate(bson.M{"$set": bson.M{"format": Format}, "$inc": bson.M{"revision": 1}}),
		}})
}

// upgradeSlots gives the control slot what an earlier release kept elsewhere.
func upgradeSlots(slots map[int]slot) {
	earlier := slots[format1ControlSlot].Control
	if earlier.Milestones.Generation == "" {
		return
	}
	control := slot{Control: earlier}
	if m := earlier.Milestones; len(merge(slots).Verified.Found) > 0 && !m.Repair.CompletedAt.After(m.Verify.CompletedAt) {
		control.DifferedAt = later(m.Verify.CompletedAt, merge(slots).SavedAt)
	}
	slots[lease.Control] = control
}

// earlierEntry has the fields that a catalog entry no longer has.
type earlierEntry struct {
	Created    bool         `bson:"created"`
	Stale      bool         `bson:"stale"`
	Unarranged bool         `bson:"unarranged"`
	Described  bool         `bson:"described"`
	Gone       bool         `bson:"gone"`
	TwinKey    catalog.Spec `bson:"twinKey"`
	FirstKey   catalog.Spec `bson:"firstKey"`
}

func (e *entry) upgraded() *catalog.Collection {
	c, old := &e.Collection, e.Earlier
	if c.Phase != "" {
		return c
	}
	switch {
	case !old.Created && c.SkipReason != "":
		c.Phase = catalog.Skipped
	case !old.Created:
		c.Phase = catalog.Absent
	case old.Unarranged:
		c.Phase = catalog.Arranging
	case old.Stale:
		c.Phase = catalog.Stale
	default:
		c.Phase = catalog.Following
	}
	if old.Described && old.Gone {
		c.Description = catalog.Gone
	} else if old.Described {
		c.Description = catalog.Described
	}
	c.TargetShardKey, c.FirstTargetShardKey = old.TwinKey, old.FirstKey
	return c
}
