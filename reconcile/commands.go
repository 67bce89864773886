package reconcile

import (
	"context"
	"crypto/rand"
	"fmt"

	"pcsm/replicate"
	"pcsm/replicate/clock"
)

// change runs a command that edits the desired state.
func (in *Instance) change(ctx context.Context, edit func(context.Context, *clusters, *desired, replicate.Progress) error) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		return c.amend(ctx, func(d *desired) error {
			progress, err := c.readCheckpoint(ctx, *d)
			if err != nil {
				return err
			}
			return edit(ctx, c, d, progress)
		})
	})
}

// CheckSelection refuses a Config whose namespaces are not those of the target's replication.
func (in *Instance) CheckSelection(ctx context.Context) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		d, err := c.readDesired(ctx)
		if err != nil || d.State == Idle {
			return err
		}
		return checkSelection(d, in.selection)
	})
}

// cannot is the refusal of an operation in a state that does not allow it.
func cannot(operation string, d *desired) error {
	if d.State == Failed {
		return errFailed(*d)
	}
	fix := map[State]string{Idle: "run `pcsm start` first", Paused: "run `pcsm resume` first"}[d.State]
	return refuse(fmt.Sprintf("cannot %s: the replication is %s", operation, d.State), fix)
}

// Pause asks that nothing be replicated until Resume.
func (in *Instance) Pause(ctx context.Context) error {
	return in.change(ctx, func(ctx context.Context, c *clusters, d *desired, _ replicate.Progress) error {
		switch d.State {
		case Paused:
			return errUnchanged
		case Running:
			d.enter(Paused, nil)
			return c.checkNotSwapped(ctx, *d, briefLook)
		default:
			return cannot("pause", d)
		}
	})
}

// Resume undoes Pause and, with fromFailure, leaves the failed state.
func (in *Instance) Resume(ctx context.Context, fromFailure bool) error {
	return in.change(ctx, func(ctx context.Context, c *clusters, d *desired, _ replicate.Progress) error {
		switch {
		case d.State == Running:
			return errUnchanged
		case d.State == Paused, d.State == Failed && fromFailure:
			if d.enter(Running, nil); d.Finalize != nil {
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
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		for ; ; clock.Sleep(ctx, standbyPoll) {
			d, err := c.readDesired(ctx)
			if err != nil || d.Observed == d.Revision {
				return err
			}
			if state, err := c.election.Read(ctx); err != nil || !state.Live {
				return err
			}
		}
	})
}

// Verify asks for a comparison of both sides, unless one is under way.
func (in *Instance) Verify(ctx context.Context) error {
	return in.change(ctx, func(ctx context.Context, c *clusters, d *desired, progress replicate.Progress) (err error) {
		if d.State != Running && d.State != Finalized {
			return cannot("verify", d)
		}
		if err := c.checkExisting(ctx, *d, progress); err != nil {
			return err
		}
		if !progress.Verified() {
			return errUnchanged
		}
		d.Plan.Verify = replicate.Request{ID: rand.Text()}
		d.Plan.Verify.At, err = c.targetTime(ctx)
		return err
	})
}
