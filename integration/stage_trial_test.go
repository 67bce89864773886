package integration

import (
	"context"
	"fmt"
	"slices"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

const markers = "shop.markers"

// trial is a replication under live writes, to which a test does harm. It ends with requireIntact.
type trial struct {
	*pair
	workload workload.Workload
	writer   *workload.Writer
	// before is the status when the writes began.
	before  invoke.Status
	markers int
}

// beginTrial clones a workload, and starts its writes.
func (p *pair) beginTrial() *trial {
	p.t.Helper()
	w := p.loadTrial(200)
	p.catchUp()
	return p.trialOf(w)
}

// beginCloneTrial starts the writes of a replication that has hardly begun to clone.
func (p *pair) beginCloneTrial(documents int) *trial {
	p.t.Helper()
	w := p.loadTrial(documents)
	opener := p.launchActive("opener", endlessTTL, "--max-rate=1")
	p.awaitRecord(opener, "checkpoints", `{"lane": {"$exists": true}}`)
	p.dismiss(opener)
	return p.trialOf(w)
}

func (p *pair) loadTrial(documents int) workload.Workload {
	p.source.insert(markers, `{"_id": 0}`)
	return p.load(workload.Workload{Documents: documents, Rate: 50, MaxOperations: 1_000_000})
}

func (p *pair) trialOf(w workload.Workload) *trial {
	r := &trial{pair: p, workload: w, before: p.status()}
	r.startWriters()
	return r
}

func (r *trial) startWriters() {
	r.workload.Seed++
	writer := r.workload.Start(r.t.Context(), r.source.Client)
	r.writer = writer
	r.t.Cleanup(func() { _ = writer.Stop() }) // The end of the test cancels its writes.
}

func (r *trial) stopWriters() {
	r.t.Helper()
	r.await("the workload has written", func() bool { return r.writer.Operations() > 0 })
	require.NoError(r.t, r.writer.Stop())
}

// reviveWriters follows an election on the source, which ends a writer that was in a write that cannot be retried.
func (r *trial) reviveWriters() {
	r.t.Helper()
	if err := r.writer.Stop(); err != nil {
		require.ErrorAs(r.t, err, new(mongo.ServerError))
	}
	r.startWriters()
}

// mark writes a document behind all that the source has so far, and returns a filter for it.
func (r *trial) mark() string {
	r.t.Helper()
	r.markers++
	marker := fmt.Sprintf(`{"_id": %d}`, r.markers)
	r.source.insert(markers, marker)
	return marker
}

// awaitProgress waits until what the source has now is on the target, and requires instances to live meanwhile.
func (r *trial) awaitProgress(instances ...instance) {
	r.t.Helper()
	marker := r.mark()
	r.await("the marker "+marker+" has arrived", func() bool {
		r.requireRunning(instances...)
		return r.target.count(markers, marker) > 0
	})
}

// requireIntact ends the writes and the instances, and requires that the faults did no harm.
func (r *trial) requireIntact(instances ...instance) {
	r.t.Helper()
	r.stopWriters()
	last := r.mark()
	r.catchUp()
	r.dismiss(instances...)
	r.requireCopy()
	r.requireExactlyOnce(last)
}

// requireExactlyOnce finds what equal bytes cannot show, since most events do no harm when they come twice.
func (r *trial) requireExactlyOnce(lastMarker string) {
	r.t.Helper()
	events := r.source.eventsUpTo(r.before.LastReplicatedOpTime.TS.Timestamp, document(r.t, lastMarker))
	require.Equal(r.t, events, r.status().EventsRead-r.before.EventsRead, "the events of the source, and those that the target has committed")
	terms := r.target.termsOfCommits()
	require.NotEmpty(r.t, terms)
	require.True(r.t, slices.IsSorted(terms), "terms committed out of order: %v", terms)
	r.t.Logf("%d events in %d terms", events, len(terms))
}

// eventsUpTo counts the change events after a time, up to the insert of a marker.
func (s side) eventsUpTo(after bson.Timestamp, marker bson.D) (count int64) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	after.I++
	stream, err := s.Client.Watch(ctx, mongo.Pipeline{}, options.ChangeStream().SetStartAtOperationTime(&after).SetShowExpandedEvents(true))
	require.NoError(s.t, err)
	defer stream.Close(ctx)
	for stream.Next(ctx) {
		count++
		name, _ := stream.Current.Lookup("ns", "coll").StringValueOK()
		if id, _ := stream.Current.Lookup("documentKey", "_id").Int32OK(); name == s.collection(markers).Name() && id == marker[0].Value {
			break
		}
	}
	require.NoError(s.t, stream.Err())
	return count
}

// termsOfCommits lists, in the oplog's order and without repeats, the terms that wrote to the checkpoints.
// A fence stamps its term and its sessions there, or takes the session from a slot that it does not use.
// Each later entry names the session that wrote it.
func (s side) termsOfCommits() (terms []int64) {
	s.t.Helper()
	const checkpoints = stateDatabase + ".checkpoints"
	ctx, oplog := s.t.Context(), s.collection("local.oplog.rs")
	// An earlier test may have used this server.
	creation, err := oplog.FindOne(ctx, bson.M{"o.create": "checkpoints"}, options.FindOne().SetSort(bson.M{"$natural": -1})).Raw()
	require.NoError(s.t, err)
	cursor, err := oplog.Aggregate(ctx, []bson.M{
		{"$match": bson.M{"ts": bson.M{"$gt": creation.Lookup("ts")}, "$or": []bson.M{{"ns": checkpoints}, {"o.applyOps.ns": checkpoints}}}},
		{"$project": bson.M{
			"writer":  "$lsid.id",
			"slot":    bson.M{"$ifNull": bson.A{"$o2._id", "$o._id"}},
			"term":    bson.M{"$ifNull": bson.A{"$o.diff.u.term", "$o.term"}},
			"stamped": bson.M{"$ifNull": bson.A{"$o.diff.u.session.id", "$o.diff.i.session.id", "$o.session.id"}},
			"retired": bson.M{"$eq": bson.A{"$o.diff.d.session", false}},
		}},
	})
	require.NoError(s.t, err)
	var entries []struct {
		Writer, Stamped bson.Binary
		Slot            string
		Term            int64
		Retired         bool
	}
	require.NoError(s.t, cursor.All(ctx, &entries))
	termOfSlot, termOfSession := map[string]int64{}, map[string]int64{}
	for _, entry := range entries {
		if entry.Stamped.IsZero() && !entry.Retired {
			require.NotZero(s.t, termOfSession[string(entry.Writer.Data)], "a commit by a session that no fence recorded")
			terms = append(terms, termOfSession[string(entry.Writer.Data)])
			continue
		}
		if entry.Term != 0 {
			require.Greater(s.t, entry.Term, termOfSlot[entry.Slot], "the term stamped on %s", entry.Slot)
			termOfSlot[entry.Slot] = entry.Term
		}
		if !entry.Retired {
			termOfSession[string(entry.Stamped.Data)] = termOfSlot[entry.Slot]
		}
	}
	return slices.Compact(terms)
}
