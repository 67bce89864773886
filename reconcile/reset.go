package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/state"
)

// ResetScope is which of pcsm's own state to clear.
type ResetScope string

const (
	// ResetAll is all the others, and the history.
	ResetAll ResetScope = "all"
	// ResetLease frees the lease.
	ResetLease ResetScope = "lease"
	// ResetMembers forgets the members.
	ResetMembers ResetScope = "members"
	// ResetRecovery forgets the replication and its checkpoint, and leaves the state idle.
	ResetRecovery ResetScope = "recovery"
)

// ErrNotRestored is a reset that has ended the replication, but could not give back all that was suspended.
var ErrNotRestored = errors.New("the replication is reset, but the target refused some of what was suspended")

// Reset clears state, never user data. Only with force does it depose a live holder,
// forget what it could not give back, or forget the replication of a later release.
func (in *Instance) Reset(ctx context.Context, scope ResetScope, force bool) error {
	// The roster also has the shares that a reset which was cut short has left.
	shares := []*Instance{in.first()}
	err := in.command(ctx, func(ctx context.Context, c *clusters) error {
		others, err := c.store.OfShare(0).Others(ctx)
		others = slices.DeleteFunc(others, func(other state.Store) bool { return other.Name != in.address.Name })
		shares = shares[:1]
		for _, other := range others {
			shares = append(shares, in.forShare(Share{Index: other.Share, Count: len(others) + 1}))
		}
		return err
	})
	for _, share := range shares {
		if err == nil {
			err = share.checkReset(ctx, force)
		}
	}
	if err != nil {
		return err
	}
	// The first share goes first, or another would begin again from its plan.
	var unrestored error
	for _, share := range shares {
		if err := share.reset(ctx, scope, force); errors.Is(err, ErrNotRestored) {
			unrestored = errors.Join(unrestored, err)
		} else if err != nil {
			return err
		}
	}
	return unrestored
}

func errBusy(holder lease.State) error {
	return refuse(fmt.Sprintf("cannot reset: %s holds the lease", holder.InstanceID), "stop it and wait for the lease to end, or depose it with --force")
}

func (in *Instance) checkReset(ctx context.Context, force bool) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		d, err := c.store.Read(ctx)
		if err != nil && !errors.Is(err, state.ErrForeign) && (!force || !state.Unreadable(err)) {
			return err
		}
		if err := c.checkNotSwapped(ctx, d, longLook); err != nil {
			return err
		}
		if holder, err := c.election.Read(ctx); err != nil {
			return err
		} else if holder.Live && !force && !c.election.Took(holder) {
			return errBusy(holder)
		}
		return c.passBlock(ctx, d)
	})
}

func (in *Instance) reset(ctx context.Context, scope ResetScope, force bool) error {
	// Making indexes unique again takes as long as it takes. The lease bounds the wait for a target that hangs.
	return in.longCommand(ctx, func(ctx context.Context, c *clusters) error {
		brief, cancel := context.WithTimeout(ctx, commandTimeout)
		defer cancel()
		holder, err := c.election.Read(brief)
		if err != nil {
			return err
		}
		if holder.Live && !force && !c.election.Took(holder) {
			return errBusy(holder)
		}
		if scope == ResetMembers {
			return c.election.ClearMembers(brief)
		}
		// A reset is a term of its own, so that no earlier holder can write after it.
		take := c.election.Acquire
		if force {
			take = c.election.Seize
		}
		err = c.holding(ctx, take, func(ctx context.Context, writer *state.Writer) error {
			fencing, cancel := context.WithTimeout(ctx, commandTimeout)
			defer cancel()
			if _, err := writer.Fence(fencing); err != nil && !state.Unreadable(err) {
				return err
			}
			if scope == ResetLease {
				return nil
			}
			return in.forget(ctx, c, writer, force)
		})
		if errors.Is(err, lease.ErrHeld) {
			return errBusy(holder)
		} else if err != nil || scope != ResetAll {
			return err
		}
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.cleanUpTimeout())
		defer cancel()
		return errors.Join(c.election.ClearMembers(last), c.election.ClearHistory(last))
	})
}

// ResetAnyState is a full Reset for a process that is about to serve. It leaves alone a target that has never had state.
func (in *Instance) ResetAnyState(ctx context.Context) error {
	hasState := false
	err := in.command(ctx, func(ctx context.Context, c *clusters) error {
		d, err := c.store.Read(ctx)
		if err == nil {
			_, err = c.store.ReadCheckpoint(ctx, d.Plan)
		}
		hasState = d.Revision > 0 || errors.Is(err, state.ErrForeign)
		return err
	})
	if !hasState {
		return err
	}
	if err = in.Reset(ctx, ResetAll, false); errors.Is(err, ErrNotRestored) {
		in.log.Error(err.Error())
		return nil
	}
	return err
}

// forget goes idle first, so that a reset cut short leaves nothing running. The next reset or start finishes it.
func (in *Instance) forget(ctx context.Context, c *clusters, writer *state.Writer, force bool) error {
	earlier, err := in.goIdle(ctx, c, force)
	if state.Unreadable(err) {
		// What another program or a later release has suspended is not known. Its state goes first, so that no later reset misreads it.
		if err := writer.Forget(ctx, nil); err != nil {
			return err
		}
		return c.store.Overwrite(ctx)
	} else if err != nil {
		return err
	}
	defer time.AfterFunc(2*time.Second, func() { in.log.Info("making indexes unique again, which reads each of them") }).Stop()
	faults, err := replicate.GiveBack(ctx, writer, c.target, in.log)
	if err != nil {
		return fmt.Errorf("give back unique and TTL behaviour: %w", err)
	}
	if len(faults) > 0 && !force {
		return fmt.Errorf("%w: %s; %w", ErrNotRestored, some(faults),
			refuse("remove the cause and run `pcsm reset` again, or with --force to leave them as they are", ""))
	}
	for _, fault := range faults {
		in.log.Warn("not restored", "fault", fault)
	}
	return writer.Forget(ctx, earlier)
}

// goIdle returns the replications that the target has had, which with any write blocks is all that the desired state keeps.
func (in *Instance) goIdle(ctx context.Context, c *clusters, force bool) (earlier []state.Past, err error) {
	err = c.amendAsStored(ctx, func(d *state.Replication) error {
		left, err := in.releaseBlocks(ctx, c, *d, force)
		if err != nil {
			return err
		}
		progress, err := c.store.ReadCheckpoint(ctx, d.Plan)
		if earlier = d.Plan.Earlier; err == nil {
			earlier = progress.Ended(d.SourceID)
		} else if !state.Unreadable(err) {
			return err
		}
		*d = state.Replication{State: Idle, Plan: state.Plan{Earlier: earlier}, SourceBlock: left.SourceBlock, TargetBlock: left.TargetBlock}
		return nil
	})
	return earlier, err
}
