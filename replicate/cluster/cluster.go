// Package cluster connects to MongoDB and speaks to it in raw commands.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
	"golang.org/x/sync/errgroup"
)

const (
	// StateDatabase is where a target holds pcsm's own state.
	StateDatabase = "percona_clustersync_mongodb"

	// With fewer connections, batches could starve the lease's renewal.
	smallestPool = 160
	// The driver would open two at a time, and each takes up to five round trips.
	openedAtOnce     = 32
	selectionTimeout = 5 * time.Second
	// heartbeatInterval is how old the members' lag may be.
	heartbeatInterval = 2 * time.Second
)

// A run begins with about this many questions at once, none of which should wait for a connection of its own.
var openedFirst = map[string]uint64{"source": 4, "target": 10}

// Cluster is the source or the target.
type Cluster struct {
	// Side is "source" or "target".
	Side   string
	Client *mongo.Client
	// Unheeded describes the parts of the connection string that have no effect.
	Unheeded []string

	// reads is the user's choice of the member that serves documents and the stream, or nil for the primary.
	reads          *readpref.ReadPref
	probedFeatures atomic.Pointer[probedFeatures]
	info           atomic.Pointer[Info]
	noNotesUntil   atomic.Pointer[time.Time]
	wire           *wire
	gauge          gauge
	counted        sync.Once
	writers        chan struct{}
	spacing        spacing
}

// Connect checks uri and returns a client that dials in the background.
// Its errors hold no part of the password.
func Connect(side, uri string) (*Cluster, error) {
	uri = strings.TrimSpace(uri)
	opts := options.Client().SetAppName("pcsm").SetServerSelectionTimeout(selectionTimeout).
		SetMaxConnecting(openedAtOnce).SetMaxPoolSize(smallestPool).
		SetHeartbeatInterval(heartbeatInterval).ApplyURI(uri)
	if opts.MaxPoolSize != nil && *opts.MaxPoolSize != 0 {
		opts.SetMaxPoolSize(max(*opts.MaxPoolSize, smallestPool))
	}
	if err := opts.Validate(); err != nil && strings.Contains(err.Error(), "lookup _") {
		// The driver resolves a mongodb+srv name as it parses, and keeps only the text of a failure.
		return nil, fmt.Errorf("the DNS lookup of the %s's SRV record failed: %w", side, ErrUnavailable)
	} else if err != nil {
		return nil, fmt.Errorf("the %s is not a valid connection string: %w", side, explainBadURI(uri))
	}
	c := &Cluster{Side: side, Unheeded: unheeded(side, uri), gauge: gauge{done: make(chan struct{})}}
	if reads := opts.ReadPreference; side == "source" && reads != nil && reads.Mode() != readpref.PrimaryMode {
		c.reads = reads
	}
	// The URI may not weaken these. A client timeout would become maxTimeMS, which aborts index builds.
	opts.SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Local()).SetWriteConcern(writeconcern.Majority())
	opts.Timeout = nil
	if opts.MinPoolSize == nil {
		opts.SetMinPoolSize(openedFirst[side])
	}
	var err error
	if c.wire, err = newWire(opts); err == nil {
		c.Client, err = mongo.Connect(opts)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to the %s: %w", side, err)
	}
	return c, nil
}

// explainBadURI parses again with a harmless password, since the driver quotes what it cannot parse.
func explainBadURI(uri string) error {
	scheme, rest, _ := strings.Cut(uri, "://")
	if scheme != "mongodb" && scheme != "mongodb+srv" {
		return errors.New("it must start with mongodb:// or mongodb+srv://")
	}
	at := strings.LastIndex(rest, "@")
	if at < 0 {
		if hosts, _, _ := strings.Cut(rest, "/"); options.Client().ApplyURI(scheme+"://"+hosts).Validate() != nil {
			return errors.New("expected [user:password@]host[:port] after the scheme")
		}
		return options.Client().ApplyURI(uri).Validate()
	}
	if err := options.Client().ApplyURI(scheme + "://user:password" + rest[at:]).Validate(); err != nil {
		return err
	}
	return errors.New("in the user name and password, write @ : / ? # % as %40 %3A %2F %3F %23 %25")
}

// Close disconnects without waiting for a server that does not answer.
func (c *Cluster) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 25*time.Millisecond)
	defer cancel()
	_ = c.Client.Disconnect(ctx) // Nothing depends on a tidy goodbye.
}

// KnowsNoMember says that the driver has dropped every member for good, as it does one that it finds running as a standalone.
func (c *Cluster) KnowsNoMember() bool { return len(c.wire.Description().Servers) == 0 }

// Command starts a command document; With adds to it.
func Command[T string | int | bson.Binary](name string, subject T) Doc {
	return Doc{{Key: name, Value: subject}}
}

// Doc is a command: a document whose first field matters.
type Doc bson.D

// With returns the command with more fields.
func (d Doc) With(fields bson.M) Doc {
	d = d[:len(d):len(d)]
	for key, value := range fields {
		d = append(d, bson.E{Key: key, Value: value})
	}
	return d
}

// Durable returns the command with majority write concern, which RunCommand does not inherit.
func (d Doc) Durable() Doc { return d.With(bson.M{"writeConcern": bson.M{"w": "majority"}}) }

// Run runs a command.
func (c *Cluster) Run(ctx context.Context, db string, command Doc) (bson.Raw, error) {
	reply, err := c.Client.Database(db).RunCommand(ctx, bson.D(command)).Raw()
	return reply, c.blame(command[0].Key, err)
}

// Ensure creates collections unless they exist, which a transaction cannot always do.
func (c *Cluster) Ensure(ctx context.Context, db string, names ...string) error {
	var creations errgroup.Group
	for _, name := range names {
		creations.Go(func() error {
			if _, err := c.Run(ctx, db, Command("create", name).Durable()); !HasCode(err, NamespaceExists) {
				return err
			}
			return nil
		})
	}
	return creations.Wait()
}

// RunRaw runs a command that is already encoded.
func (c *Cluster) RunRaw(ctx context.Context, db string, command bson.Raw) (bson.Raw, error) {
	reply, err := c.Client.Database(db).RunCommand(ctx, command).Raw()
	if err != nil {
		return nil, c.blame(command.Index(0).Key(), err)
	}
	return reply, nil
}
