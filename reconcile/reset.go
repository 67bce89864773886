package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/clock"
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

// Reset clears state, never user data. Only with force does it depose a live holder, or forget what it could not give back.
func (in *Instance) Reset(ctx context.Context, scope ResetScope, force bool) error {
	err := in.command(ctx, func(ctx context.Context, c *clusters) error {
		d, err := c.readDesired(ctx)
		if err != nil && !errors.Is(err, errForeignState) {
			return err
		}
		return c.checkNotSwapped(ctx, d, patientLook)
	})
	if err != nil {
		return err
	}
	// Making indexes unique again takes as long as it takes. The lease bounds the wait for a target that hangs.
	return in.longCommand(ctx, func(ctx context.Context, c *clusters) error {
		brief, cancel := context.WithTimeout(ctx, commandPatience)
		defer cancel()
		state, err := c.election.Read(brief)
		if err != nil {
			return err
		}
		busy := refuse(
			fmt.Sprintf("cannot reset: %s holds the lease", state.InstanceID),
			"stop it and wait for the lease to end, or depose it with --force",
		)
		if state.Live && !force && !c.election.Took(state) {
			return busy
		}
		if scope == ResetMembers {
			return c.election.ClearMembers(brief)
		}
		// A reset is a term of its own, so that no earlier holder can write after it.
		take := c.election.Acquire
		if force {
			take = c.election.Seize
		}
		held, err := take(brief)
		if errors.Is(err, lease.ErrHeld) {
			return busy
		} else if err != nil {
			return err
		}
		go held.KeepRenewing(ctx)
		if err = held.Fence(brief); err == nil && scope != ResetLease {
			err = in.forget(ctx, c, held, force)
		}
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), c.farewell())
		defer cancel()
		if err = errors.Join(err, held.Release(last)); err != nil || scope != ResetAll {
			return err
		}
		return errors.Join(c.election.ClearMembers(last), c.election.ClearHistory(last))
	})
}

// ResetAnyState is a full Reset for a process that is about to serve. It leaves alone a target that has never had state.
func (in *Instance) ResetAnyState(ctx context.Context) error {
	var d desired
	err := in.command(ctx, func(ctx context.Context, c *clusters) (err error) {
		if d, err = c.readDesired(ctx); err == nil {
			_, err = c.readCheckpoint(ctx, d)
		}
		return err
	})
	if d.Revision == 0 && !errors.Is(err, errForeignState) {
		return err
	}
	if err = in.Reset(ctx, ResetAll, false); errors.Is(err, ErrNotRestored) {
		in.log.Error(err.Error())
		return nil
	}
	return err
}

// forget goes idle first, so that a reset cut short leaves nothing running. The next reset or start finishes it.
func (in *Instance) forget(ctx context.Context, c *clusters, held *lease.Held, force bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(held.Context(), cancel)()
	earlier, err := c.goIdle(ctx)
	if err != nil {
		return err
	}
	defer time.AfterFunc(2*time.Second, func() { in.log.Info("making indexes unique again, which reads each of them") }).Stop()
	faults, err := replicate.GiveBack(ctx, held, c.target)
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
	return replicate.Forget(ctx, held, c.target, earlier)
}

// goIdle returns the replications that the target has had, which is all that the desired state keeps.
func (c *clusters) goIdle(ctx context.Context) (earlier []replicate.Past, err error) {
	err = c.amend(ctx, func(d *desired) error {
		progress, err := c.readCheckpoint(ctx, *d)
		if earlier = d.Plan.Earlier; err == nil {
			earlier = progress.Ended(d.SourceID)
		} else if !errors.Is(err, errForeignState) {
			return err
		}
		*d = desired{State: Idle, Plan: replicate.Plan{Earlier: earlier}}
		return nil
	})
	if !errors.Is(err, errForeignState) {
		return earlier, err
	}
	// The revision goes on rising, whatever format the old state has.
	idle := bson.A{bson.M{"$replaceWith": bson.M{
		"_id": desiredID, "format": format, "state": Idle,
		"revision": bson.M{"$add": bson.A{bson.M{"$convert": bson.M{"input": "$revision", "to": "long", "onError": 0, "onNull": 0}}, 1}},
	}}}
	if _, err := c.desires().UpdateByID(ctx, desiredID, idle); err != nil {
		return nil, fmt.Errorf("write the target's state: %w", err)
	}
	return nil, nil
}

// StepDown asks the ACTIVE instance to hand over, and returns its ID once it has. That is empty if there was none.
func (in *Instance) StepDown(ctx context.Context) (holder string, err error) {
	var asked lease.State
	err = in.command(ctx, func(ctx context.Context, c *clusters) (err error) {
		// Another attempt must not ask the successor too.
		if !asked.Live {
			if asked, err = c.election.Read(ctx); err != nil || !asked.Live {
				return err
			}
		}
		holder = asked.InstanceID
		d, err := c.readDesired(ctx)
		if err == nil {
			err = c.checkNotSwapped(ctx, d, briefLook)
		}
		if err == nil || errors.Is(err, errForeignState) {
			err = c.election.AskToStepDown(ctx, asked.Term)
		}
		if err != nil {
			return err
		}
		for ; ; clock.Sleep(ctx, standbyPoll) {
			if state, err := c.election.Read(ctx); err != nil || !state.Live || state.Term != asked.Term {
				return err
			}
		}
	})
	return holder, err
}
