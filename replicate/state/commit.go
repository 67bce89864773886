package state

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/continuity"
	"pcsm/replicate/users"
)

// Commit is what one fenced transaction changes. Its zero value only shows that the holder is alive.
type Commit struct {
	// Documents writes users' documents in the same transaction. It may run more than once.
	Documents func(context.Context) error
	Catalog   catalog.Edit
	Tasks     TaskEdit
	Saving    *Saving
	Users     users.Ownership

	// Lane and LastEvent come from Lanes.Advance.
	Lane      *Lane
	LastEvent continuity.Sample
	// Sweeps is the key of the collection that a step is of.
	Sweeps string
	// These are added to the checkpoint's.
	Counts             Counts
	Verified, Repaired Tally
	// Differs says that the target is known to be unlike the source, which finalize then refuses.
	Differs bool
	// Unsettled raises the checkpoint's.
	Unsettled bson.Timestamp
	// Succeeded refreshes the checkpoint's LastSuccess.
	Succeeded bool

	// These reach into every slot, so no other commit may be under way.
	// ClearTally empties that of verifies or of repairs.
	ClearTally Action
	// ClearDifferencesBefore is when a verify or a repair was asked for that has now accounted for all earlier differences.
	ClearDifferencesBefore time.Time
	// ClearLastEvent is for a stream that starts afresh.
	ClearLastEvent bool
}

var tallyFields = map[Action]string{Verify: "verified", Repair: "repaired"}

// ownSlot is the change to the slot that the commit is made on.
func (c *Commit) ownSlot() lease.Update {
	update := lease.Update{Set: bson.M{}, Inc: bson.M{}, Max: bson.M{}, Push: bson.M{}, Now: bson.M{}}
	if c.Lane != nil {
		update.Set["lane"], update.Now["savedAt"] = c.Lane, true
	}
	if c.Sweeps != "" {
		update.Set["sweeps"] = c.Sweeps
	}
	if !c.LastEvent.At.IsZero() {
		update.Max["lastEvent"] = c.LastEvent
	}
	if !c.Unsettled.IsZero() {
		update.Max["unsettled"] = c.Unsettled
	}
	for name, count := range c.Counts.fields() {
		if *count != 0 {
			update.Inc["counts."+name] = *count
		}
	}
	c.Verified.addTo(update, tallyFields[Verify])
	c.Repaired.addTo(update, tallyFields[Repair])
	if c.Differs || len(c.Verified.Found) > 0 || c.Repaired.Found[Unmendable] > 0 {
		update.Now["differedAt"] = true
	}
	if c.Succeeded {
		update.Now["lastSuccess"] = true
	}
	return update
}

// allSlots are the changes that follow in every slot.
func (c *Commit) allSlots() (writes []mongo.WriteModel) {
	unset := func(filter bson.M, field string) {
		writes = append(writes, mongo.NewUpdateManyModel().SetFilter(lease.Indexed(filter)).SetUpdate(bson.M{"$unset": bson.M{field: true}}))
	}
	if c.ClearTally != "" {
		unset(bson.M{}, tallyFields[c.ClearTally])
	}
	if !c.ClearDifferencesBefore.IsZero() {
		unset(bson.M{"differedAt": bson.M{"$lt": c.ClearDifferencesBefore}}, "differedAt")
	}
	if c.ClearLastEvent {
		unset(bson.M{}, "lastEvent")
	}
	return writes
}
