package lease

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const (
	eventsKept = 1000
	// recordTimeout leaves a distant target time to open a connection.
	recordTimeout = 2 * time.Second
)

// Event is an entry of the history.
type Event struct {
	At         time.Time `bson:"at"`
	Kind       string    `bson:"kind"`
	InstanceID string    `bson:"instanceId"`
	Host       string    `bson:"host"`
	Term       int64     `bson:"term"`
	Detail     string    `bson:"detail"`
}

// notes are those that are on their way to the history.
type notes struct {
	mutex sync.Mutex
	ids   []bson.ObjectID
	// written is closed when the history has them all.
	written chan struct{}
	// trimmed says that none has been written since the last trim.
	trimmed atomic.Bool
}

// Note adds to the history in order, but beside the work, which should not wait for it.
func (e *Election) Note(kind string, term int64, detail string) {
	e.note(bson.NewObjectID(), kind, term, detail)
}

func (e *Election) note(id bson.ObjectID, kind string, term int64, detail string) {
	n := &e.notes
	n.mutex.Lock()
	defer n.mutex.Unlock()
	earlier, written := n.written, make(chan struct{})
	n.ids, n.written = append(n.ids, id), written
	go func() {
		defer close(written)
		if earlier != nil {
			<-earlier
		}
		e.record(context.Background(), bson.M{"_id": id}, kind, term, detail)
		n.trimmed.Store(false)
		n.mutex.Lock()
		defer n.mutex.Unlock()
		n.ids = n.ids[1:]
	}()
}

func (n *notes) underWay() (ids []bson.ObjectID, written <-chan struct{}) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return slices.Clone(n.ids), n.written
}

// AwaitNotes returns when the history has all so far, or when ctx ends.
func (e *Election) AwaitNotes(ctx context.Context) {
	if ids, written := e.notes.underWay(); len(ids) > 0 {
		select {
		case <-written:
		case <-ctx.Done():
		}
	}
}

// MakeRoom begins to trim the history for the notes that are under way, and for one more. It returns the function that adds that one, and waits for all.
func (e *Election) MakeRoom(ctx context.Context) (record func(kind string, term int64, detail string)) {
	id := bson.NewObjectID()
	coming, _ := e.notes.underWay()
	coming = append(coming, id)
	var trimming sync.WaitGroup
	trimming.Go(func() {
		e.trim(ctx, bson.M{"kind": notApplied, "$nor": []bson.M{{"_id": bson.M{"$in": coming}}}}, eventsKept-len(coming))
	})
	return func(kind string, term int64, detail string) {
		e.note(id, kind, term, detail)
		e.AwaitNotes(ctx)
		trimming.Wait()
	}
}

// Record is Note for a caller that waits, and leaves the history trimmed.
func (e *Election) Record(ctx context.Context, kind string, term int64, detail string) {
	e.MakeRoom(ctx)(kind, term, detail)
}

// trimHistory bounds the history of an instance that runs for long, or is killed.
func (e *Election) trimHistory(ctx context.Context) {
	if !e.notes.trimmed.Swap(true) && !e.trim(ctx, bson.M{"kind": notApplied}, eventsKept) {
		e.notes.trimmed.Store(false)
	}
}

func (e *Election) trim(ctx context.Context, among bson.M, kept int) (done bool) {
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	err := e.keepLatest(ctx, "history", among, int64(max(0, kept)))
	if err != nil {
		e.Log.Debug("history not trimmed", "error", err)
	}
	return err == nil
}

const applied = "applied"

var notApplied = bson.M{"$ne": applied}

// RecordApplied adds what a holder has done to the data, once for each id. Entries of other kinds never crowd these out.
func (e *Election) RecordApplied(ctx context.Context, id string, term int64, detail string) {
	e.record(ctx, bson.M{"_id": id}, applied, term, detail)
	e.trim(ctx, bson.M{"kind": applied}, eventsKept)
}

// record only logs a failure: the history must not hold up a handover.
func (e *Election) record(ctx context.Context, id bson.M, kind string, term int64, detail string) {
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	event := bson.M{"kind": kind, "instanceId": e.ID, "host": e.Host, "term": term, "detail": detail}
	if _, err := e.upsertDated(ctx, "history", id, event); err != nil {
		e.Log.Debug("history not written", "kind", kind, "error", err)
	}
}

// History returns the latest events, oldest first.
func (e *Election) History(ctx context.Context, limit int) ([]Event, error) {
	if limit <= 0 {
		limit = 2 * eventsKept
	}
	return aggregate[Event](ctx, e.db.Collection("history"),
		bson.M{"$sort": bson.M{"order": -1}}, bson.M{"$limit": limit}, bson.M{"$sort": bson.M{"order": 1}})
}

// ClearHistory empties the history.
func (e *Election) ClearHistory(ctx context.Context) error {
	_, err := e.db.Collection("history").DeleteMany(ctx, bson.M{})
	return err
}

// upsertDated dates a document by the server's clock, and says whether it is new.
func (e *Election) upsertDated(ctx context.Context, name string, id, fields bson.M) (bool, error) {
	result, err := e.informal(name).UpdateOne(ctx, id, bson.M{
		"$set": fields, "$currentDate": bson.M{"at": true, "order": bson.M{"$type": "timestamp"}},
	}, options.UpdateOne().SetUpsert(true))
	return err == nil && result.UpsertedCount > 0, err
}

// keepLatest removes all but the latest of the dated documents that match among.
func (e *Election) keepLatest(ctx context.Context, name string, among bson.M, kept int64) error {
	collection := e.informal(name)
	firstExcess, err := collection.FindOne(ctx, Indexed(maps.Clone(among)), options.FindOne().SetSort(bson.M{"order": -1}).SetSkip(kept)).Raw()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return nil
	}
	if err == nil {
		among["order"] = bson.M{"$lte": firstExcess.Lookup("order")}
		_, err = collection.DeleteMany(ctx, Indexed(among))
	}
	return err
}
