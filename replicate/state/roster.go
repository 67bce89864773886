package state

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/cluster"
)

// Address tells apart the replications into one target, and the shares of each. Each has a database of its own.
type Address struct {
	// Name is empty for the replication that has none.
	Name  string `bson:"name"`
	Share int    `bson:"share"`
}

// MostShares and validName keep a database's name within the server's limit.
const MostShares = 64

var validName = regexp.MustCompile(`^([a-z0-9][a-z0-9_-]{0,23})?$`)

// ParseName ignores letter case, as a server does in the names of databases.
func ParseName(text string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(text))
	if !validName.MatchString(name) {
		return "", fmt.Errorf("--name takes up to 24 letters, digits, - and _, beginning with a letter or a digit")
	}
	return name, nil
}

func (a Address) database() string {
	switch {
	case a.Share > 0:
		return strings.TrimSuffix(fmt.Sprintf("%s_share%d_%s", cluster.StateDatabase, a.Share, a.Name), "_")
	case a.Name != "":
		return cluster.StateDatabase + "_name_" + a.Name
	}
	return cluster.StateDatabase
}

// Title names the replication in a sentence.
func (a Address) Title() string {
	if a.Name == "" {
		return "the replication without a name"
	}
	return "the replication " + a.Name
}

func (s Store) common() Store { return In(s.target, Address{}) }

type enrolled struct {
	Address Address `bson:"_id"`
}

// Enrol makes the store known to the others. It must precede its first replication, and is never undone.
func (s Store) Enrol(ctx context.Context) error {
	if s.Address == (Address{}) {
		return nil
	}
	if _, err := s.common().collection(rosterStore).InsertOne(ctx, enrolled{s.Address}); err != nil && !mongo.IsDuplicateKeyError(err) {
		return fmt.Errorf("write the target's %s: %w", rosterStore, err)
	}
	return nil
}

// Others returns every other store that the cluster has had, in the order of their addresses.
func (s Store) Others(ctx context.Context) (others []Store, err error) {
	roster, err := s.common().findAll[enrolled](ctx, rosterStore, bson.M{})
	for _, entry := range append(roster, enrolled{}) {
		if entry.Address != s.Address {
			others = append(others, In(s.target, entry.Address))
		}
	}
	slices.SortFunc(others, func(a, b Store) int { return cmp.Or(strings.Compare(a.Name, b.Name), a.Share-b.Share) })
	return others, err
}

// Neighbours returns those of the Others that have another name.
func (s Store) Neighbours(ctx context.Context) ([]Store, error) {
	others, err := s.Others(ctx)
	return slices.DeleteFunc(others, func(other Store) bool { return other.Name == s.Name }), err
}
