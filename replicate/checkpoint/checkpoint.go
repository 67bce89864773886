// Package checkpoint is what a replication has done so far, as stored in the lease's slots.
// Each slot holds its own share of every total, so that parallel commits never conflict.
package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/lease"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/continuity"
)

// ErrForeign means that the checkpoints were written by something else.
var ErrForeign = errors.New("the target's checkpoints are of an unknown format")

// Checkpoint is all slots taken together.
type Checkpoint struct {
	Lanes    Lanes
	Progress Progress
	Capped   Capped
	Counts   Counts
	Verified Tally
	Repaired Tally
	// DifferedAt is when a difference was last found that no later verify or repair has accounted for.
	DifferedAt time.Time
	Evidence   continuity.Evidence
	Comparison Comparison
	// Unsettled is a time up to which copied documents may be ahead of the stream,
	// because they could not be read at an exact snapshot.
	Unsettled bson.Timestamp
	// MustInclude is an event before which no batch may end.
	MustInclude change.Token
	// Quiet says that a sharded source had stopped writing where the lanes stand.
	Quiet bool
	// Behind is how many seconds the lanes were behind the source at SavedAt.
	Behind           int64
	SavedAt          time.Time
	LastSuccess      time.Time
	OldestOplogEntry bson.Timestamp
}

// Progress holds the milestones.
type Progress struct {
	// Generation names the replication to which the checkpoint belongs.
	Generation string `bson:"generation"`
	// ListedAt is when the first listing was done. Until then, events may be of collections that it no longer found.
	ListedAt       bson.Timestamp `bson:"listedAt"`
	CloneCompleted bool           `bson:"cloneCompleted"`
	// SyncCompleted adds the indexes and one catch-up of the stream.
	SyncCompleted bool `bson:"syncCompleted"`
	// Sealed says that finalize has ended the stream.
	Sealed bool `bson:"sealed"`
	// Incomplete names the first collections that were still being cloned or repaired then.
	Incomplete string `bson:"incomplete,omitempty"`
	// LeftOut names the source's databases that are never replicated, although they may be a user's.
	LeftOut string `bson:"leftOut,omitempty"`
	Verify  Sweep  `bson:"verify"`
	Repair  Sweep  `bson:"repair"`
}

// Sweep says which request for a verify or a repair was last begun.
type Sweep struct {
	Request     string    `bson:"request"`
	CompletedAt time.Time `bson:"completedAt,omitempty"`
}

// Done says that a request, which may be empty, needs no more work.
func (s Sweep) Done(request string) bool {
	return request == "" || s.Request == request && !s.CompletedAt.IsZero()
}

// Comparison says how far a request to finalize has compared the catalogs, which it does in the order of their names.
type Comparison struct {
	Request string `bson:"request"`
	Through string `bson:"through"`
}

// Capped tracks writes to capped collections, which cannot join a transaction.
// If Attempt is past Done, the events between them may be partly applied.
type Capped struct {
	Attempt change.Token `bson:"attempt"`
	Done    change.Token `bson:"done"`
	// Drift is what the attempt met. To redo it would hide that.
	Drift string `bson:"drift,omitempty"`
}

// Counts are totals since the replication began.
type Counts struct {
	EventsRead      int64 `bson:"eventsRead"`
	EventsApplied   int64 `bson:"eventsApplied"`
	CopiedDocuments int64 `bson:"copiedDocuments"`
	CopiedBytes     int64 `bson:"copiedBytes"`
	// SavedDocuments have been copied to the displaced database.
	SavedDocuments int64 `bson:"savedDocuments"`
}

// Consistent says that the target has exactly the events up to one cluster time.
func (c *Checkpoint) Consistent() bool {
	at := c.Lanes.Position()
	return c.Lanes.Aligned() && at.BetweenTransactions && c.Capped.Attempt <= at.Token
}

type slot struct {
	ID               string              `bson:"_id"`
	Lane             lane                `bson:"lane"`
	Progress         Progress            `bson:"progress"`
	Capped           Capped              `bson:"capped"`
	MustInclude      change.Token        `bson:"reach"`
	Counts           Counts              `bson:"counts"`
	Verified         Tally               `bson:"verified"`
	Repaired         Tally               `bson:"repaired"`
	DifferedAt       time.Time           `bson:"differedAt"`
	Evidence         continuity.Evidence `bson:"evidence"`
	LastEvent        bson.Timestamp      `bson:"lastEvent"`
	Comparison       Comparison          `bson:"comparison"`
	Unsettled        bson.Timestamp      `bson:"unsettled"`
	SavedAt          time.Time           `bson:"savedAt"`
	LastSuccess      time.Time           `bson:"lastSuccess"`
	OldestOplogEntry bson.Timestamp      `bson:"oldestOplogEntry"`
}

// Load reads the checkpoint. A holder must fence first.
func Load(ctx context.Context, state *mongo.Database) (*Checkpoint, error) {
	slots, err := readSlots(ctx, state)
	if err != nil {
		return nil, err
	}
	control := slots[Control]
	c := &Checkpoint{
		Progress: control.Progress, Capped: control.Capped, MustInclude: control.MustInclude, Evidence: control.Evidence, Comparison: control.Comparison,
		LastSuccess: control.LastSuccess, OldestOplogEntry: control.OldestOplogEntry,
	}
	var newest lane
	c.Lanes, newest = mergeLanes(slots)
	c.Behind, c.Quiet = newest.Behind, newest.Quiet
	for _, s := range slots {
		c.Counts.EventsRead += s.Counts.EventsRead
		c.Counts.EventsApplied += s.Counts.EventsApplied
		c.Counts.CopiedDocuments += s.Counts.CopiedDocuments
		c.Counts.CopiedBytes += s.Counts.CopiedBytes
		c.Counts.SavedDocuments += s.Counts.SavedDocuments
		c.Evidence.LastEvent = clock.Latest(c.Evidence.LastEvent, s.LastEvent)
		if s.DifferedAt.After(c.DifferedAt) {
			c.DifferedAt = s.DifferedAt
		}
		c.Verified.Add(s.Verified)
		c.Repaired.Add(s.Repaired)
		c.Unsettled = clock.Latest(c.Unsettled, s.Unsettled)
		if s.SavedAt.After(c.SavedAt) {
			c.SavedAt = s.SavedAt
		}
	}
	return c, nil
}

func readSlots(ctx context.Context, state *mongo.Database) ([]slot, error) {
	var docs []bson.Raw
	cursor, err := state.Collection(lease.SlotCollection).Find(ctx, bson.M{})
	if err == nil {
		err = cursor.All(ctx, &docs)
	}
	if err != nil {
		return nil, fmt.Errorf("read the target's checkpoints: %w", err)
	}
	numbers := make(map[string]int, lease.Slots)
	for n := range lease.Slots {
		numbers[lease.SlotID(n)] = n
	}
	slots := make([]slot, lease.Slots)
	for _, doc := range docs {
		var s slot
		err := bson.Unmarshal(doc, &s)
		n, known := numbers[s.ID]
		if err != nil || !known || s.Lane.Count < 0 || s.Lane.Count > MostLanes {
			return nil, ErrForeign
		}
		slots[n] = s
	}
	return slots, nil
}

// Clear empties the checkpoint and removes foreign ones. It belongs in a fenced transaction.
func Clear(ctx context.Context, state *mongo.Database) error {
	ids := make([]string, lease.Slots)
	for n := range ids {
		ids[n] = lease.SlotID(n)
	}
	_, err := state.Collection(lease.SlotCollection).BulkWrite(ctx, []mongo.WriteModel{
		mongo.NewDeleteManyModel().SetFilter(bson.M{"_id": bson.M{"$nin": ids}}),
		mongo.NewUpdateManyModel().SetFilter(bson.M{}).SetUpdate(bson.A{bson.M{"$project": bson.M{"term": 1, "session": 1, "commits": 1}}}),
	})
	return err
}

// Unset removes fields from every slot. It belongs in a fenced transaction.
func Unset(ctx context.Context, state *mongo.Database, fields ...string) error {
	_, err := state.Collection(lease.SlotCollection).UpdateMany(ctx, bson.M{}, bson.A{bson.M{"$unset": fields}})
	return err
}

// ForgetDifferences records that a verify or a repair has accounted for all that was found before it was asked for.
// It belongs in a fenced transaction.
func ForgetDifferences(ctx context.Context, state *mongo.Database, asked time.Time) error {
	_, err := state.Collection(lease.SlotCollection).UpdateMany(ctx,
		bson.M{"differedAt": bson.M{"$lt": asked}}, bson.M{"$unset": bson.M{"differedAt": true}})
	return err
}

// CountSaved adds to the documents saved. It belongs in a fenced transaction on that slot.
func CountSaved(ctx context.Context, state *mongo.Database, slot, count int) error {
	_, err := state.Collection(lease.SlotCollection).UpdateByID(ctx, lease.SlotID(slot), lease.Update{Inc: bson.M{"counts.savedDocuments": int64(count)}})
	return err
}

// Add applies an update to the control slot. It belongs in a fenced transaction.
func Add(ctx context.Context, state *mongo.Database, update lease.Update) error {
	_, err := state.Collection(lease.SlotCollection).UpdateByID(ctx, lease.SlotID(Control), update)
	return err
}

// SetProgress records the milestones. It belongs in a fenced transaction.
func SetProgress(ctx context.Context, state *mongo.Database, progress Progress) error {
	return Add(ctx, state, lease.Update{Set: bson.M{"progress": progress}})
}
