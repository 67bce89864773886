package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/rawbson"
)

// This file asks a server what it can do. Nothing here writes.

// readFeatures is zero if the user may not ask. It then does not ask again, as each refusal goes into an audit log.
func (c *Cluster) readFeatures(ctx context.Context) (features Version) {
	if c.probedFeatures.Load() != nil {
		return features
	}
	found, _ := c.All(ctx, "admin", Command("find", "system.version").With(bson.M{"filter": bson.M{"_id": "featureCompatibilityVersion"}}))
	for _, doc := range found {
		text, _ := doc.Lookup("version").StringValueOK()
		_, _ = fmt.Sscanf(text, "%d.%d", &features[0], &features[1]) // What is left zero is probed.
	}
	return features
}

// probeFeatures tries the two that pcsm itself depends on.
func (c *Cluster) probeFeatures(ctx context.Context, version Version) Version {
	const invalidOptions = 72
	features := version.Series()
	if known := c.probedFeatures.Load(); known != nil && known.of == version {
		return known.features
	}
	var err error
	switch features {
	case Version{6}:
		pinned := bson.M{"collectionUUID": bson.Binary{Subtype: bson.TypeBinaryUUID, Data: make([]byte, 16)}}
		if _, err = c.All(ctx, StateDatabase, Command("find", "probe").With(pinned)); HasCode(err, invalidOptions) {
			features = Version{5}
		}
	case Version{8}:
		// A write to no collection is refused in any case, but only after the command's own check.
		if _, err = c.Run(ctx, "admin", Command("bulkWrite", 1).With(bson.M{"ops": bson.A{}, "nsInfo": bson.A{}})); HasCode(err, commandNotSupported) {
			features = Version{7}
		}
	}
	if !Transient(err) {
		c.probedFeatures.Store(&probedFeatures{of: version, features: features})
	}
	return features
}

type probedFeatures struct{ of, features Version }

const commandNotFound, commandNotSupported, refusedByAtlas = 59, 115, 8000

// Unsupported says that a server, or the service in front of it, has no such command.
func Unsupported(err error) bool {
	return HasCode(err, commandNotFound, commandNotSupported, refusedByAtlas)
}

// LackingCommands names those that pcsm cannot do without on this side, and that the server does not have.
func (c *Cluster) LackingCommands(ctx context.Context) ([]string, error) {
	probes := map[string]Doc{StateDatabase: Command("dataSize", StateDatabase+".probe").With(bson.M{"estimate": true})}
	if c.Side == "target" {
		unused := bson.M{"id": bson.Binary{Subtype: bson.TypeBinaryUUID, Data: []byte("pcsm's own probe")}}
		probes["admin"] = Doc{{Key: "killSessions", Value: []bson.M{unused}}}
	}
	lacking := make(chan string, len(probes))
	var group errgroup.Group
	for db, probe := range probes {
		group.Go(func() error {
			_, err := c.Run(ctx, db, probe)
			if Unsupported(err) || Denied(err) && db == "admin" {
				lacking <- probe[0].Key
			} else if Transient(err) {
				return err
			}
			return nil
		})
	}
	err := group.Wait()
	close(lacking)
	var names []string
	for name := range lacking {
		names = append(names, name)
	}
	slices.Sort(names)
	return names, err
}

// AppliesDiffs proves that the internal stage by which pcsm updates documents works as it does on the versions that pcsm is tested with.
func (c *Cluster) AppliesDiffs(ctx context.Context) (bool, error) {
	const (
		pipeline = `{"pipeline": [{"$documents": [{"w": {"a": 1, "b": 1, "c": [1, 2, 3], "d": 1}}]}, {"$_internalApplyOplogUpdate": {"oplogUpdate":
			{"$v": 2, "diff": {"sw": {"d": {"d": false}, "u": {"b": 2}, "i": {"a": 3, "e.f": 4}, "sc": {"a": true, "l": 2, "u0": 5}}}}}}]}`
		expected = `{"b":2,"c":[5,2],"a":3,"e.f":4}`
	)
	var stages bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(pipeline), false, &stages); err != nil {
		return false, err
	}
	found, err := c.All(ctx, StateDatabase, Command("aggregate", 1).With(bson.M{"pipeline": stages.Lookup("pipeline"), "cursor": bson.M{}}))
	if Transient(err) || Denied(err) {
		return false, err
	}
	return len(found) == 1 && rawbson.Describe(bsoncore.Document(found[0]).Lookup("w")) == expected, nil
}

// ArbiterAdvice goes with a shard that has one.
const ArbiterAdvice = "MongoDB forbids transactions across shards there, and pcsm needs them; replace the arbiter with a member that holds data"

// Arbiters names those of a sharded cluster's members that hold no data, as far as its user may ask.
func (c *Cluster) Arbiters(ctx context.Context) (hosts []string, err error) {
	if !c.Info().Sharded {
		return nil, nil
	}
	// A shard's own connection string leaves its arbiters out, but a router watches them too, and shows them as hidden.
	shards, err := c.All(ctx, "config", Command("find", "shards"))
	stats, statsErr := c.Run(ctx, "admin", Command("connPoolStats", 1))
	for _, shard := range shards {
		address, _ := shard.Lookup("host").StringValueOK()
		set, members, _ := strings.Cut(address, "/")
		for _, member := range rawbson.Fields(stats.Lookup("replicaSets", set, "hosts").Value) {
			var state struct {
				Addr   string
				Hidden bool
			}
			if bson.Unmarshal(member.Data, &state) == nil && state.Hidden && !slices.Contains(strings.Split(members, ","), state.Addr) {
				hosts = append(hosts, state.Addr+" of "+set)
			}
		}
	}
	if err = cmp.Or(err, statsErr); Transient(err) {
		return nil, err
	}
	return hosts, nil
}

// MayZone says whether the user may change zones. A server checks that before it finds that there is no such shard.
func (c *Cluster) MayZone(ctx context.Context) (bool, error) {
	_, err := c.Run(ctx, "admin", Command("removeShardFromZone", "pcsm's own probe").With(bson.M{"zone": "probe"}))
	if Transient(err) {
		return false, err
	}
	return !Denied(err) && !Unsupported(err), nil
}
