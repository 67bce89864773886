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
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"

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
	// These are for the whole target, and stand beside the state of the replication without a name.
	rosterStore = "roster"
	claimsStore = "claims"
)

var (
	// ErrForeign means that the state was written by another program.
	ErrForeign = errors.New("the target's " + cluster.StateDatabase + " database holds state that is not pcsm's")
	// ErrLaterRelease means that the state has a later format, or requires a feature that this release lacks.
	ErrLaterRelease = errors.New("the target's replication needs a later release of pcsm")
)

// Unreadable says that an error is ErrForeign or ErrLaterRelease.
func Unreadable(err error) bool { return errors.Is(err, ErrForeign) || errors.Is(err, ErrLaterRelease) }

// Store is the state of one replication, or of one of its shares, in one cluster.
type Store struct {
	target *cluster.Cluster
	Address
	durable bool
}

// In returns the store at an address of a cluster.
func In(target *cluster.Cluster, address Address) Store {
	return Store{target: target, Address: address}
}

// OfShare returns the store of another share of the same replication. The first share's is the replication's own.
func (s Store) OfShare(index int) Store {
	s.Share = index
	return s
}

// Target is the cluster that has the store.
func (s Store) Target() *cluster.Cluster { return s.target }

// Durable returns a store that reads only what no election can undo.
func (s Store) Durable() Store {
	s.durable = true
	return s
}

// Database holds the store, and its lease.
func (s Store) Database() *mongo.Database {
	if s.durable {
		return s.target.Client.Database(s.database(), options.Database().SetReadConcern(readconcern.Majority()))
	}
	return s.target.Client.Database(s.database())
}

func (s Store) collection(name string) *mongo.Collection { return s.Database().Collection(name) }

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
