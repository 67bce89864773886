package replicate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"pcsm/replicate/state"
	"pcsm/replicate/users"
)

// usersComparedEvery stands for the change stream that admin does not have.
const usersComparedEvery = 5 * time.Second

// FollowUsers is CopyUsers, unless this Engine has just done that.
func (e *Engine) FollowUsers(ctx context.Context) error {
	if time.Since(e.usersCompared) < usersComparedEvery {
		return nil
	}
	return e.CopyUsers(ctx)
}

// CopyUsers makes the target's users and roles the source's, if the plan says so.
func (e *Engine) CopyUsers(ctx context.Context) error {
	checkpoint := e.State.Checkpoint
	if !e.plan.CopyUsers || e.plan.Selection.Share.Index > 0 || checkpoint.Milestones.Sealed {
		return nil
	}
	owned, err := e.State.ReadUsers(ctx)
	if err != nil {
		return err
	}
	check := func(ctx context.Context) error {
		e.Activity.Alive()
		return e.State.Held.Check(ctx)
	}
	summary, err := users.Copier{
		Source: e.Source, Target: e.Target, Selection: e.plan.Selection.Unrenamed(), Owned: owned, Commit: e.State.CommitUsers, Check: check,
	}.Copy(ctx)
	if err != nil {
		return fmt.Errorf("copy users and roles: %w", err)
	}
	e.usersCompared = time.Now()
	if summary.Copied == checkpoint.Users.Copied && slices.Equal(summary.LeftOut, checkpoint.Users.LeftOut) {
		return nil
	}
	for _, name := range summary.LeftOut {
		if !slices.Contains(checkpoint.Users.LeftOut, name) {
			e.Log.Warn("not copied: " + name)
		}
	}
	checkpoint.Users = summary
	return e.commit(ctx, state.Commit{})
}
