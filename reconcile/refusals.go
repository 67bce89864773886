package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/stream"
)

// The rules in this file write nothing. Once, the commands and Check all go by them.

var (
	oldestSupported = cluster.Version{6}
	firstUntried    = cluster.Version{9}
	errNoSource     = misuse("no source is given: use --source, --source-file or PCSM_SOURCE_URI")
)

// refusal is a rule's objection: its cause, and the way out if there is one.
type refusal struct{ cause, fix string }

func (r refusal) Unwrap() error { return ErrNeedsPerson }

func (r refusal) Error() string {
	if r.fix == "" {
		return r.cause
	}
	return r.cause + "; " + r.fix
}

func identify(ctx context.Context, side *cluster.Cluster) error {
	info, err := side.Identify(ctx)
	switch {
	case err != nil:
		return err
	case info.Standalone:
		return refusal{"the " + side.Side + " is a standalone server", "pcsm needs a replica set, and one member is enough"}
	case !info.Version.AtLeast(oldestSupported) || info.Version.AtLeast(firstUntried):
		return refusal{fmt.Sprintf("the %s runs MongoDB %s", side.Side, info.Version), "pcsm supports 6.0 to 8.x"}
	}
	return nil
}

func (c *clusters) identifyTarget(ctx context.Context) error {
	if c.targetFit.Load() {
		return nil
	}
	err := identify(ctx, c.target)
	c.targetFit.Store(err == nil)
	return err
}

// checkPair is about the two clusters as such.
func (c *clusters) checkPair(ctx context.Context) error {
	if c.source == nil {
		return errNoSource
	}
	if err := identify(ctx, c.source); err != nil {
		return err
	}
	source, target := c.source.Info(), c.target.Info()
	if source.SameAs(target) {
		return refusal{cause: "the source and the target are the same cluster, " + source.Name}
	}
	if !target.Version.Series().AtLeast(source.Version.Series()) {
		return refusal{fmt.Sprintf("the target (MongoDB %s) is older than the source (%s)", target.Version, source.Version), "upgrade the target"}
	}
	return nil
}

func (c *clusters) checkPrivileges(ctx context.Context) error {
	for _, side := range []*cluster.Cluster{c.source, c.target} {
		missing, err := side.MissingPrivileges(ctx)
		if err != nil {
			return err
		}
		if len(missing) > 0 {
			return refusal{
				fmt.Sprintf("the %s's user lacks the privileges %s", side.Side, strings.Join(missing, ", ")),
				"grant it " + cluster.Roles(side.Side),
			}
		}
	}
	return nil
}

// checkDirection catches swapped connection strings.
func (c *clusters) checkDirection(ctx context.Context) error {
	reverse, err := (&clusters{target: c.source}).readDesired(ctx)
	if errors.Is(err, errForeignState) || cluster.Denied(err) {
		return nil
	}
	if err == nil && reverse.SourceID == c.target.Info().ID && reverse.State != Idle && reverse.State != Finalized {
		return refusal{
			"the source is itself the target of an unfinalized replication from this target",
			"if the connection strings are not swapped, run `pcsm finalize` on that replication first",
		}
	}
	return err
}

// checkOrigin is about whether the replication in the target came from this source.
func (c *clusters) checkOrigin(ctx context.Context, d desired, progress replicate.Progress) error {
	const wayOut = "check --source, or run `pcsm reset` to start again"
	if info := c.source.Info(); info.ID != d.SourceID {
		return refusal{fmt.Sprintf("this target replicates another cluster (%s) than this source (%s)", d.SourceName, info.Name), wayOut}
	}
	if !progress.Begun() || progress.Checkpoint.Progress.Sealed {
		return nil
	}
	at := progress.Checkpoint.Lanes.Position()
	behind, err := c.sourceLacks(ctx, at)
	if behind {
		// A primary that has been cut off from its successor is behind too, but cannot confirm a read.
		if err := c.source.ConfirmPrimary(ctx); err != nil {
			return err
		}
		return refusal{fmt.Sprintf("the source's history is behind the checkpoint at %s, as after a restore from a backup", at), wayOut}
	}
	return err
}

// sourceLacks says that the source never had what a position has passed. Every position
// is at an oplog entry or just before one; a restored source has a gap there.
func (c *clusters) sourceLacks(ctx context.Context, at stream.Position) (bool, error) {
	newest, err := c.source.LastWrite(ctx)
	if err != nil || at.Through.After(newest) {
		return err == nil, err
	}
	entry, err := c.source.FirstOplogEntry(ctx, at.Through)
	if err != nil || !entry.After(cluster.JustAfter(at.Through)) {
		return false, err
	}
	oldest, err := c.source.FirstOplogEntry(ctx, bson.Timestamp{})
	return !oldest.IsZero() && oldest.Before(at.Through), err
}

func checkSelection(d desired, given selection.Selection) error {
	stored := d.Plan.Selection
	if len(given.Include) > 0 && !slices.Equal(given.Include, stored.Include) ||
		len(given.Exclude) > 0 && !slices.Equal(given.Exclude, stored.Exclude) {
		return refusal{
			fmt.Sprintf("this replication began with other namespaces (include %q, exclude %q)", stored.Include, stored.Exclude),
			"leave the selection out, or run `pcsm reset` to start again with another",
		}
	}
	return nil
}

func (c *clusters) checkSelects(ctx context.Context, selected selection.Selection, listing []catalog.Listed) (err error) {
	const wayOut = "correct the selection, or run `pcsm start --force` to replicate what is created later"
	// An exclusion may cancel a pattern without making it a typo.
	included := listing
	if len(selected.Include) > 0 && len(selected.Exclude) > 0 {
		if included, err = catalog.List(ctx, c.source, selection.Selection{Include: selected.Include}); err != nil {
			return err
		}
	}
	for _, pattern := range selected.Include {
		if !slices.ContainsFunc(included, func(l catalog.Listed) bool { return selection.Matches(pattern, l.DB, l.Name) }) {
			return refusal{fmt.Sprintf("the include pattern %q matches nothing on the source", pattern), wayOut}
		}
	}
	if len(listing) == 0 {
		return refusal{"the selection matches nothing on the source", wayOut}
	}
	return nil
}

func (c *clusters) checkVacant(ctx context.Context, selected selection.Selection, listing []catalog.Listed) error {
	const mostNamed = 5
	coming := make(map[change.Namespace]bool, len(listing))
	for _, listed := range listing {
		coming[catalog.Visible(listed.Namespace)] = listed.Collection(bson.Timestamp{}).Skipped == ""
	}
	present, err := catalog.List(ctx, c.target, selected)
	var full []string
	for n := 0; err == nil && n < len(present) && len(full) < mostNamed; n++ {
		if name := catalog.Visible(present[n].Namespace); coming[name] {
			var holds bool
			if holds, err = present[n].HoldsDocuments(ctx, c.target); holds {
				full = append(full, name.String())
			}
		}
	}
	if len(full) > 0 {
		slices.Sort(full)
		return refusal{
			"a new replication would overwrite documents on the target, in " + strings.Join(full, ", "),
			"run `pcsm start --drop-existing` to replace them, or exclude them",
		}
	}
	return err
}

// checkNew is all that a new replication must pass.
func (c *clusters) checkNew(ctx context.Context, selected selection.Selection, options StartOptions) error {
	for _, rule := range []func(context.Context) error{c.checkPair, c.checkDirection, c.checkPrivileges} {
		if err := rule(ctx); err != nil {
			return err
		}
	}
	listing, err := catalog.List(ctx, c.source, selected)
	if err == nil && !options.Force {
		err = c.checkSelects(ctx, selected, listing)
	}
	if err == nil {
		err = c.checkLayout(ctx, selected, listing, options.Force)
	}
	if err == nil && !options.DropExisting {
		err = c.checkVacant(ctx, selected, listing)
	}
	return err
}

// checkExisting is all that a source must pass to go on with the replication in the target.
func (c *clusters) checkExisting(ctx context.Context, d desired, progress replicate.Progress) error {
	if err := c.checkPair(ctx); err != nil {
		return err
	}
	if !d.Plan.Wishes.Allows(c.wishes) {
		return refusal{"this replication began with other values of --zone or --shard-key", "leave them out, or run `pcsm reset` to start again"}
	}
	return c.checkOrigin(ctx, d, progress)
}

func errFailed(d desired) error {
	return refusal{"the replication has failed: " + d.Error, "once the cause is removed, run `pcsm resume --from-failure` or `pcsm repair`"}
}
