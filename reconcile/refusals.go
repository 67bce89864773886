package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"pcsm/replicate/cluster"
	"pcsm/replicate/continuity"
	"pcsm/replicate/early"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

// The rules in this file write nothing. Once, the commands and Check all go by them.

var (
	oldestSupported = cluster.Version{6}
	// firstUntested has been worked from its documentation only, and firstUnknown not at all.
	firstUntested, firstUnknown = cluster.Version{9}, cluster.Version{10}
	errNoSource                 = misuse("no source is given: use --source, --source-file or PCSM_SOURCE_URI")
)

func identify(ctx context.Context, side *cluster.Cluster) error {
	info, err := side.Identify(ctx)
	switch {
	case err != nil:
		return err
	case info.Standalone:
		return refuse("the "+side.Side+" is a standalone server", "pcsm needs a replica set, and one member is enough")
	case !info.Version.AtLeast(oldestSupported):
		return refuse(fmt.Sprintf("the %s runs MongoDB %s", side.Side, info.Version), "pcsm needs 6.0 or later")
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

type sourceAnswerKey struct{}

// askingSource begins to identify the source, and returns a context in which checkPair takes that one answer.
func (c *clusters) askingSource(ctx context.Context) context.Context {
	return context.WithValue(ctx, sourceAnswerKey{}, early.Check(func() error { return identify(ctx, c.source) }))
}

func (c *clusters) identifySource(ctx context.Context) error {
	if answer, asked := ctx.Value(sourceAnswerKey{}).(func() error); asked {
		return answer()
	}
	return identify(ctx, c.source)
}

// checkPair is about the two clusters as such.
func (c *clusters) checkPair(ctx context.Context, selected selection.Selection) error {
	if c.source == nil {
		return errNoSource
	}
	if err := c.identifySource(ctx); err != nil {
		return err
	}
	source, target := c.source.Info(), c.target.Info()
	if source.SameAs(target) && !selected.Disjoint() {
		fix := ""
		if len(selected.Renames) > 0 {
			fix = "give --include-namespaces with only what is renamed, and rename that to names outside it"
		}
		return refuse("the source and the target are the same cluster, "+source.Name, fix)
	}
	for _, side := range []*cluster.Cluster{c.source, c.target} {
		switch info := side.Info(); {
		case info.Version.AtLeast(firstUnknown):
			return refuse(fmt.Sprintf("the %s runs MongoDB %s", side.Side, info.Version), "this release of pcsm replicates 6.0 to 9.x")
		case !info.Features.AtLeast(oldestSupported):
			return refuse(fmt.Sprintf("the %s's feature compatibility version is %s", side.Side, info.Features.SeriesName()),
				`finish its upgrade with {setFeatureCompatibilityVersion: "6.0"}`)
		}
	}
	if target.Version.AtLeast(firstUntested) && !c.diffsProven.Load() {
		return c.checkDiffs(ctx)
	}
	return nil
}

// checkVersions lets data go to an older series only back where it came from.
func (c *clusters) checkVersions(wayBack bool) error {
	if source, target := c.source.Info(), c.target.Info(); !wayBack && !target.Version.Series().AtLeast(source.Version.Series()) {
		return refuse(fmt.Sprintf("the target (MongoDB %s) is older than the source (%s)", target.Version, source.Version), "upgrade the target")
	}
	return nil
}

func (c *clusters) checkPrivileges(ctx context.Context) error {
	for _, side := range []*cluster.Cluster{c.source, c.target} {
		if err := checkActions(ctx, side, "", cluster.Roles(side.Side), side.Info().NeededActions(side.Side)...); err != nil {
			return err
		}
	}
	return nil
}

// checkActions refuses a user who lacks some that a purpose takes, and names the roles that have them.
func checkActions(ctx context.Context, side *cluster.Cluster, purpose, roles string, actions ...string) error {
	login, err := side.Login(ctx)
	if missing := login.Lacks(actions...); len(missing) > 0 {
		return refuse(fmt.Sprintf("the %s's user lacks the privileges %s%s", side.Side, strings.Join(missing, ", "), purpose), "grant it "+roles)
	}
	return err
}

// checkSettings refuses an Instance that asks for other things than the replication began with.
func (in *Instance) checkSettings(d state.Replication) error {
	for flag, unmet := range map[string]bool{
		"--copy-users": in.config.CopyUsers && !d.Plan.CopyUsers, "--protect-target": in.config.ProtectTarget && !d.Plan.ProtectTarget,
	} {
		if unmet && d.State != Finalized {
			return refuse("this replication began without "+flag, "leave it out, or run `pcsm amend "+flag+"`")
		}
	}
	for _, setting := range []struct {
		flag   string
		given  *time.Duration
		stored time.Duration
	}{{"--delay", in.config.Delay, d.Plan.Delay}, {"--verify-every", in.config.VerifyEvery, d.Plan.VerifyPeriod()}} {
		if setting.given != nil && *setting.given != setting.stored && d.State != Finalized {
			return refuse(fmt.Sprintf("this replication has %s %s", setting.flag, setting.stored), fmt.Sprintf("leave it out, or run `pcsm amend %s %s`", setting.flag, setting.given))
		}
	}
	return checkSelection(d, in.selection)
}

func checkSelection(d state.Replication, given selection.Selection) error {
	stored, forward := d.Plan.Selection, cmp.Or(d.Plan.WayBack, &d.Plan.Selection)
	if len(given.Renames) > 0 && !slices.Equal(given.Renames, stored.Renames) && !slices.Equal(given.Renames, forward.Renames) ||
		len(given.Where) > 0 && !selection.SameWhere(given.Where, stored.Where) {
		return refuse("this replication began with other values of --rename or --where, which `pcsm status` shows",
			"leave them out, or run `pcsm reset`, after which everything is copied again")
	}
	// On the way back, the service may still give the patterns in the other cluster's names.
	if len(stored.Renames) > 0 && d.Plan.WayBack != nil && given.Or(*forward).SamePatterns(*forward) {
		return nil
	}
	if len(given.Include) > 0 && !slices.Equal(given.Include, stored.Include) ||
		len(given.Exclude) > 0 && !slices.Equal(given.Exclude, stored.Exclude) {
		return refuse(
			fmt.Sprintf("this replication began with other namespaces (include %q, exclude %q)", stored.Include, stored.Exclude),
			"leave the selection out, or change the stored one with `"+amendCommand(stored, given.Or(stored))+"`",
		)
	}
	return nil
}

// checkExisting is all that a source must pass to go on with the replication in the target.
func (c *clusters) checkExisting(ctx context.Context, d state.Replication, progress state.Progress) error {
	if err := c.checkSameSource(ctx, d); err != nil {
		return err
	}
	return c.checkHistory(ctx, d, progress)
}

// checkSameSource is about whether the replication in the target came from this source.
func (c *clusters) checkSameSource(ctx context.Context, d state.Replication) error {
	if err := c.checkPair(ctx, d.Plan.Selection); err != nil {
		return err
	}
	if !d.Plan.Layout.Allows(c.layout) {
		return refuse("this replication began with other values of --zone or --shard-key", "leave them out, or run `pcsm reset`, after which everything is copied again")
	}
	if info := c.source.Info(); info.ID != d.SourceID {
		return refuse(
			fmt.Sprintf("this target replicates another cluster (%s) than this source (%s)", d.SourceName, info.Name),
			"check --source and --target; if that cluster is gone, "+promote+", and `pcsm reset` ends the replication without that",
		)
	}
	return c.checkVersions(d.Plan.WayBack != nil)
}

const promote = "`pcsm finalize --without-source` promotes the target with all that it has"

// checkHistory refuses a source on which the stream would resume, but miss something.
func (c *clusters) checkHistory(ctx context.Context, d state.Replication, progress state.Progress) error {
	restarting := progress.RestartAwaited()
	if !progress.Begun() || progress.Checkpoint.Milestones.Sealed || restarting && d.Plan.Repair.FollowsLoss {
		return nil
	}
	switch err := progress.Checkpoint.Evidence.Prove(ctx, c.source, progress.Checkpoint.Lanes.Position()); {
	case errors.Is(err, continuity.ErrLost):
		return brokenHistory{err, refuse(err.Error(), "the target may have the only copy of some writes, and "+promote+
			"; to follow the source all the same, `pcsm repair --dry-run` says what that deletes, and `pcsm repair --force` saves it first, "+
			"which `pcsm reset` and a new start do not")}
	case errors.Is(err, continuity.ErrGap) && restarting:
		return nil
	case errors.Is(err, continuity.ErrGap):
		return brokenHistory{err, refuse(err.Error(), "run `pcsm repair`, which rewrites only what differs")}
	default:
		return err
	}
}

// brokenHistory is a refusal that a repair can get past.
type brokenHistory struct {
	proof, refusal error
}

func (b brokenHistory) Error() string   { return b.refusal.Error() }
func (b brokenHistory) Unwrap() []error { return []error{b.proof, b.refusal} }

func errFailed(d state.Replication) error {
	fix := "once the cause is removed, run `pcsm resume --from-failure`, or `pcsm repair`, which saves what it replaces"
	if command := commandWithout(d); command != "" {
		fix += "; to go on without " + d.Failure.Namespace.String() + ", run `" + command + "`"
	}
	return cluster.Quoting(d.Failure.Quoted(), refuse("the replication has failed: "+d.Failure.Error, fix))
}

// some names the first few.
func some(names []string) string {
	const mostNamed = 5
	if len(names) > mostNamed {
		return fmt.Sprintf("%s, and %d more", strings.Join(names[:mostNamed], ", "), len(names)-mostNamed)
	}
	return strings.Join(names, ", ")
}
