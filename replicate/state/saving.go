package state

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/change"
)

// Saving says how far a collection's documents have been saved before its drop.
type Saving struct {
	Collection bson.Binary `bson:"_id"`
	// Request is what it is saved for. Another starts over, as the documents may have changed since.
	Request string `bson:"request"`
	// Next is the bound at which to go on. To commit nil ends the record.
	Next []byte `bson:"next"`
}

// BeginSaving returns the record to go on from.
func (w *Writer) BeginSaving(ctx context.Context, uuid change.UUID, request string) (Saving, error) {
	if err := w.target.Ensure(ctx, w.database(), savingStore); err != nil {
		return Saving{}, err
	}
	stored, err := w.findOne[Saving](ctx, savingStore, bson.M{"_id": uuid.Binary(), "request": request})
	return Saving{Collection: uuid.Binary(), Request: request, Next: stored.Next}, err
}

func (s *Saving) batch() batch {
	if s == nil {
		return batch{}
	}
	id := bson.M{"_id": s.Collection}
	if s.Next == nil {
		return batch{savingStore, []mongo.WriteModel{mongo.NewDeleteOneModel().SetFilter(id)}}
	}
	return batch{savingStore, []mongo.WriteModel{mongo.NewReplaceOneModel().SetUpsert(true).SetFilter(id).SetReplacement(s)}}
}
