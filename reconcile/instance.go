// Package reconcile makes a target follow a source, one bounded invocation at a time.
//
// [Once] is the only thing that does work. Every other operation reads the state
// in the target, or changes what is desired there for the next invocation to do.
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"pcsm/lease"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
	"pcsm/replicate/state"
)

// Config describes an Instance. Only Target is always needed.
type Config struct {
	// Source and Target are connection strings.
	Source, Target string
	// SourceOptional does without a Source that is invalid, or whose name is gone.
	SourceOptional bool
	// InstanceID is unique to the process if it is empty.
	InstanceID string
	// LeaseTTL and LeaseMargin have defaults if they are zero.
	LeaseTTL, LeaseMargin time.Duration
	// Include and Exclude are lists of namespaces, as typed.
	Include, Exclude []string
	// Renames, Where, Zones and ShardKeys are the values of the flags of those names.
	Renames, Where, Zones, ShardKeys []string
	// Name tells apart several replications into one target.
	Name string
	// Partition is I/N. With OneShare the instance works on share I alone. Otherwise only N counts, and only for a start.
	Partition string
	OneShare  bool
	// CopyUsers and ProtectTarget are stored at the start, as the namespaces are.
	CopyUsers, ProtectTarget bool
	// Delay and VerifyEvery are stored too. They are nil if they are not given, and zero for none.
	Delay, VerifyEvery *time.Duration
	// MaxRate is in documents a second. Zero is no limit.
	MaxRate int
	// Port is where this instance serves HTTP, for others to see.
	Port int
	Log  *slog.Logger
}

// Instance is one process's part in a replication. It is safe for concurrent use, with one Once at a time.
type Instance struct {
	config    Config
	selection selection.Selection
	layout    sharding.LayoutOptions
	candidate *lease.Candidate
	log       *slog.Logger
	address   state.Address
	// partition is the Config's, and share the one that this instance works on. Either is zero for none.
	partition, share Share

	clusters atomic.Pointer[clusters]
	// term is that of the lease while this instance holds it, and otherwise zero.
	term *atomic.Int64
}

// clusters is a pair of clients, which are replaced together if they stay broken.
type clusters struct {
	source, target         *cluster.Cluster
	election               *lease.Election
	store                  state.Store
	layout                 sharding.LayoutOptions
	targetFit, diffsProven atomic.Bool
	// borrowed says that the clients are another instance's to close.
	borrowed bool
}

// Open checks the configuration. It waits for no server.
func Open(config Config) (*Instance, error) {
	in := &Instance{config: config, log: config.Log, term: new(atomic.Int64)}
	if in.log == nil {
		in.log = slog.Default()
	}
	if strings.TrimSpace(config.Target) == "" {
		return nil, misuse("no target is given: use --target, --target-file or PCSM_TARGET_URI")
	}
	if config.MaxRate < 0 {
		return nil, misuse(fmt.Sprintf("the maximum rate is %d; it cannot be negative", config.MaxRate))
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("find this host's name: %w", err)
	}
	if err = in.parseConfig(); err == nil {
		id := strings.TrimSpace(config.InstanceID)
		in.candidate, err = lease.NewCandidate(id, host, config.Port, config.LeaseTTL, config.LeaseMargin, in.log)
	}
	if err == nil {
		err = in.connect()
	}
	if errors.Is(err, cluster.ErrUnavailable) {
		return nil, err
	} else if err != nil {
		return nil, misuse(err.Error())
	}
	for _, note := range in.clusters.Load().unheeded() {
		in.log.Warn(note)
	}
	return in, nil
}

func (in *Instance) parseConfig() (err error) {
	config := in.config
	failures := make([]error, 6)
	in.selection, failures[0] = selection.Parse(config.Include, config.Exclude)
	in.selection.Renames, failures[1] = selection.ParseRenames(config.Renames)
	in.selection.Where, failures[2] = selection.ParseWhere(config.Where)
	in.layout, failures[3] = sharding.ParseLayoutOptions(config.Zones, config.ShardKeys)
	in.address.Name, failures[4] = state.ParseName(config.Name)
	if in.partition, failures[5] = parsePartition(config.Partition); config.OneShare && in.partition.Count > 1 {
		in.share, in.address.Share = in.partition, in.partition.Index
	}
	return errors.Join(failures...)
}

// connect makes new clients, and closes any old ones.
func (in *Instance) connect() (err error) {
	c := &clusters{layout: in.layout}
	if c.target, err = cluster.Connect("target", in.config.Target); err != nil {
		return err
	}
	if strings.TrimSpace(in.config.Source) != "" {
		if c.source, err = cluster.Connect("source", in.config.Source); err != nil && in.config.SourceOptional {
			in.log.Warn("going on without the source", "error", err)
		} else if err != nil {
			c.close()
			return err
		}
	}
	in.use(c)
	return nil
}

func (in *Instance) use(c *clusters) {
	c.store = state.In(c.target, in.address)
	c.election = in.candidate.In(c.store.Database())
	if old := in.clusters.Swap(c); old != nil {
		old.close()
	}
}

func (c *clusters) unheeded() []string {
	if c.source == nil {
		return c.target.Unheeded
	}
	return slices.Concat(c.source.Unheeded, c.target.Unheeded)
}

func (c *clusters) close() {
	if c.borrowed {
		return
	}
	var closing sync.WaitGroup
	if c.source != nil {
		closing.Go(c.source.Close)
	}
	c.target.Close()
	closing.Wait()
}

// Close disconnects.
func (in *Instance) Close() { in.clusters.Load().close() }

// ID is the name by which other instances know this one.
func (in *Instance) ID() string { return in.candidate.ID }

// Name is that of the replication, and is empty for the one without.
func (in *Instance) Name() string { return in.address.Name }

// Share is the one that the instance works on, or zero for all.
func (in *Instance) Share() Share { return in.share }

// Role is this instance's at the moment.
func (in *Instance) Role() Role {
	if in.term.Load() != 0 {
		return Active
	}
	return Standby
}

// command runs an operation other than Once, on a target that has been identified.
func (in *Instance) command(ctx context.Context, run func(context.Context, *clusters) error) error {
	ctx, cancel := withStepTimeout(ctx)
	defer cancel()
	return in.longCommand(ctx, run)
}

// longCommand is command with no time limit. It runs the operation again after a transient error, whose write may have been made.
func (in *Instance) longCommand(ctx context.Context, run func(context.Context, *clusters) error) error {
	c := in.clusters.Load()
	return judge(retry(ctx, in.log, func() error {
		if err := c.identifyTarget(ctx); err != nil {
			return err
		}
		return run(ctx, c)
	}))
}
