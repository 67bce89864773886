package reconcile

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate"
	"pcsm/replicate/catalog"
)

// A scheduled job that is down for longer than the oplog lasts needs a repair.
const comfortableOplog = time.Hour

// findings collects what Check has to say.
type findings []Finding

// rule adds the outcome of a refusal's rule, and says whether it passed.
func (f *findings) rule(topic, fine string, err error) bool {
	var objection refusal
	switch {
	case err == nil:
		*f = append(*f, Finding{Severity: "ok", Topic: topic, Message: fine})
	case errors.As(err, &objection):
		*f = append(*f, Finding{Severity: "error", Topic: topic, Message: objection.cause, Fix: objection.fix})
	default:
		*f = append(*f, Finding{Severity: "error", Topic: topic, Message: err.Error()})
	}
	return err == nil
}

func (f *findings) warn(topic, message, fix string) {
	*f = append(*f, Finding{Severity: "warning", Topic: topic, Message: message, Fix: fix})
}

// Check is a preflight that writes nothing. It goes by the same rules as the refusals, but on past the first.
func (in *Instance) Check(ctx context.Context) ([]Finding, error) {
	ctx, cancel := context.WithTimeout(ctx, commandPatience)
	defer cancel()
	c := in.clusters.Load()
	if c.source == nil {
		return nil, errNoSource
	}
	var f findings
	err := c.identifyTarget(ctx)
	if err == nil {
		err = c.checkPair(ctx)
	}
	source, target := c.source.Info(), c.target.Info()
	if !f.rule("versions", fmt.Sprintf("from %s (MongoDB %s) to %s (%s)", source.Name, source.Version, target.Name, target.Version), err) {
		return f, nil
	}
	if !target.KeepsEmptyTimestamps() {
		f.warn("versions", "the target cannot store a top-level Timestamp(0, 0), so such a document would stop the replication",
			"upgrade the target to 6.0.17, 7.0.13 or later")
	}
	f.rule("privileges", "both users have what pcsm needs", c.checkPrivileges(ctx))
	d, err := c.readDesired(ctx)
	var progress replicate.Progress
	if err == nil {
		progress, err = c.readCheckpoint(ctx, d)
	}
	if err == nil && d.State == Failed {
		err = errFailed(d)
	}
	if !f.rule("state", "the target's state is "+string(d.State), err) && progress.Checkpoint == nil {
		return f, nil
	}
	selected := in.selection
	if d.State != Idle && d.State != Finalized {
		selected = d.Plan.Selection
	}
	listing, err := catalog.List(ctx, c.source, selected)
	switch selects := fmt.Sprintf("%d collections and views are selected", len(listing)); {
	case err != nil:
		f.rule("selection", "", err)
	case d.State == Idle || d.State == Finalized:
		f.rule("direction", "the source is not a copy of this target in the making", c.checkDirection(ctx))
		f.rule("selection", selects, c.checkSelects(ctx, selected, listing))
		if source.Sharded || target.Sharded || len(in.wishes.Keys)+len(in.wishes.Zones) > 0 {
			f.rule("sharding", "every zone and shard key can be placed", c.checkLayout(ctx, selected, listing, false))
		}
		f.rule("target contents", "no documents would be overwritten", c.checkVacant(ctx, selected, listing))
	default:
		f.rule("source", "the source is the one in the checkpoint", c.checkOrigin(ctx, d, progress))
		f.rule("selection", selects, checkSelection(d, in.selection))
	}
	c.checkOplog(ctx, &f, progress)
	c.adviseOnSharding(ctx, &f, listing)
	collections := make([]*catalog.Collection, len(listing))
	for n, listed := range listing {
		collections[n] = listed.Collection(bson.Timestamp{})
	}
	f.warn("not copied", strings.Join(replicate.NotCopied(collections), "; "), "set these up on the target yourself")
	return f, nil
}

func (c *clusters) checkOplog(ctx context.Context, f *findings, progress replicate.Progress) {
	const topic = "oplog"
	oldest, err := c.source.FirstOplogEntry(ctx, bson.Timestamp{})
	var newest bson.Timestamp
	if err == nil {
		newest, err = c.source.LastWrite(ctx)
	}
	window := time.Duration(newest.T-oldest.T) * time.Second
	at := progress.Checkpoint.Lanes.Position()
	switch {
	case err != nil:
		f.rule(topic, "", err)
	case c.source.Info().Sharded:
		f.warn(topic, "mongos does not show the shards' oplogs, so their window is unknown",
			"run rs.printReplicationInfo() on each shard and the config server: each must cover the longest gap between two invocations")
	case oldest.IsZero():
		f.warn(topic, "the source's oplog cannot be read, so its window is unknown, and catching up on an idle source can take ten seconds",
			"grant the source's user the backup role")
	case progress.Begun() && !progress.Checkpoint.Progress.Sealed && !at.Covers(oldest) && oldest.T > at.Through.T:
		f.rule(topic, "", refusal{"the source's oplog has rolled past the checkpoint at " + at.String(), "run `pcsm repair`"})
	case window < comfortableOplog:
		f.warn(topic, fmt.Sprintf("the source's oplog reaches back only %s", window),
			"unless the cluster is new, enlarge the oplog: it must cover the longest gap between two invocations")
	default:
		f.rule(topic, fmt.Sprintf("the source's oplog reaches back %s", window), nil)
	}
}
