package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/integration/process"
)

// ReplicaSet is a replica set, a shard or a config server.
type ReplicaSet struct {
	Name    string
	Members []*Server
}

func (c *Cluster) startReplicaSet(ctx context.Context, name string, size int, args ...string) (*ReplicaSet, error) {
	set := &ReplicaSet{Name: name, Members: make([]*Server, max(size, 1))}
	args = slices.Concat(args, []string{
		"--replSet", name, "--oplogSize", strconv.Itoa(cmp.Or(c.options.OplogMB, 512)),
		"--setParameter", "shutdownTimeoutMillisForSignaledShutdown=100",
	})
	var starts errgroup.Group
	for i := range set.Members {
		starts.Go(func() (err error) {
			set.Members[i], err = c.startMongod(ctx, args...)
			return err
		})
	}
	if err := starts.Wait(); err != nil {
		return nil, err
	}

	return set, c.initiate(ctx, set)
}

func (c *Cluster) initiate(ctx context.Context, set *ReplicaSet) error {
	members := make([]bson.M, len(set.Members))
	for i, member := range set.Members {
		members[i] = bson.M{"_id": i, "host": member.Address()}
	}
	settings := bson.M{
		"heartbeatIntervalMillis": 500,
		"electionTimeoutMillis":   cmp.Or(c.options.ElectionTimeout, 10*time.Second).Milliseconds(),
	}
	config := bson.M{"_id": set.Name, "members": members, "settings": settings}
	if _, err := set.Members[0].Admin(ctx, bson.D{{Key: "replSetInitiate", Value: config}}); err != nil {
		return err
	}
	return set.Members[0].StepUp(ctx)
}

// Reconfigure changes the members of the set's configuration.
func (r *ReplicaSet) Reconfigure(ctx context.Context, change func(members []bson.M) []bson.M) error {
	primary, err := r.Primary(ctx)
	if err != nil {
		return err
	}
	var current struct {
		Config struct {
			Version int
			Members []bson.M
			Rest    bson.M `bson:",inline"`
		}
	}
	if err := primary.Client.Database("admin").RunCommand(ctx, bson.M{"replSetGetConfig": 1}).Decode(&current); err != nil {
		return err
	}
	current.Config.Version++
	current.Config.Members = change(current.Config.Members)
	_, err = primary.Admin(ctx, bson.D{{Key: "replSetReconfig", Value: current.Config}})
	return err
}

// AddArbiter starts one for a shard. It is not among the shard's Members.
func (c *Cluster) AddArbiter(ctx context.Context, shard *ReplicaSet) (*Server, error) {
	arbiter, err := c.startMongod(ctx, "--shardsvr", "--replSet", shard.Name)
	if err != nil {
		return nil, err
	}
	return arbiter, shard.Reconfigure(ctx, func(members []bson.M) []bson.M {
		return append(members, bson.M{"_id": len(members), "host": arbiter.Address(), "arbiterOnly": true})
	})
}

// Primary waits until a member takes writes, and returns it.
func (r *ReplicaSet) Primary(ctx context.Context) (primary *Server, err error) {
	err = process.Poll(ctx, func() error {
		for _, member := range r.Members {
			if member.Running() && member.writable(ctx) {
				primary = member
				return nil
			}
		}
		return fmt.Errorf("%s has no primary", r.Name)
	})
	return primary, err
}

// StepUp makes the member primary, without waiting for an election timeout.
func (s *Server) StepUp(ctx context.Context) error {
	return process.Poll(ctx, func() error {
		if s.writable(ctx) {
			return nil
		}
		_, err := s.Admin(ctx, bson.D{{Key: "replSetStepUp", Value: 1}})
		return errors.Join(fmt.Errorf("%s is not primary", s.Address()), err)
	})
}

// StepDown makes the primary a secondary that stands in no election for a period of whole seconds.
// A set of one member has no primary meanwhile.
func (r *ReplicaSet) StepDown(ctx context.Context, period time.Duration) error {
	primary, err := r.Primary(ctx)
	if err != nil {
		return err
	}
	seconds := int(period.Seconds())
	_, err = primary.Admin(ctx, bson.D{
		{Key: "replSetStepDown", Value: seconds},
		{Key: "secondaryCatchUpPeriodSecs", Value: min(seconds, len(r.Members)-1)},
		{Key: "force", Value: true},
	})
	return err
}

func (s *Server) writable(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second) // The member may be frozen.
	defer cancel()
	hello, err := s.Admin(ctx, bson.D{{Key: "hello", Value: 1}})
	return err == nil && hello.Lookup("isWritablePrimary").Boolean()
}
