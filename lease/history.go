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
	// recordTimeout leaves a distant target time to trim the history too.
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

// Record adds to the history. A failure is only logged: the history must not hold up a handover.
func (e *Election) Record(ctx context.Context, kind string, term int64, detail string) {
	e.record(ctx, bson.M{"_id": bson.NewObjectID()}, bson.M{"kind": bson.M{"$ne": applied}}, kind, term, detail)
}

const applied = "applied"

// RecordApplied adds what a holder has done to the data, once for each id. Entries of other kinds never crowd these out.
func (e *Election) RecordApplied(ctx context.Context, id string, term int64, detail string) {
	e.record(ctx, bson.M{"_id": id}, bson.M{"kind": applied}, applied, term, detail)
}

func (e *Election) record(ctx context.Context, id, among bson.M, kind string, term int64, detail string) {
	ctx, cancel := context.WithTimeout(ctx, recordTimeout)
	defer cancel()
	event := bson.M{"kind": kind, "instanceId": e.ID, "host": e.Host, "term": term, "detail": detail}
	if err := e.keepLatest(ctx, "history", id, event, among, eventsKept); err != nil {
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

// keepLatest upserts a document dated by the server's clock, and keeps only the latest of those that match among.
func (e *Election) keepLatest(ctx context.Context, name string, id, fields, among bson.M, kept int64) error {
	collection := e.informal(name)
	result, err := collection.UpdateOne(ctx, id, bson.M{
		"$set": fields, "$currentDate": bson.M{"at": true, "order": bson.M{"$type": "timestamp"}},
	}, options.UpdateOne().SetUpsert(true))
	if err != nil || result.UpsertedCount == 0 {
		return err
	}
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
