package reconcile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"pcsm/lease"
	"pcsm/replicate/clock"
	"pcsm/replicate/state"
)

// change runs a command that edits the desired state.
func (in *Instance) change(ctx context.Context, edit func(context.Context, *clusters, *state.Replication, state.Progress) error) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		return c.amend(ctx, func(d *state.Replication) error {
			progress, err := c.store.ReadCheckpoint(ctx, d.Plan)
			if err != nil {
				return err
			}
			return edit(ctx, c, d, progress)
		})
	})
}

// amend edits the desired state without the lease, unless an earlier release has left state that cannot take the change.
// It then deposes that release's holder, and migrates.
func (c *clusters) amend(ctx context.Context, edit func(*state.Replication) error) error {
	err := c.amendAsStored(ctx, edit)
	if !errors.Is(err, state.ErrNotMigrated) {
		return err
	}
	return c.holding(ctx, c.election.Seize, func(ctx context.Context, writer *state.Writer) error {
		if _, err := writer.Fence(ctx); err != nil {
			return err
		}
		noteStep(ctx)
		return c.amendAsStored(ctx, edit)
	})
}

func (c *clusters) amendAsStored(ctx context.Context, edit func(*state.Replication) error) error {
	entered, err := c.store.Amend(ctx, edit)
	if entered != "" {
		c.election.Record(ctx, "state", 0, string(entered))
	}
	return err
}

// holding gives a command a term of its own. Its context ends with the lease.
func (c *clusters) holding(ctx context.Context, take func(context.Context) (*lease.Held, error), work func(context.Context, *state.Writer) error) error {
	taking, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	held, err := take(taking)
	if err != nil {
		return err
	}
	working, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(held.Context(), cancel)()
	go held.KeepRenewing(working)
	err = work(working, c.store.Hold(held))
	releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.cleanUpTimeout())
	defer cancel()
	return errors.Join(err, held.Release(releasing))
}

// CheckSelection refuses a Config whose namespaces are not those of the target's replication.
func (in *Instance) CheckSelection(ctx context.Context) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		d, err := c.store.Read(ctx)
		if err != nil || d.State == Idle {
			return err
		}
		return checkSelection(d, in.selection)
	})
}

// cannot is the refusal of an operation in a state that does not allow it.
func cannot(operation string, d *state.Replication) error {
	if d.State == Failed {
		return errFailed(*d)
	}
	fix := map[State]string{Idle: "run `pcsm start` first", Paused: "run `pcsm resume` first"}[d.State]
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
		case d.State == Running:
			return state.ErrUnchanged
		case d.State == Paused, d.State == Failed && fromFailure:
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

// Verify asks for a comparison of both sides, unless one is under way.
func (in *Instance) Verify(ctx context.Context) error {
	return in.change(ctx, func(ctx context.Context, c *clusters, d *state.Replication, progress state.Progress) error {
		if d.State != Running && d.State != Finalized {
			return cannot("verify", d)
		}
		if err := c.checkExisting(ctx, *d, progress); err != nil {
			return err
		}
		if err := c.checkReachedNotSwapped(ctx, *d); err != nil {
			return err
		}
		if !progress.Verified() {
			return state.ErrUnchanged
		}
		now, err := c.store.Now(ctx)
		d.AskToVerify(state.Request{ID: rand.Text(), At: now})
		return err
	})
}
