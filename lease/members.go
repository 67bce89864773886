package lease

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"golang.org/x/sync/errgroup"
)

const (
	// HeartbeatInterval is how often a member should call Heartbeat.
	HeartbeatInterval = 3 * time.Second
	memberLifetime    = 10 * time.Second
	hostsKept         = 16
)

// Member is a live instance.
type Member struct {
	InstanceID    string    `bson:"_id"`
	Host          string    `bson:"host"`
	Port          int       `bson:"port"`
	LastHeartbeat time.Time `bson:"lastHeartbeat"`
}

// Host is a machine on which an instance has run.
type Host struct {
	Name     string    `bson:"_id"`
	LastSeen time.Time `bson:"at"`
}

// informal is for records on which nothing is decided, so that they wait for no majority.
func (e *Election) informal(name string) *mongo.Collection {
	return e.db.Collection(name, options.Collection().SetWriteConcern(writeconcern.W1()))
}

func isAlive() bson.M {
	return bson.M{"$gt": bson.A{bson.M{"$add": bson.A{"$lastHeartbeat", memberLifetime.Milliseconds()}}, "$$NOW"}}
}

// Heartbeat says that this instance is alive, and removes old members, hosts and history.
func (e *Election) Heartbeat(ctx context.Context, role string, term int64) error {
	var group errgroup.Group
	group.Go(func() error { return e.noteMember(ctx, role, term) })
	group.Go(func() error { return e.noteHost(ctx) })
	e.trimHistory(ctx)
	return group.Wait()
}

func (e *Election) noteMember(ctx context.Context, role string, term int64) error {
	_, err := e.informal("members").BulkWrite(ctx, []mongo.WriteModel{
		mongo.NewUpdateOneModel().SetUpsert(true).SetFilter(bson.M{"_id": e.ID}).SetUpdate(bson.M{
			"$set":         bson.M{"host": e.Host, "port": e.Port, "role": role, "term": term},
			"$currentDate": bson.M{"lastHeartbeat": true},
		}),
		mongo.NewDeleteManyModel().SetFilter(Indexed(bson.M{"$expr": bson.M{"$not": isAlive()}})),
	})
	return err
}

func (e *Election) noteHost(ctx context.Context) error {
	if isNew, err := e.upsertDated(ctx, "hosts", bson.M{"_id": e.Host}, bson.M{}); !isNew {
		return err
	}
	return e.keepLatest(ctx, "hosts", bson.M{}, hostsKept)
}

// Leave removes this instance from the members.
func (e *Election) Leave(ctx context.Context) error {
	_, err := e.informal("members").DeleteOne(ctx, bson.M{"_id": e.ID})
	return err
}

// Members lists the live instances.
func (e *Election) Members(ctx context.Context) ([]Member, error) {
	return aggregate[Member](ctx, e.db.Collection("members"),
		bson.M{"$match": Indexed(bson.M{"$expr": isAlive()})}, bson.M{"$sort": bson.M{"_id": 1}})
}

// Hosts lists the most recently seen hosts.
func (e *Election) Hosts(ctx context.Context) ([]Host, error) {
	return aggregate[Host](ctx, e.db.Collection("hosts"), bson.M{"$sort": bson.M{"_id": 1}})
}

// ClearMembers forgets all members and hosts. Live ones return with their next heartbeat.
func (e *Election) ClearMembers(ctx context.Context) error {
	_, members := e.db.Collection("members").DeleteMany(ctx, bson.M{})
	_, hosts := e.db.Collection("hosts").DeleteMany(ctx, bson.M{})
	return errors.Join(members, hosts)
}
