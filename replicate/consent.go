package replicate

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// consentStore is the state collection whose one document says what the latest start may drop without saving it.
const consentStore = "consent"

// Consent is a person's agreement to the loss of a target's collection, as it was shown to them.
type Consent struct {
	UUID      change.UUID `bson:"uuid"`
	Documents int64       `bson:"documents"`
}

type storedConsent struct {
	Generation  string    `bson:"generation"`
	Collections []Consent `bson:"collections"`
}

// SaveConsent must precede the start of that generation.
func SaveConsent(ctx context.Context, target *cluster.Cluster, generation string, collections []Consent) error {
	_, err := target.State().Collection(consentStore).ReplaceOne(ctx,
		bson.M{"_id": consentStore}, storedConsent{generation, collections}, options.Replace().SetUpsert(true))
	if err != nil {
		return fmt.Errorf("write the target's state: %w", err)
	}
	return nil
}

// consents is the stored consent of one generation, which is read when it is first needed.
type consents struct {
	target     *cluster.Cluster
	generation string

	mutex     sync.Mutex
	documents map[change.UUID]int64
}

// cover says that the loss of a collection has been agreed to, and that it has not grown since.
func (c *consents) cover(ctx context.Context, listed catalog.Listed) (bool, error) {
	if err := c.load(ctx); err != nil {
		return false, err
	}
	agreed, found := c.documents[listed.UUID]
	if !found {
		return false, nil
	}
	now, err := listed.Documents(ctx, c.target)
	return now <= agreed, err
}

func (c *consents) load(ctx context.Context) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.documents != nil {
		return nil
	}
	var stored storedConsent
	err := c.target.State().Collection(consentStore).FindOne(ctx, bson.M{"_id": consentStore, "generation": c.generation}).Decode(&stored)
	if err != nil && !errors.Is(err, mongo.ErrNoDocuments) {
		return fmt.Errorf("read the target's state: %w", err)
	}
	c.documents = make(map[change.UUID]int64, len(stored.Collections))
	for _, consent := range stored.Collections {
		c.documents[consent.UUID] = consent.Documents
	}
	return nil
}
