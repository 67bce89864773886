package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/reconcile/preflight"
	"pcsm/replicate"
	"pcsm/replicate/catalog"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
)

// findings collects what Check has to say.
type findings struct {
	all []Finding
	// trouble is an error that another attempt may not meet.
	trouble error
}

// rule adds the outcome of a refusal's rule, and says whether it passed.
func (f *findings) rule(topic, fine string, err error) bool {
	switch objection, refused := errors.AsType[Verdict](judge(err)); {
	case err == nil:
		f.all = append(f.all, Finding{Severity: "ok", Topic: topic, Message: fine})
	case refused:
		f.all = append(f.all, Finding{Severity: "error", Topic: topic, Message: objection.Cause, Fix: objection.Fix})
	default:
		f.all = append(f.all, Finding{Severity: "error", Topic: topic, Message: err.Error()})
		if transient(err) {
			f.trouble = err
		}
	}
	return err == nil
}

func (f *findings) warn(topic, message, fix string) {
	f.all = append(f.all, Finding{Severity: "warning", Topic: topic, Message: message, Fix: fix})
}

func (f *findings) advise(topic string, all ...preflight.Advice) {
	for _, advice := range all {
		if advice.Fix == "" {
			f.rule(topic, advice.Message, nil)
		} else {
			f.warn(topic, advice.Message, advice.Fix)
		}
	}
}

// Check is a preflight that writes nothing. It goes by the same rules as the refusals, but on past the first.
func (in *Instance) Check(ctx context.Context) ([]Finding, error) {
	ctx, cancel := withStepTimeout(ctx)
	defer cancel()
	c := in.clusters.Load()
	if c.source == nil {
		return nil, errNoSource
	}
	var f findings
	_ = retry(ctx, in.log, func() error { // An error that stays is one of the findings.
		f = findings{}
		in.check(ctx, c, &f)
		return f.trouble
	})
	return f.all, nil
}

func (in *Instance) check(ctx context.Context, c *clusters, f *findings) {
	toTarget, reached := checkConnection(ctx, f, c.target)
	if !reached {
		return
	}
	if _, reached = checkConnection(ctx, f, c.source); !reached {
		return
	}
	err := c.identifyTarget(ctx)
	if stored, _ := c.store.Read(ctx); err == nil && stored.UnderWay() {
		err = c.checkPair(ctx, stored.Plan.Selection)
	} else if err == nil {
		err = c.checkPair(ctx, in.selection)
	}
	if err == nil {
		var up upstream
		if up, err = c.readUpstream(ctx); err == nil {
			err = c.checkVersions(up.copiedFrom(c.target))
		}
	}
	if cluster.Denied(err) {
		f.rule("privileges", "", refuse(err.Error(), "give a user with those in the connection string"))
		return
	}
	source, target := c.source.Info(), c.target.Info()
	if !f.rule("versions", fmt.Sprintf("from %s (MongoDB %s) to %s (%s)", source.Name, source.Version, target.Name, target.Version), err) {
		return
	}
	if !target.KeepsEmptyTimestamps() {
		f.warn("versions", "the target cannot store a top-level Timestamp(0, 0), so such a document would stop the replication",
			"upgrade the target to 6.0.17, 7.0.13 or later")
	}
	for _, side := range []*cluster.Cluster{c.source, c.target} {
		if info := side.Info(); info.Version.AtLeast(firstUntested) {
			f.warn("versions", "pcsm has not been run against the "+side.Side+"'s MongoDB "+info.Version.SeriesName(), "run `pcsm verify` before you rely on the copy")
		} else if info.Features != info.Version.Series() {
			f.rule("versions", "the "+side.Side+"'s feature compatibility version is "+info.Features.SeriesName(), nil)
		}
	}
	for _, note := range c.unheeded() {
		f.warn("connection", note, "remove it, unless it is there for another program")
	}
	if f.rule("privileges", "both users have what pcsm needs", c.checkPrivileges(ctx)) {
		f.rule("commands", "both servers have what pcsm needs", c.checkAbilities(ctx))
	}
	d, err := c.store.Read(ctx)
	var progress state.Progress
	if err == nil {
		progress, err = c.store.ReadCheckpoint(ctx, d.Plan)
	}
	if err == nil && d.State == Failed {
		err = errFailed(d)
	}
	if !f.rule("state", "the target's state is "+string(d.State), err) && progress.Checkpoint == nil {
		return
	}
	var listing []catalog.Listed
	plan := d.Plan
	plan.Selection = plan.Selection.Whole()
	in.checkShares(ctx, f, d)
	if d.State == Finalized {
		c.checkOldSource(ctx, f)
	}
	if d.State == Idle || d.State == Finalized {
		listing, plan, err = in.checkNew(ctx, c, f, d, progress)
	} else if listing, err = catalog.List(ctx, c.source, plan.Selection); err == nil {
		f.rule("source", "the source is the one in the checkpoint, with all of its history", c.checkExisting(ctx, d, progress))
		f.rule("selection", selects(listing), in.checkSettings(d))
	}
	var databases []string
	if err == nil {
		databases, err = catalog.Databases(ctx, c.source)
	}
	if err != nil {
		f.rule("selection", "", err)
	}
	idle, _ := c.checkSelects(ctx, plan.Selection, listing, true)
	for _, note := range idle {
		f.warn("selection", note, "correct it, unless it is for what will be created later")
	}
	f.rule("collections", "the target can hold each of them", c.checkCollections(ctx, plan.Selection, listing))
	translations, err := c.translations(ctx, listing)
	for _, note := range translations {
		f.rule("translations", note, nil)
	}
	if err != nil {
		f.rule("translations", "", err)
	}
	c.checkOplog(ctx, f, progress, *cmp.Or(in.config.Delay, &d.Plan.Delay))
	c.checkSnapshots(ctx, f)
	f.advise("sharding", preflight.Sharding(ctx, c.source, c.target, c.layout, listing)...)
	c.checkEnd(ctx, f, plan, progress, listing)
	c.plan(ctx, f, plan.Selection, listing, d.State != Idle && progress.Checkpoint.Milestones.CloneCompleted, toTarget)
	collections := make([]*catalog.Collection, len(listing))
	for n, listed := range listing {
		collections[n] = listed.Collection(plan.Selection, bson.Timestamp{})
	}
	f.warn("not copied", strings.Join(replicate.NotCopied(plan, collections, replicate.LeftOut(databases)), "; "), "set these up on the target yourself")
}

// checkShares adds what is wrong with any but the first.
func (in *Instance) checkShares(ctx context.Context, f *findings, first state.Replication) {
	if shareOf(first).Count == 0 {
		return
	}
	status, err := in.Status(ctx)
	f.rule("shares", fmt.Sprintf("the replication has %d shares", shareOf(first).Count), err)
	for _, share := range status.Shares {
		if share.State == Failed && share.Share.Index > 0 {
			f.rule("shares", "", refuse(share.Share.String()+" has failed: "+share.Error, "see `pcsm status`"))
		} else if share.Unattended {
			f.warn("shares", "nobody is running "+share.Share.String(), fmt.Sprintf("schedule `pcsm once --partition %d/%d`", share.Share.Index, share.Share.Count))
		}
	}
}

func selects(listing []catalog.Listed) string {
	return fmt.Sprintf("%d collections and views are selected", len(listing))
}

// checkNew goes by the rules of the first invocation on a target that has never had state, and otherwise by those of a start.
func (in *Instance) checkNew(ctx context.Context, c *clusters, f *findings, d state.Replication, progress state.Progress) ([]catalog.Listed, state.Plan, error) {
	s, err := in.surveyStart(ctx, c, d, progress, in.selection, StartOptions{unasked: d.Revision == 0})
	if err != nil {
		return nil, state.Plan{}, err
	}
	plan := state.Plan{Selection: s.selected, CopyUsers: s.copyUsers}
	// Advice on the target's contents would be about the wrong cluster.
	if !f.rule("direction", "nothing shows that source and target are swapped", c.checkDirection(d, s.upstream, promotedCopy)) {
		return s.listing, plan, nil
	}
	f.rule("selection", selects(s.listing), s.checkSelection(ctx))
	if c.source.Info().Sharded || c.target.Info().Sharded || len(in.layout.Keys)+len(in.layout.Zones) > 0 {
		f.rule("sharding", "every zone and shard key can be placed", s.checkLayout(ctx))
	}
	if renames := s.selected.Renames; len(renames) > 0 {
		f.rule("renames", "each collection has a name of its own on the target", s.checkNames(ctx))
	}
	if len(s.selected.Where) > 0 {
		f.rule("where", "both clusters take the queries", cmp.Or(c.checkQueries(ctx, s.selected), checkDelayFits(state.Plan{Selection: s.selected, Delay: *cmp.Or(in.config.Delay, new(time.Duration))})))
	}
	if len(s.others) > 0 && !f.rule("other replications", "none of them has one of these collections", s.checkNeighbours(ctx)) {
		return s.listing, plan, nil
	}
	f.rule("target contents", "no documents would be lost", cmp.Or(s.checkSparesFilteredOut(ctx), s.checkContents(ctx)))
	if s.copyUsers {
		f.rule("users", "they can be copied", s.checkUsers(ctx))
	}
	if s.blocked || in.config.ProtectTarget {
		f.rule("write block", "pcsm can write to the blocked target", s.checkBlock(ctx))
	}
	return s.listing, plan, nil
}

func (c *clusters) checkOplog(ctx context.Context, f *findings, progress state.Progress, delay time.Duration) {
	const topic = "oplog"
	first, err := c.source.FirstOplogEntry(ctx, bson.Timestamp{})
	oldest := first.Time
	var newest bson.Timestamp
	if err == nil {
		newest, err = c.source.LastWrite(ctx)
	}
	at := progress.Checkpoint.Lanes.Position()
	switch {
	case err != nil:
		f.rule(topic, "", err)
	case progress.Begun() && !progress.Checkpoint.Milestones.Sealed && !at.Covers(oldest) && oldest.T > at.Through.T && !first.Initiating:
		f.rule(topic, "", refuse("the source's oplog has rolled past the checkpoint at "+at.String(), "run `pcsm repair`"))
	default:
		f.advise(topic, preflight.Oplog(c.source.Info(), oldest, newest))
		if warning := checkDelay(delay, clock.Date(newest).Sub(clock.Date(oldest))); warning != "" && !oldest.IsZero() {
			f.warn("delay", warning, "unless the oplog is still filling, enlarge it or shorten the delay")
		}
	}
}

// checkSnapshots says nothing where the setting cannot be read, as through mongos. A run then names it.
func (c *clusters) checkSnapshots(ctx context.Context, f *findings) {
	const topic, setting, enough = "snapshots", "minSnapshotHistoryWindowInSeconds", 30
	const fix = "raise it to the default of 300"
	reply, _ := c.source.Run(ctx, "admin", cluster.Command("getParameter", 1).With(bson.M{setting: 1}))
	switch seconds, known := reply.Lookup(setting).AsInt64OK(); {
	case known && seconds == 0:
		f.rule(topic, "", refuse("the source's "+setting+" is 0, so it cannot be cloned or verified", fix))
	case known && seconds < enough:
		f.warn(topic, fmt.Sprintf("the source's %s is %d, so a clone or a verify may have to repeat reads", setting, seconds), fix)
	}
}
