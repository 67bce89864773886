// Package continuity proves that a source still has the history that the target was made from.
//
// A change stream proves too little. It resumes past the gap that a restore leaves in an oplog, and at
// the first entry of a replica set that was initiated again. So the checkpoint keeps the time of each
// shard's last event, and the source must still show those events, unless its oplog has rolled past them.
package continuity

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/sharding"
	"pcsm/replicate/stream"
)

// Evidence is what the source has shown of its history.
type Evidence struct {
	// Primary is the latest that a replica set was seen with.
	Primary cluster.Primary `bson:"primary"`
	// Markers has one for each shard, as of Through. A replica set has one, from when the stream began.
	Markers []Marker       `bson:"markers"`
	Through bson.Timestamp `bson:"through"`
	// Entry is one of a replica set's oplog that the stream has passed, where the user may read those.
	Entry Sample `bson:"entry"`
	// LastEvent is the last that was applied. The lanes commit it with their documents.
	LastEvent Sample `bson:"-"`
}

// Sample identifies an event or an oplog entry. Two histories can share a cluster time, but hardly its millisecond too.
type Sample struct {
	At   bson.Timestamp `bson:"at"`
	Wall bson.DateTime  `bson:"wall"`
}

func sampleOf(event bson.Raw) (s Sample) {
	s.At.T, s.At.I, _ = event.Lookup("clusterTime").TimestampOK()
	wall, _ := event.Lookup("wallTime").DateTimeOK()
	return Sample{At: s.At, Wall: bson.DateTime(wall)}
}

// LastOf is zero for a batch without events.
func LastOf(batch stream.Batch) Sample {
	if len(batch.Events) == 0 {
		return Sample{}
	}
	return sampleOf(batch.Events[len(batch.Events)-1].Raw)
}

// Applied notes an event, unless a later one is known.
func (e *Evidence) Applied(event Sample) {
	if event.At.After(e.LastEvent.At) {
		e.LastEvent = event
	}
}

// Marker says that a shard had an event between two times, which are equal if the event was seen.
// Without times, it has never had one.
type Marker struct {
	// Shard is empty for the whole cluster.
	Shard string         `bson:"shard"`
	From  bson.Timestamp `bson:"from"`
	To    bson.Timestamp `bson:"to"`
	// Wall is that of an event that was seen.
	Wall bson.DateTime `bson:"wall,omitempty"`
}

// Renew brings the evidence of a proven source up to a time that the stream has passed.
func (e *Evidence) Renew(ctx context.Context, source *cluster.Cluster, through bson.Timestamp) (err error) {
	if primary := source.Info().Primary; primary.Term > e.Primary.Term {
		e.Primary = primary
	}
	entry, err := source.FirstOplogEntry(ctx, through)
	if err != nil {
		return err
	}
	if !entry.Time.IsZero() && !entry.Time.After(clock.JustAfter(through)) {
		e.Entry = Sample{At: entry.Time, Wall: entry.Wall}
	}
	// The merged stream of a sharded source does not say which shard an event came from.
	if len(e.Markers) > 0 && (source.Info().HasOneOplog() || !e.LastEvent.At.After(e.Through)) {
		return nil
	}
	shards := []sharding.Shard{{}}
	if !source.Info().HasOneOplog() {
		if shards, err = sharding.AllShards(ctx, source); err != nil {
			return err
		}
	}
	markers := make([]Marker, len(shards))
	group, ctx := errgroup.WithContext(ctx)
	for n, shard := range shards {
		markers[n].Shard = shard.Name
		floor := oplogStart
		if at := slices.IndexFunc(e.Markers, func(m Marker) bool { return m.Shard == shard.Name }); at >= 0 {
			markers[n], floor = e.Markers[at], clock.JustAfter(e.Through)
		}
		group.Go(func() error { return markers[n].renew(ctx, source, floor, through) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	e.Markers, e.Through = markers, through
	return nil
}

func (m *Marker) renew(ctx context.Context, source *cluster.Cluster, floor, through bson.Timestamp) error {
	last, err := lastEvent(ctx, source, m.Shard, floor, through)
	if !last.At.IsZero() {
		m.From, m.To, m.Wall = last.At, last.At, last.Wall
	}
	if !rolledPast(err) {
		return err
	}
	if !m.To.IsZero() {
		return nil
	}
	// A member whose oplog reaches back to the set's beginning must show how the data got there.
	holds, err := holdsData(ctx, source, m.Shard)
	if holds {
		m.From, m.To = oplogStart, through
	}
	return err
}

func holdsData(ctx context.Context, source *cluster.Cluster, shard string) (bool, error) {
	reply, err := source.Run(ctx, "admin", cluster.Command("listDatabases", 1).With(bson.M{
		"filter": bson.M{"name": bson.M{"$nin": bson.A{"admin", "config", "local"}}}, "nameOnly": shard == "",
	}))
	var listed struct {
		Databases []struct {
			Shards map[string]int64 `bson:"shards"`
		} `bson:"databases"`
	}
	if err == nil {
		err = bson.Unmarshal(reply, &listed)
	}
	for _, database := range listed.Databases {
		if shard == "" || database.Shards[shard] > 0 {
			return true, err
		}
	}
	return false, err
}

// Witness returns evidence of a cluster that may become a source, and the time from which a stream would bring all that follows at.
func Witness(ctx context.Context, side *cluster.Cluster, at bson.Timestamp) (e Evidence, from bson.Timestamp, err error) {
	if err := e.Renew(ctx, side, at); err != nil {
		return e, from, err
	}
	if side.Info().HasOneOplog() {
		return e, e.Markers[0].To, nil // A proof wants a position at an entry of the oplog.
	}
	return e, at, nil
}
