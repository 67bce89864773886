package reconcile

import (
	"context"
	"slices"
	"strings"

	"pcsm/lease"
	"pcsm/replicate/clock"
	"pcsm/replicate/state"
)

// StepDown asks the ACTIVE instance to hand over, and returns its ID once it has. That is empty if there was none.
func (in *Instance) StepDown(ctx context.Context) (string, error) {
	holders, err := fromShares(ctx, in, func(share *Instance) (string, error) { return share.stepDown(ctx) })
	return strings.Join(slices.Compact(slices.DeleteFunc(holders, func(id string) bool { return id == "" })), ", "), err
}

func (in *Instance) stepDown(ctx context.Context) (holder string, err error) {
	var asked lease.State
	err = in.command(ctx, func(ctx context.Context, c *clusters) (err error) {
		// Another attempt must not ask the successor too.
		if !asked.Live {
			if asked, err = c.election.Read(ctx); err != nil || !asked.Live {
				return err
			}
		}
		holder = asked.InstanceID
		d, err := c.store.Read(ctx)
		if err == nil {
			err = c.checkNotSwapped(ctx, d, briefLook)
		}
		if err == nil || state.Unreadable(err) {
			err = c.election.AskToStepDown(ctx, asked.Term)
		}
		if err != nil {
			return err
		}
		for ; ; clock.Sleep(ctx, standbyPoll) {
			if now, err := c.election.Read(ctx); err != nil || !now.Live || now.Term != asked.Term {
				return err
			}
		}
	})
	return holder, err
}
