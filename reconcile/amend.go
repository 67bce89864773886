package reconcile

import (
	"context"
	"errors"

	"pcsm/lease"
	"pcsm/replicate/state"
)

// stateEdit is what a command does to the desired state.
type stateEdit func(context.Context, *clusters, *state.Replication, state.Progress) error

// change runs such a command on every share. If one of them refuses it, none is changed.
func (in *Instance) change(ctx context.Context, edit stateEdit) error {
	shares, err := in.shares(ctx, true)
	if err != nil {
		return err
	}
	var agreement ballot
	votes := map[*Instance]func(bool) bool{}
	for _, share := range shares {
		votes[share] = agreement.voter()
	}
	_, err = fromEach(shares, func(share *Instance) (struct{}, error) {
		vote := votes[share]
		defer vote(false)
		return struct{}{}, share.changeOwn(ctx, func(ctx context.Context, c *clusters, d *state.Replication, progress state.Progress) error {
			err := edit(ctx, c, d, progress)
			if err != nil && !errors.Is(err, state.ErrUnchanged) {
				return c.explainIdle(ctx, *d, err)
			}
			defer suspendTimeout(ctx)() // A slower share has a timeout of its own.
			if vote(true) {
				return err
			}
			return state.ErrUnchanged
		})
	})
	return err
}

func (in *Instance) changeOwn(ctx context.Context, edit stateEdit) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		return c.amend(ctx, func(d *state.Replication) error {
			progress, err := c.store.ReadCheckpoint(ctx, d.Plan)
			if err != nil {
				return err
			}
			if err := edit(ctx, c, d, progress); err != nil {
				return err
			}
			return c.passBlock(ctx, *d)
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
		restartTimeout(ctx)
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
	defer c.election.AwaitNotes(releasing)
	return errors.Join(err, held.Release(releasing))
}
