package state

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/users"
)

// ReadUsers returns the users and roles that pcsm has created on the target, or was about to.
func (s Store) ReadUsers(ctx context.Context) ([]users.Identity, error) {
	return s.findAll[users.Identity](ctx, usersStore, bson.M{})
}

// CommitUsers records a change of those.
func (w *Writer) CommitUsers(ctx context.Context, change users.Ownership) error {
	if err := w.target.Ensure(ctx, w.database(), usersStore); err != nil {
		return err
	}
	return w.CommitControl(ctx, Commit{Users: change})
}

func usersBatch(change users.Ownership) batch {
	b := batch{collection: usersStore}
	for _, id := range change.Released {
		b.writes = append(b.writes, mongo.NewDeleteOneModel().SetFilter(bson.M{"_id": id.Key}))
	}
	for _, id := range change.Claimed {
		b.writes = append(b.writes, mongo.NewReplaceOneModel().SetUpsert(true).SetFilter(bson.M{"_id": id.Key}).SetReplacement(id))
	}
	return b
}
