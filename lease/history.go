package lease

import (
	"context"
	"errors"
	"maps"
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

// Note adds to the history in order, but beside the work, which should not wait for it.
func (e *Election) Note(kind string, term int64, detail string) {
	done := make(chan struct{})
	earlier := e.noted.Swap(&done)
	go func() {
		defer close(done)
		if earlier != nil {
			<-*earlier
		}
		e.record(context.Background(), bson.M{"_id": bson.NewObjectID()}, kind, term, detail)
		e.trimmed.Store(false)
	}()
}

// AwaitNotes returns when the history has all so far, or when ctx ends.
func (e *Election) AwaitNotes(ctx context.Context) {
	if latest := e.noted.Load(); latest != nil {
		select {
		case <-*latest:
		case <-ctx.Done():
		}
	}
}

// Record is Note for a caller that waits, and leaves the history trimmed.
func (e *Election) Record(ctx context.Context, kind string, term int64, detail string) {
	e.Note(kind, term, detail)
	e.AwaitNotes(ctx)
	e.trimHistory(ctx)
}

// trimHistory removes the oldest notes. Heartbeat does that too.
func (e *Election) trimHistory(ctx context.Context) {
	if !e.trimmed.Swap(true) && !e.trim(ctx, bson.M{"$ne": applied}) {
		e.trimmed.Store(false)
	}
}

func (e *Election) trim(ctx context.Context, kinds bson.M) (done bool) {
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	err := e.keepLatest(ctx, "history", bson.M{"kind": kinds}, eventsKept)
	if err != nil {
		e.Log.Debug("history not trimmed", "error", err)
	}
	return err == nil
}

const applied = "applied"

// RecordApplied adds what a holder has done to the data, once for each id. Entries of other kinds never crowd these out.
func (e *Election) RecordApplied(ctx context.Context, id string, term int64, detail string) {
	e.record(ctx, bson.M{"_id": id}, applied, term, detail)
	e.trim(ctx, bson.M{"$eq": applied})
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
