package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
	"pcsm/replicate/users"
)

// This file has the findings about the end of a replication: who can log in, whether the source can be blocked, and the way back.

func (c *clusters) checkMayCopyUsers(ctx context.Context) error {
	if err := checkActions(ctx, c.target, " that --copy-users takes", "restore", users.TargetActions...); err != nil {
		return err
	}
	_, err := users.Lacking(ctx, c.source, c.target, selection.Selection{})
	if cluster.Denied(err) {
		return refuse("the source's user may not read its users and roles, which --copy-users takes", "grant it backup")
	}
	return err
}

// missingUsers is empty if the target has all that it needs.
func (c *clusters) missingUsers(ctx context.Context, plan state.Plan, progress state.Progress) Verdict {
	const create = "create those that applications need on the target"
	if plan.CopyUsers {
		if leftOut := progress.Checkpoint.Users.LeftOut; len(leftOut) > 0 {
			return Verdict{Cause: "not copied: " + strings.Join(leftOut, "; "), Fix: create}
		}
		return Verdict{}
	}
	switch names, err := users.Lacking(ctx, c.source, c.target, plan.Selection.Whole()); {
	case err != nil:
		return Verdict{Cause: "the users that the target lacks are unknown: " + err.Error(), Fix: create}
	case len(names) > 0:
		return Verdict{Cause: "the target lacks the users " + strings.Join(names, ", "), Fix: create + ", or use --copy-users, which `pcsm amend` can add"}
	}
	return Verdict{}
}

func (in *Instance) warnOfUsers(ctx context.Context, c *clusters, plan state.Plan, progress state.Progress) {
	if missing := c.missingUsers(ctx, plan, progress); missing.Cause != "" {
		in.log.Warn(missing.Error())
	}
}

// caution is rule for what stops no replication.
func (f *findings) caution(topic, fine string, err error) {
	if objection, refused := errors.AsType[Verdict](err); refused {
		f.warn(topic, objection.Cause, objection.Fix)
	} else {
		f.rule(topic, fine, err)
	}
}

func (c *clusters) checkEnd(ctx context.Context, f *findings, plan state.Plan, progress state.Progress, listing []catalog.Listed) {
	if missing := c.missingUsers(ctx, plan, progress); missing.Cause != "" {
		f.warn("users", missing.Cause, missing.Fix)
	}
	unselected, err := c.unselected(ctx, plan.Selection)
	if len(unselected) > 0 {
		err = partialSelection(unselected)
	} else if err == nil {
		err = c.checkMayBlockSource(ctx)
	}
	f.caution("cutover", "it can block the source's writes", err)
	f.caution("way back", "it is open: after a cutover, swap source and target and run `pcsm start`", c.checkWayBackOpen(ctx, err == nil, listing))
}

// checkWayBackOpen goes by the two users as they are, each in the other's place.
func (c *clusters) checkWayBackOpen(ctx context.Context, blocks bool, listing []catalog.Listed) error {
	const purpose = ", so the way back is closed"
	source, target := c.source.Info(), c.target.Info()
	actions, roles := source.NeededActions("target"), cluster.Roles("target")
	if blocks {
		actions, roles = append(actions, cluster.BypassBlockAction), "restore, "+roles
	}
	if err := checkActions(ctx, c.source, purpose, roles+"; or use another user then", actions...); err != nil {
		return err
	}
	actions = append(target.NeededActions("source"), cluster.SetBlockAction, "appendOplogNote")
	if err := checkActions(ctx, c.target, purpose, "backup; or use another user then", actions...); err != nil {
		return err
	}
	isSeries := func(l catalog.Listed) bool { return l.Options.Has("timeseries") }
	if at := slices.IndexFunc(listing, isSeries); at >= 0 && target.CompressesAllBuckets() && !source.CompressesAllBuckets() {
		return refuse(fmt.Sprintf("MongoDB %s writes time series such as %s in a form that %s cannot hold, which would stop the way back",
			target.Version, listing[at].Visible(), source.Version), "exclude them from the way back, or upgrade the old cluster first")
	}
	return nil
}

// checkOldSource is for a finalized target.
func (c *clusters) checkOldSource(ctx context.Context, f *findings) {
	var status Status
	switch c.describeSource(ctx, &status); {
	case status.SourceWrites != nil:
		f.rule("old source", "", refuse(status.SourceWrites.String(), lateWritesFix))
	case status.SourceUnchecked:
		f.warn("old source", "its oplog does not show whether it has been written since the finalize", "`pcsm verify` compares the two")
	}
}
