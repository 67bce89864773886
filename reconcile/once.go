package reconcile

import (
	"context"
	"errors"
	"time"

	"pcsm/lease"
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
}

func (o Options) patient() bool { return o.RunFor > 0 || o.Goal != NoGoal || o.Resident }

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
func Once(ctx context.Context, in *Instance, options Options) (Result, error) {
	run := newInvocation(ctx, in, options)
	err := run.persist(func() (done bool, err error) {
		// Check that this source and selection belong to this target. If not, refuse and write nothing.
		wanted, err := run.admit()
		if err != nil || wanted == over {
			return err == nil, err
		}

		// Acquire the lease, or stand by.
		run.join()
		held, err := run.acquire(wanted)
		if errors.Is(err, lease.ErrHeld) {
			return !run.standBy(), nil
		}
		if err != nil {
			return false, err
		}

		// Fence, load, and replicate until the deadline. Then drain and release.
		term := run.lead(held)
		done, err = term.work()
		return done || !options.patient(), term.release(err)
	})
	// To be stopped right after a passing error is no failure. To be stopped in a run of them is, or while stuck.
	if ctx.Err() != nil && errors.Is(err, errUnfinished) && passing(err) && run.failures <= 1 && (<-run.stopped).Sub(run.lastFine) < drainTime {
		in.log.Warn("stopped before it could try again", "error", err)
		err = nil
	}
	return run.finish(err)
}
