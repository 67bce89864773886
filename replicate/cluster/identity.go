package cluster

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
)

// Version is a server's major, minor and patch number.
type Version [3]int

// AtLeast compares with another version.
func (v Version) AtLeast(other Version) bool { return slices.Compare(v[:], other[:]) >= 0 }

// Series drops the patch number.
func (v Version) Series() Version { return Version{v[0], v[1]} }

// SeriesName is such as "8.0".
func (v Version) SeriesName() string { return fmt.Sprintf("%d.%d", v[0], v[1]) }

func (v Version) String() string { return fmt.Sprintf("%d.%d.%d", v[0], v[1], v[2]) }

// Info says what a cluster is.
type Info struct {
	// ID is the same through every member and mongos, and survives a change of hosts.
	ID string
	// Name is the replica set's name, or a sharded cluster's id.
	Name       string
	Hosts      []string
	Version    Version
	Sharded    bool
	Standalone bool
	// Features is the feature compatibility version, or where that cannot be read, as much as the server has shown.
	Features Version
	// Primary is zero for a sharded cluster.
	Primary Primary
	// RoundTrip is the time of the quickest question.
	RoundTrip time.Duration
}

// Primary names a replica set's primary. In one history, terms only rise, and each has one process.
type Primary struct {
	Term    int64         `bson:"term"`
	Process bson.ObjectID `bson:"process"`
}

func primaryOf(hello bson.Raw) Primary {
	election, elected := hello.Lookup("electionId").ObjectIDOK()
	if !elected {
		return Primary{}
	}
	process, _ := hello.Lookup("topologyVersion", "processId").ObjectIDOK()
	return Primary{Term: int64(binary.BigEndian.Uint64(election[4:])), Process: process}
}

// SameAs tells one cluster reached twice from two that began as one disk snapshot.
func (i Info) SameAs(other Info) bool {
	sharesHost := slices.ContainsFunc(i.Hosts, func(host string) bool { return slices.Contains(other.Hosts, host) })
	return i.ID == other.ID && (i.Sharded || sharesHost)
}

// KeepsEmptyTimestamps says that the server knows bypassEmptyTsReplacement.
func (i Info) KeepsEmptyTimestamps() bool {
	return i.Version.AtLeast(Version{8}) || i.Version.Series() == Version{7} && i.Version[2] >= 13 ||
		i.Version.Series() == Version{6} && i.Version[2] >= 17
}

// IsStrict says that the server always validates buckets, and applies no diff to a document with a top-level $ name.
func (i Info) IsStrict() bool { return i.Version.AtLeast(Version{8, 1}) }

// CompressesAllBuckets says that the server compresses a time series' bucket from its first measurement on, and updates it by binary diffs.
func (i Info) CompressesAllBuckets() bool { return i.Features.AtLeast(Version{8}) }

// HasBucketCollections says that a time series is a view on a collection of buckets, as before 9.0.
func (i Info) HasBucketCollections() bool { return !i.Version.AtLeast(Version{9}) }

// Info returns what Identify last found.
func (c *Cluster) Info() Info {
	if info := c.info.Load(); info != nil {
		return *info
	}
	return Info{}
}

// Identify asks the cluster what it is.
func (c *Cluster) Identify(ctx context.Context) (Info, error) {
	var hello struct {
		Primary bool     `bson:"isWritablePrimary"`
		SetName string   `bson:"setName"`
		Hosts   []string `bson:"hosts"`
		Msg     string   `bson:"msg"`
	}
	var (
		info      Info
		uuid      string
		questions errgroup.Group
	)
	questions.Go(func() (err error) { info.Version, err = c.version(ctx); return err })
	questions.Go(func() (err error) { uuid, err = c.foundingUUID(ctx); return err })
	questions.Go(func() error { info.Features = c.readFeatures(ctx); return nil })
	asked := time.Now()
	reply, err := c.Run(ctx, "admin", Command("hello", 1))
	roundTrip, unanswered := min(time.Since(asked), c.heartbeatRoundTrip()), questions.Wait()
	if err == nil {
		err = bson.Unmarshal(reply, &hello)
	}
	if err == nil && !hello.Primary {
		err = fmt.Errorf("the %s's connection string leads to a member that is not the primary: %w", c.Side, ErrUnavailable)
	}
	if err := cmp.Or(err, unanswered); err != nil {
		return Info{}, err
	}
	info.Name, info.Hosts, info.Sharded, info.Primary = hello.SetName, hello.Hosts, hello.Msg == "isdbgrid", primaryOf(reply)
	info.Standalone, info.RoundTrip = !info.Sharded && info.Name == "", roundTrip
	info.ID = info.Name + "/" + uuid
	if info.Features == (Version{}) {
		info.Features = c.probeFeatures(ctx, info.Version)
	}
	if info.Sharded {
		info.Name = c.clusterID(ctx, uuid)
	}
	// The first question may have shared a busy machine with the opening of connections.
	if info.Distant() && info.RoundTrip < certainlyDistant {
		asked = time.Now()
		if _, err := c.Run(ctx, "admin", Command("ping", 1)); err == nil {
			info.RoundTrip = min(info.RoundTrip, time.Since(asked))
		}
	}
	c.info.Store(&info)
	c.judgeLink()
	return info, nil
}

func (c *Cluster) version(ctx context.Context) (version Version, err error) {
	var build struct {
		Version []int `bson:"versionArray"`
	}
	reply, err := c.Run(ctx, "admin", Command("buildInfo", 1))
	if err == nil {
		err = bson.Unmarshal(reply, &build)
	}
	copy(version[:], build.Version)
	return version, err
}

// foundingUUID is that of a collection which every cluster makes at birth and replicates.
// Unlike the replica set's id, reading it needs no monitoring role.
func (c *Cluster) foundingUUID(ctx context.Context) (string, error) {
	found, err := c.All(ctx, "admin", Command("listCollections", 1).With(bson.M{"filter": bson.M{"name": "system.version"}}))
	if err != nil {
		return "", err
	}
	for _, collection := range found {
		if _, uuid, ok := collection.Lookup("info", "uuid").BinaryOK(); ok {
			return hex.EncodeToString(uuid), nil
		}
	}
	return "", fmt.Errorf("the %s has no admin.system.version: %w", c.Side, ErrUnavailable)
}

func (c *Cluster) clusterID(ctx context.Context, otherwise string) string {
	version, _ := c.Client.Database("config").Collection("version").FindOne(ctx, bson.M{}).Raw() // The name is only a label.
	if id, ok := version.Lookup("clusterId").ObjectIDOK(); ok {
		return id.Hex()
	}
	return otherwise
}
