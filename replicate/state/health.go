package state

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"pcsm/replicate/pace"
)

// Health is what runs leave for the next run and for the status. No result depends on it, so it is not fenced:
// it has to be written when no commit gets through, and by a run that never had the lease.
type Health struct {
	Sizes   pace.Sizes `bson:"sizes"`
	Waiting Waiting    `bson:"waiting"`
}

// Waiting is what keeps a replication from moving. It is empty while nothing does.
type Waiting struct {
	// Generation names the replication.
	Generation string    `bson:"generation"`
	What       string    `bson:"what"`
	Failure    Failure   `bson:",inline"`
	Since      time.Time `bson:"since"`
}

// ReadHealth returns an empty one before the first is saved.
func (s Store) ReadHealth(ctx context.Context) (Health, error) {
	return s.findOne[Health](ctx, healthStore, bson.M{"_id": healthStore})
}

// SaveSizes stores them for the next run.
func (s Store) SaveSizes(ctx context.Context, sizes pace.Sizes) error {
	return s.setHealth(ctx, "sizes", bson.M{"$literal": sizes})
}

// SaveWaiting stores a wait that has lasted so long. If one of that generation is stored already, its beginning stays.
func (s Store) SaveWaiting(ctx context.Context, waiting Waiting, lasted time.Duration) error {
	goesOn := bson.M{"$eq": bson.A{"$waiting.generation", bson.M{"$literal": waiting.Generation}}}
	since := bson.M{"$cond": bson.A{goesOn, "$waiting.since", bson.M{"$subtract": bson.A{"$$NOW", lasted.Milliseconds()}}}}
	return s.setHealth(ctx, "waiting", bson.M{"$mergeObjects": bson.A{bson.M{"$literal": waiting}, bson.M{"since": since}}})
}

// ClearWaiting records that the replication has moved.
func (s Store) ClearWaiting(ctx context.Context) error {
	return s.setHealth(ctx, "waiting", bson.M{"$literal": nil})
}

func (s Store) setHealth(ctx context.Context, field string, expression bson.M) error {
	informal := s.Database().Collection(healthStore, options.Collection().SetWriteConcern(writeconcern.W1()))
	_, err := informal.UpdateByID(ctx, healthStore, bson.A{bson.M{"$set": bson.M{field: expression}}}, options.UpdateOne().SetUpsert(true))
	return err
}
