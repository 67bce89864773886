package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/integration/cluster"
	"pcsm/integration/proxy"
)

// site is a cluster, and the tools' way to it. The benchmark's own Client is never delayed.
type site struct {
	*cluster.Cluster
	toolURI string
	network *proxy.Link
	// renamed says that it is a target with another name for the benchmark's database.
	renamed bool
}

func startSite(ctx context.Context, name string, b benchmark, link proxy.Shape) (*site, error) {
	// The oplog's size is a limit, not an allocation. No backlog may fall off it.
	c, err := cluster.Start(ctx, cluster.Options{
		Name: name, Version: "8.0", Members: b.members, Shards: b.data.shards, CacheGB: cmp.Or(b.cacheGB, cluster.ServersCache), OplogMB: 50_000,
	})
	if err != nil {
		return nil, err
	}
	s := &site{Cluster: c, toolURI: c.URI()}
	if link != (proxy.Shape{}) {
		if err := s.moveAway(ctx, link); err != nil {
			return nil, errors.Join(fmt.Errorf("delay the %s: %w", name, err), s.close())
		}
	}
	return s, nil
}

// moveAway puts a link before the one member, and has the replica set name it so.
// A direct connection would not do: the peer ignores that option, and would go around the link.
func (s *site) moveAway(ctx context.Context, link proxy.Shape) (err error) {
	member := s.Members[0]
	if s.network, err = proxy.StartLink(member.Address(), link); err != nil {
		return err
	}
	config := bson.M{"_id": s.Name, "version": 1, "members": []bson.M{{"_id": 0, "host": s.network.Address()}}}
	if _, err := member.Admin(ctx, bson.D{{Key: "replSetReconfig", Value: config}, {Key: "force", Value: true}}); err != nil {
		return err
	}
	if err := errors.Join(s.Client.Disconnect(ctx), member.StepUp(ctx)); err != nil {
		return err
	}
	// The change has closed the connections of the member's own client.
	s.toolURI = "mongodb://" + s.network.Address() + "/?replicaSet=" + s.Name
	s.Client, err = mongo.Connect(options.Client().SetHosts([]string{member.Address()}).SetDirect(true))
	return err
}

// takeCarried returns the bytes in the link's busier direction since the last call.
func (s *site) takeCarried() int64 {
	if s.network == nil {
		return 0
	}
	return max(s.network.Sent.Swap(0), s.network.Received.Swap(0))
}

func (s *site) close() error {
	if s.network != nil {
		s.network.Close()
		s.network = nil
	}
	return s.Close()
}

// settle flushes the cluster now, or it would do so during someone's timed run.
func (s *site) settle(ctx context.Context) error {
	return s.Client.Database("admin").RunCommand(ctx, bson.M{"fsync": 1}).Err()
}

func (s *site) marks() *mongo.Collection {
	return s.Client.Database(markDatabase).Collection(markDatabase)
}

// lastWrite is when a document or index of the benchmark's database was last committed, by the oplog.
func (s *site) lastWrite(ctx context.Context) (last time.Time, err error) {
	sets := s.Shards
	if s.ReplicaSet != nil {
		sets = []*cluster.ReplicaSet{s.ReplicaSet}
	}
	ours := bson.Regex{Pattern: `^` + regexp.QuoteMeta(s.nameOf(database+"."))}
	filter := bson.M{"$or": bson.A{bson.M{"ns": ours}, bson.M{"o.applyOps.ns": ours}}}
	newest := options.FindOne().SetSort(bson.M{"$natural": -1}).SetProjection(bson.M{"wall": 1})
	for _, set := range sets {
		var entry struct{ Wall time.Time }
		err := set.Members[0].Client.Database("local").Collection("oplog.rs").FindOne(ctx, filter, newest).Decode(&entry)
		if err != nil {
			return last, fmt.Errorf("find the last write on %s: %w", set.Name, err)
		}
		if entry.Wall.After(last) {
			last = entry.Wall
		}
	}
	return last, nil
}
