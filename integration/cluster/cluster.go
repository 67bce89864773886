// Package cluster starts throwaway MongoDB deployments on loopback.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/integration/process"
	"pcsm/integration/programs"
)

// ServersCache, as CacheGB, leaves the size to the server.
const ServersCache = -1

// Options describe a deployment. The zero value is a replica set of one member.
type Options struct {
	// Name is the replica set's name, or the prefix of the shards' names. By default "rs".
	Name string
	// Version is as for programs.Mongod.
	Version string
	// Members is the size of the replica set, or of each shard.
	Members int
	// Standalone asks for one server with no replication.
	Standalone bool
	// Shards above zero asks for a sharded cluster, with Routers mongos (by default one).
	Shards, Routers int
	// OplogMB is by default 512, and CacheGB, WiredTiger's cache, 0.25.
	OplogMB int
	CacheGB float64
	// ElectionTimeout is by default the server's 10 s.
	ElectionTimeout time.Duration
	// Auth turns on access control. URI then names a root user.
	Auth bool
	// TLS makes the servers require TLS, and accept certificates from ClientCertificate.
	TLS bool
	// MongodArgs are added to the command line of every mongod.
	MongodArgs []string
}

// Cluster is a running deployment.
type Cluster struct {
	// Client is connected to URI.
	Client *mongo.Client
	// ReplicaSet is nil unless the deployment is one.
	*ReplicaSet
	// Config, Shards and Routers are the parts of a sharded cluster.
	Config  *ReplicaSet
	Shards  []*ReplicaSet
	Routers []*Server

	options   Options
	mongod    string
	dir       string
	removeDir func() error
	authority *authority
	// entries are the servers that URI names.
	entries []*Server

	mutex   sync.Mutex
	servers []*Server
}

// Start returns once the deployment takes writes.
func Start(ctx context.Context, o Options) (*Cluster, error) {
	o.Name = cmp.Or(o.Name, "rs")
	c := &Cluster{options: o}
	var err error
	if c.mongod, err = programs.Mongod(ctx, o.Version); err != nil {
		return nil, err
	}
	if c.dir, c.removeDir, err = process.TempDir("pcsm-" + o.Name + "-"); err != nil {
		return nil, err
	}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("start cluster %s: %w", o.Name, err), c.Close())
	}
	return c, nil
}

// StartPair starts a source and a target at once. Unless the options say
// otherwise they are named so, and have the versions that the environment asks for.
func StartPair(ctx context.Context, sourceOptions, targetOptions Options) (source, target *Cluster, err error) {
	sourceOptions.Name = cmp.Or(sourceOptions.Name, "source")
	sourceOptions.Version = cmp.Or(sourceOptions.Version, programs.SourceVersion())
	targetOptions.Name = cmp.Or(targetOptions.Name, "target")
	targetOptions.Version = cmp.Or(targetOptions.Version, programs.TargetVersion())
	var sourceErr, targetErr error
	var starts sync.WaitGroup
	starts.Go(func() { source, sourceErr = Start(ctx, sourceOptions) })
	starts.Go(func() { target, targetErr = Start(ctx, targetOptions) })
	starts.Wait()
	if err := cmp.Or(sourceErr, targetErr); err != nil {
		return nil, nil, errors.Join(err, source.Close(), target.Close())
	}
	return source, target, nil
}

func (c *Cluster) start(ctx context.Context) error {
	if err := c.writeSecrets(); err != nil {
		return err
	}
	if err := c.startServers(ctx); err != nil {
		return err
	}
	if c.options.Auth {
		if err := c.createRoot(ctx); err != nil {
			return err
		}
	}
	var err error
	c.Client, err = connect(c.URI())
	return err
}

func (c *Cluster) startServers(ctx context.Context) (err error) {
	switch {
	case c.options.Shards > 0:
		err = c.startSharded(ctx)
		c.entries = c.Routers
	case c.options.Standalone:
		c.entries = make([]*Server, 1)
		c.entries[0], err = c.startMongod(ctx)
	default:
		if c.ReplicaSet, err = c.startReplicaSet(ctx, c.options.Name, c.options.Members); err == nil {
			c.entries = c.Members
		}
	}
	return err
}

// URI is the deployment's connection string, with any further options, each as "name=value".
func (c *Cluster) URI(extra ...string) string {
	var user *url.Userinfo
	if c.options.Auth {
		user = url.UserPassword(rootUser, rootPassword)
	}
	return c.URIAs(user, extra...)
}

// URIAs is URI for another user, or with nil for none.
func (c *Cluster) URIAs(user *url.Userinfo, extra ...string) string {
	if c.ReplicaSet != nil {
		extra = append([]string{"replicaSet=" + c.Name}, extra...)
	}
	return c.uri(user, addresses(c.entries), extra...)
}

func (c *Cluster) uri(user *url.Userinfo, hosts string, extra ...string) string {
	query := url.Values{}
	if c.options.TLS {
		query = url.Values{"tls": {"true"}, "tlsCAFile": {c.CAFile()}}
	}
	for _, option := range extra {
		name, value, _ := strings.Cut(option, "=")
		query.Set(name, value)
	}
	return (&url.URL{Scheme: "mongodb", User: user, Host: hosts, Path: "/", RawQuery: query.Encode()}).String()
}

// Servers lists every mongod and mongos.
func (c *Cluster) Servers() []*Server {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return append([]*Server(nil), c.servers...)
}

// Close kills the servers and deletes their data. A nil or closed Cluster has nothing to close.
func (c *Cluster) Close() error {
	if c == nil {
		return nil
	}
	disconnect(c.Client)
	for _, server := range c.Servers() {
		server.close()
	}
	return c.removeDir()
}

func connect(uri string) (*mongo.Client, error) {
	return mongo.Connect(options.Client().ApplyURI(uri).SetAppName("harness"))
}

// disconnect does not wait for servers, which may be dead.
func disconnect(client *mongo.Client) {
	if client == nil {
		return
	}
	expired, cancel := context.WithTimeout(context.Background(), 0)
	defer cancel()
	_ = client.Disconnect(expired)
}
