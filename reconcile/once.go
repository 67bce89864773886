package reconcile

import (
	"context"
	"errors"
	"time"
)

// Goal is what an invocation keeps going for.
type Goal int

const (
	// NoGoal ends with the invocation's time.
	NoGoal Goal = iota
	// CaughtUp is a finished clone, with its indexes, and all that the source had at the start.
	CaughtUp
	// FinalizeDone, VerifyDone and RepairDone are the ends of what the operations of those names asked for.
	FinalizeDone
	VerifyDone
	RepairDone
	// PauseDone is the pause before a time.
	PauseDone
)

// Options say how long an invocation runs. With none, it holds one lease to
// its deadline, and leaves at once if another instance has it.
type Options struct {
	// RunFor renews the lease, or waits for it, until this long after the start.
	RunFor time.Duration
	// Goal renews the lease, or waits for it, until the goal is reached by anyone.
	Goal Goal
	// Resident keeps the lease even with nothing to do, and never begins a replication by itself.
	Resident bool
	// Cutover, with the goal FinalizeDone, takes the lease over and asks for a cutover that only this invocation may carry out.
	Cutover *CutoverOptions
}

// waits says that the run renews its lease, or waits for one.
func (o Options) waits() bool { return o.RunFor > 0 || o.Goal != NoGoal || o.Resident }

// Result says what an invocation did.
type Result struct {
	// Role is ACTIVE if it held the lease at some time.
	Role    Role
	Deposed bool
	// Term is the last that it held.
	Term                           int64
	Duration                       time.Duration
	EventsApplied, DocumentsCopied int64
	// Status was read after the release. It is nil if the target could not be read.
	Status *Status
}

// Once is one invocation. When ctx ends, it drains and releases. The Result is meaningful with an error too.
//
// It checks that the source belongs to the target, acquires the lease or stands by, works until its deadline, and releases.
// What follows each of those steps, and each error, is in [decide].
// An instance that was given no share of a partitioned replication does that for each.
func Once(ctx context.Context, in *Instance, options Options) (Result, error) {
	// Most runs are of whole replications, and should not spend a round trip on the question.
	if in.share.Count > 0 || options.Goal == NoGoal || options.Goal == CaughtUp {
		if result, err := in.run(ctx, options); !errors.Is(err, errPartitioned) {
			return result, err
		}
	}
	return in.runShares(ctx, options)
}

func (in *Instance) run(ctx context.Context, options Options) (Result, error) {
	r := newRun(ctx, in, options)
	next := action{step: check}
	for next.step != exit {
		next = decide(r.do(next))
	}
	return r.finish(next.err)
}
