package state

import (
	"slices"

	"pcsm/replicate/continuity"
	"pcsm/replicate/stream"
)

// Lanes says how far each lane has applied the stream.
//
// An epoch begins with all lanes at Base and lasts until they stand together
// again: one batch later, or a few seconds where batches overlap. How events are divided may change only
// between epochs. A lane whose slot shows an older epoch is still at Base.
type Lanes struct {
	Epoch int64
	Base  stream.Position
	At    []stream.Position
	// ByCollection says that lanes take whole collections in this epoch, and not shares of every collection's ids.
	ByCollection bool
}

// Lane is one slot's record of Lanes.
type Lane struct {
	Epoch        int64           `bson:"epoch"`
	Count        int             `bson:"count"`
	ByCollection bool            `bson:"byCollection"`
	Base         stream.Position `bson:"base"`
	At           stream.Position `bson:"at"`
	Behind       int64           `bson:"behind"`
	Quiet        bool            `bson:"quiet"`
}

// Aligned says that all lanes stand at one position.
func (l *Lanes) Aligned() bool {
	return !slices.ContainsFunc(l.At, func(at stream.Position) bool { return at.Token != l.At[0].Token })
}

// Position is that of the lane that is furthest behind.
func (l *Lanes) Position() stream.Position {
	var least stream.Position
	for n, at := range l.At {
		if n == 0 || at.Token < least.Token {
			least = at
		}
	}
	return least
}

// Furthest is the position of the lane that is furthest ahead.
func (l *Lanes) Furthest() (most stream.Position) {
	for _, at := range l.At {
		if at.Token >= most.Token {
			most = at
		}
	}
	return most
}

// Begin starts an epoch of count lanes at from.
func (l *Lanes) Begin(from stream.Position, count int, byCollection bool) {
	*l = Lanes{Epoch: l.Epoch + 1, Base: from, At: slices.Repeat([]stream.Position{from}, count), ByCollection: byCollection}
}

// Advance moves lane n to the end of a batch, and returns the commit that records it.
func (l *Lanes) Advance(n int, batch stream.Batch) Commit {
	l.At[n] = batch.End
	return Commit{LastEvent: continuity.LastOf(batch), Lane: &Lane{
		Epoch: l.Epoch, Count: len(l.At), ByCollection: l.ByCollection, Base: l.Base, At: batch.End, Behind: batch.Behind, Quiet: batch.Quiet,
	}}
}

func mergeLanes(slots map[int]slot) (lanes Lanes, newest Lane) {
	for _, s := range slots {
		if s.Lane.Epoch > newest.Epoch {
			newest = s.Lane
		}
	}
	lanes.Begin(newest.Base, newest.Count, newest.ByCollection)
	lanes.Epoch = newest.Epoch
	for n := range lanes.At {
		if own := slots[n].Lane; own.Epoch == newest.Epoch {
			lanes.At[n] = own.At
		}
	}
	return lanes, newest
}
