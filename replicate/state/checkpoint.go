package state

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/continuity"
	"pcsm/replicate/users"
)

// Checkpoint is what a replication has done so far: all of the lease's slots taken together.
// Each slot holds its own share of every total, so that parallel commits never conflict.
type Checkpoint struct {
	Control
	Lanes    Lanes
	Counts   Counts
	Verified Tally
	Repaired Tally
	// DifferedAt is when a difference was last found that no later verify or repair has accounted for.
	DifferedAt time.Time
	// Unsettled is a time up to which copied documents may be ahead of the stream,
	// because they could not be read at an exact snapshot.
	Unsettled bson.Timestamp
	// Quiet says that a sharded source had stopped writing where the lanes stand.
	Quiet bool
	// Behind is how many seconds the lanes were behind the source at SavedAt.
	Behind      int64
	SavedAt     time.Time
	LastSuccess time.Time
	// WrittenAt is the target's cluster time within the last commit before the seal.
	WrittenAt bson.Timestamp

	slots int
}

// Control is the part of the checkpoint that only the control slot has.
type Control struct {
	Milestones Milestones          `bson:"progress"`
	Capped     Capped              `bson:"capped"`
	Evidence   continuity.Evidence `bson:"evidence"`
	Comparison Comparison          `bson:"comparison"`
	Promotion  Promotion           `bson:"promotion"`
	Users      users.Summary       `bson:"users"`
	// MustInclude is an event before which no batch may end.
	MustInclude      change.Token   `bson:"reach"`
	OldestOplogEntry bson.Timestamp `bson:"oldestOplogEntry"`
}

// Milestones says which stages a replication has passed.
type Milestones struct {
	// Generation names the replication to which the checkpoint belongs.
	Generation string `bson:"generation"`
	// ListedAt is when the first listing was done. Until then, events may be of collections that it no longer found.
	ListedAt       bson.Timestamp `bson:"listedAt"`
	CloneCompleted bool           `bson:"cloneCompleted"`
	// SyncCompleted adds the indexes and one catch-up of the stream.
	SyncCompleted bool `bson:"syncCompleted"`
	// Amendments counts those of the selection that the catalog has taken in.
	Amendments int `bson:"amendments,omitempty"`
	// Adopting says that the target's own collections are not yet fit to take the stream.
	Adopting bool `bson:"adopting,omitempty"`
	// Sealed says that finalize has ended the stream.
	Sealed bool `bson:"sealed"`
	// Incomplete names the first collections that were still being cloned or repaired then.
	Incomplete string `bson:"incomplete,omitempty"`
	// LeftOut names the source's databases that are never replicated, although they may be a user's.
	LeftOut string `bson:"leftOut,omitempty"`
	// HandedOver is the last new name with which a collection has gone to another share, and HandedOverAt the time of that rename.
	HandedOver   string         `bson:"handedOver,omitempty"`
	HandedOverAt bson.Timestamp `bson:"handedOverAt,omitempty"`
	// VerifiedAt is when the last verify of everything ended.
	VerifiedAt time.Time `bson:"verifiedAt,omitempty"`
	Verify     Sweep     `bson:"verify"`
	Repair     Sweep     `bson:"repair"`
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

// UnderWay says that it has begun and is not complete.
func (s Sweep) UnderWay() bool { return s.Request != "" && s.CompletedAt.IsZero() }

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
	// Finished are the keys of the collections that have all of the attempt's events.
	Finished []string `bson:"finished,omitempty"`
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

// fields has each total under its stored name.
func (c *Counts) fields() map[string]*int64 {
	return map[string]*int64{
		"eventsRead": &c.EventsRead, "eventsApplied": &c.EventsApplied,
		"copiedDocuments": &c.CopiedDocuments, "copiedBytes": &c.CopiedBytes, "savedDocuments": &c.SavedDocuments,
	}
}

// Consistent says that the target has exactly the events up to one cluster time.
func (c *Checkpoint) Consistent() bool {
	at := c.Lanes.Position()
	return c.Lanes.Aligned() && at.BetweenTransactions && c.Capped.Attempt <= at.Token
}

// slot is one document of the lease's SlotCollection.
type slot struct {
	ID          string            `bson:"_id"`
	Control     Control           `bson:",inline"`
	Lane        Lane              `bson:"lane"`
	Counts      Counts            `bson:"counts"`
	Verified    Tally             `bson:"verified"`
	Repaired    Tally             `bson:"repaired"`
	DifferedAt  time.Time         `bson:"differedAt"`
	LastEvent   continuity.Sample `bson:"lastEvent"`
	Unsettled   bson.Timestamp    `bson:"unsettled"`
	SavedAt     time.Time         `bson:"savedAt"`
	LastSuccess time.Time         `bson:"lastSuccess"`
	WrittenAt   bson.Timestamp    `bson:"writtenAt"`
}

// readSlots returns them by their numbers.
func (s Store) readSlots(ctx context.Context) (map[int]slot, error) {
	docs, err := s.findAll[bson.Raw](ctx, lease.SlotCollection, bson.M{})
	if err != nil {
		return nil, err
	}
	return decodeSlots(docs)
}

func decodeSlots(docs []bson.Raw) (map[int]slot, error) {
	slots := make(map[int]slot, len(docs))
	for _, doc := range docs {
		var stored slot
		malformed := bson.Unmarshal(doc, &stored)
		n, known := lease.SlotNumber(stored.ID)
		if malformed != nil || !known || stored.Lane.Count < 0 || stored.Lane.Count > len(docs) {
			return nil, ErrForeign
		}
		slots[n] = stored
	}
	return slots, nil
}

func (s Store) loadCheckpoint(ctx context.Context) (*Checkpoint, error) {
	slots, err := s.readSlots(ctx)
	if err != nil {
		return nil, err
	}
	return checkpointOf(slots), nil
}

func checkpointOf(slots map[int]slot) *Checkpoint {
	upgradeSlots(slots)
	return merge(slots)
}

func merge(slots map[int]slot) *Checkpoint {
	c := &Checkpoint{Control: slots[lease.Control].Control, slots: len(slots)}
	var newest Lane
	c.Lanes, newest = mergeLanes(slots)
	c.Behind, c.Quiet = newest.Behind, newest.Quiet
	totals := c.Counts.fields()
	for _, n := range slices.Sorted(maps.Keys(slots)) {
		s := slots[n]
		for name, share := range s.Counts.fields() {
			*totals[name] += *share
		}
		c.Verified.Add(s.Verified)
		c.Repaired.Add(s.Repaired)
		c.Evidence.Applied(s.LastEvent)
		c.Unsettled, c.WrittenAt = clock.Latest(c.Unsettled, s.Unsettled), clock.Latest(c.WrittenAt, s.WrittenAt)
		c.DifferedAt, c.SavedAt, c.LastSuccess = later(c.DifferedAt, s.DifferedAt), later(c.SavedAt, s.SavedAt), later(c.LastSuccess, s.LastSuccess)
	}
	return c
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
