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
	// Zones and ShardKeys are the values of the flags of those names.
	Zones, ShardKeys []string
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

	clusters atomic.Pointer[clusters]
	// term is that of the lease while this instance holds it, and otherwise zero.
	term atomic.Int64
}

// clusters is a pair of clients, which are replaced together if they stay broken.
type clusters struct {
	source, target         *cluster.Cluster
	election               *lease.Election
	store                  state.Store
	layout                 sharding.LayoutOptions
	targetFit, diffsProven atomic.Bool
}

// Open checks the configuration. It waits for no server.
func Open(config Config) (*Instance, error) {
	in := &Instance{config: config, log: config.Log}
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
	in.selection, err = selection.Parse(config.Include, config.Exclude)
	if err == nil {
		in.layout, err = sharding.ParseLayoutOptions(config.Zones, config.ShardKeys)
	}
	if err == nil {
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
	c.election, c.store = in.candidate.In(c.target.State()), state.In(c.target)
	if old := in.clusters.Swap(c); old != nil {
		old.close()
	}
	return nil
}

func (c *clusters) unheeded() []string {
	if c.source == nil {
		return c.target.Unheeded
	}
	return slices.Concat(c.source.Unheeded, c.target.Unheeded)
}

func (c *clusters) close() {
	c.target.Close()
	if c.source != nil {
		c.source.Close()
	}
}

// Close disconnects.
func (in *Instance) Close() { in.clusters.Load().close() }

// ID is the name by which other instances know this one.
func (in *Instance) ID() string { return in.candidate.ID }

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
