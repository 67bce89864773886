package reconcile

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/clock"
	"pcsm/replicate/state"
)

// CheckSelection refuses a Config whose stored settings are not those of the target's replication.
func (in *Instance) CheckSelection(ctx context.Context) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		d, err := c.store.Read(ctx)
		if err != nil || d.State == Idle {
			return err
		}
		return in.checkSettings(d)
	})
}

// cannot is the refusal of an operation in a state that does not allow it.
func cannot(operation string, d *state.Replication) error {
	if d.State == Failed {
		return errFailed(*d)
	}
	fix := map[State]string{Idle: "run `pcsm start` first", Paused: "run `pcsm resume` first"}[d.State]
	if d.State == Paused && d.Plan.PausedBefore {
		fix = "`pcsm finalize --without-source` promotes the target as it is, and `pcsm resume` applies what it has paused before"
	}
	return refuse(fmt.Sprintf("cannot %s: the replication is %s", operation, d.State), fix)
}

// Pause asks that nothing be replicated until Resume.
func (in *Instance) Pause(ctx context.Context) error {
	return in.change(ctx, func(ctx context.Context, c *clusters, d *state.Replication, _ state.Progress) error {
		switch d.State {
		case Paused:
			return state.ErrUnchanged
		case Running:
			d.Enter(Paused, nil)
			return c.checkNotSwapped(ctx, *d, briefLook)
		default:
			return cannot("pause", d)
		}
	})
}

// Resume undoes Pause and, with fromFailure, leaves the failed state.
func (in *Instance) Resume(ctx context.Context, fromFailure bool) error {
	return in.change(ctx, func(ctx context.Context, c *clusters, d *state.Replication, _ state.Progress) error {
		switch {
		case d.State == Running && d.Plan.Before.IsZero(), c.isHeldUp(ctx, *d):
			return state.ErrUnchanged
		case d.State == Running, d.State == Paused, d.State == Failed && fromFailure:
			// A time to pause that still lies ahead outlasts another pause, or a failure.
			if d.State == Running || d.Plan.PausedBefore {
				d.Plan.Before, d.Plan.PausedBefore = bson.Timestamp{}, false
			}
			if d.Enter(Running, nil); d.Finalize != nil {
				d.State = Finalizing
			}
			return c.checkNotSwapped(ctx, *d, briefLook)
		default:
			return cannot("resume", d)
		}
	})
}

// AwaitObserved returns when no holder is working by an earlier desired state.
func (in *Instance) AwaitObserved(ctx context.Context) error {
	return in.onShares(ctx, func(share *Instance) error { return share.awaitObserved(ctx) })
}

func (in *Instance) awaitObserved(ctx context.Context) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		for ; ; clock.Sleep(ctx, standbyPoll) {
			d, err := c.store.Read(ctx)
			if err != nil || d.Observed == d.Revision {
				return err
			}
			if holder, err := c.election.Read(ctx); err != nil || !holder.Live {
				return err
			}
		}
	})
}
