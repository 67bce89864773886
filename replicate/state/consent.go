package state

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/replicate/change"
)

// Consent is a person's agreement to the loss of some of the target's collections, as they were at a time.
type Consent struct {
	Generation  string        `bson:"generation"`
	Collections []change.UUID `bson:"uuids"`
	// At is the target's cluster time before they were listed.
	At bson.Timestamp `bson:"at"`
}

// SaveConsent must precede the start of its generation. It replaces any other.
func (s Store) SaveConsent(ctx context.Context, consent Consent) error {
	if _, err := s.collection(consentStore).ReplaceOne(ctx, bson.M{"_id": consentStore}, consent, options.Replace().SetUpsert(true)); err != nil {
		return fmt.Errorf("write the target's state: %w", err)
	}
	return nil
}

// ReadConsent returns an empty one if that generation has none.
func (s Store) ReadConsent(ctx context.Context, generation string) (Consent, error) {
	return s.OfShare(0).findOne[Consent](ctx, consentStore, bson.M{"_id": consentStore, "generation": generation})
}
