package reconcile

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/lease"
	"pcsm/replicate"
	"pcsm/replicate/cluster"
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

// Reset clears state, never user data. Only with force does it depose a live holder.
func (in *Instance) Reset(ctx context.Context, scope ResetScope, force bool) error {
	return in.command(ctx, func(ctx context.Context, c *clusters) error {
		// Where the source is given too, it shows whether the two have been swapped.
		if c.source != nil {
			err := c.checkPair(ctx)
			if err == nil {
				err = c.checkDirection(ctx)
			}
			if errors.Is(err, ErrNeedsPerson) {
				return err
			}
		}
		state, err := c.election.Read(ctx)
		if err != nil {
			return err
		}
		busy := refusal{
			fmt.Sprintf("cannot reset: %s holds the lease", state.InstanceID),
			"stop it and wait for the lease to end, or use --force",
		}
		if state.Live && !force {
			return busy
		}
		if scope == ResetMembers {
			return c.election.ClearMembers(ctx)
		}
		// A reset is a term of its own, so that no earlier holder can write after it.
		take := c.election.Acquire
		if force {
			take = c.election.Seize
		}
		held, err := take(ctx)
		if errors.Is(err, lease.ErrHeld) {
			return busy
		} else if err != nil {
			return err
		}
		go held.KeepRenewing(ctx)
		if err = held.Fence(ctx); err == nil && scope != ResetLease {
			err = c.forget(ctx, held)
		}
		if err = errors.Join(err, held.Release(ctx)); err != nil || scope != ResetAll {
			return err
		}
		return errors.Join(c.election.ClearMembers(ctx), c.election.ClearHistory(ctx))
	})
}

// forget goes idle first, so that a reset cut short leaves nothing running.
func (c *clusters) forget(ctx context.Context, held *lease.Held) error {
	// The revision goes on rising, whatever format the old state has.
	idle := bson.A{bson.M{"$replaceWith": bson.M{
		"_id": desiredID, "format": format, "state": Idle,
		"revision": bson.M{"$add": bson.A{bson.M{"$convert": bson.M{"input": "$revision", "to": "long", "onError": 0, "onNull": 0}}, 1}},
	}}}
	if _, err := c.desires().UpdateByID(ctx, desiredID, idle, options.UpdateOne().SetUpsert(true)); err != nil {
		return fmt.Errorf("write the target's state: %w", err)
	}
	return replicate.Forget(ctx, held, c.target.State())
}

// StepDown asks the ACTIVE instance to hand over, and returns its ID once it has. That is empty if there was none.
func (in *Instance) StepDown(ctx context.Context) (holder string, err error) {
	err = in.command(ctx, func(ctx context.Context, c *clusters) error {
		asked, err := c.election.Read(ctx)
		if err != nil || !asked.Live {
			return err
		}
		holder = asked.InstanceID
		if err := c.election.AskToStepDown(ctx, asked.Term); err != nil {
			return err
		}
		for ; ; cluster.Sleep(ctx, standbyPoll) {
			if state, err := c.election.Read(ctx); err != nil || !state.Live || state.Term != asked.Term {
				return err
			}
		}
	})
	return holder, err
}
