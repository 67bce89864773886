// Package state owns all that pcsm stores in a target, except the lease's own records.
//
// Anyone reads through a [Store], and commands change the [Replication] through it. Everything else is written
// by the lease's holder, as a [Commit] through a [Writer]. No other package names a stored field.
//
// A later release may add fields. This one keeps those of the Replication and its Plan when it rewrites them. Where ignoring an addition
// would do harm, as with a cutover that is under way, that release also lists a feature in the Replication,
// and this one then refuses. Only a change to the meaning of existing fields takes a new format and a migration.
package state

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/cluster"
)

// Format is the version of what this release stores.
const Format = 2

// The collections, beside the lease's.
const (
	replicationStore = "replication"
	catalogStore     = "catalog"
	taskStore        = "ranges"
	savingStore      = "saving"
	consentStore     = "consent"
	copiesStore      = "copies"
	healthStore      = "health"
	usersStore       = "users"
)

var (
	// ErrForeign means that the state was written by another program.
	ErrForeign = errors.New("the target's " + cluster.StateDatabase + " database holds state that is not pcsm's")
	// ErrLaterRelease means that the state has a later format, or requires a feature that this release lacks.
	ErrLaterRelease = errors.New("the target's replication needs a later release of pcsm")
)

// Unreadable says that an error is ErrForeign or ErrLaterRelease.
func Unreadable(err error) bool { return errors.Is(err, ErrForeign) || errors.Is(err, ErrLaterRelease) }

// Store is the state in one cluster.
type Store struct{ target *cluster.Cluster }

// In returns a cluster's store.
func In(target *cluster.Cluster) Store { return Store{target} }

func (s Store) collection(name string) *mongo.Collection { return s.target.State().Collection(name) }

func (s Store) findAll[T any](ctx context.Context, name string, filter bson.M) ([]T, error) {
	var all []T
	cursor, err := s.collection(name).Find(ctx, filter)
	if err == nil {
		err = cursor.All(ctx, &all)
	}
	if err != nil {
		return nil, fmt.Errorf("read the target's %s: %w", name, err)
	}
	return all, nil
}

// findOne returns the zero value if nothing matches.
func (s Store) findOne[T any](ctx context.Context, name string, filter bson.M) (found T, err error) {
	all, err := s.findAll[T](ctx, name, filter)
	if len(all) > 0 {
		found = all[0]
	}
	return found, err
}

// Now is the target's clock, by which the state is dated.
func (s Store) Now(ctx context.Context) (time.Time, error) {
	reply, err := s.target.Run(ctx, "admin", cluster.Command("hello", 1))
	now, _ := reply.Lookup("localTime").TimeOK()
	return now.UTC(), err
}
