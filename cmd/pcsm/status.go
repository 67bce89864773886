package main

import (
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
	"pcsm/replicate/clock"
)

func (p *program) statusCommand() *cli.Command {
	return &cli.Command{
		Name:  "status",
		Usage: "show state, lag, clone progress, holder and members",
		Description: `Needs only the target, and exits 0 whenever that could be read. After a finalize, it also
reports what the source, if it is given, has taken since. Without --name, it lists the replications that have one.

Examples:
  pcsm status --target mongodb://new
  pcsm status --watch
  pcsm status --json | jq .lagTimeSeconds`,
		Flags:  clusterFlags(append(selectionFlags(), decisionFlag("watch", "show it again every two seconds, until interrupted"))...),
		Action: p.withInstance(sourceIfAny, p.status),
	}
}

func (p *program) status(c *cli.Context, instance *reconcile.Instance) error {
	const watchedEvery, clearScreen = 2 * time.Second, "\x1b[H\x1b[2J"
	for first := true; first || c.Bool("watch") && c.Err() == nil; first = false {
		status, err := instance.StatusWithSource(c.Context)
		switch {
		case err != nil && first:
			return err
		case err != nil && c.Err() == nil:
			p.log.Warn("no status", "error", err)
		case err == nil:
			if c.Bool("watch") && !p.json && newConsole(p.stdout).isTerminal {
				_, _ = fmt.Fprint(p.stdout, clearScreen)
			} else if !first && !p.json {
				_, _ = fmt.Fprintln(p.stdout)
			}
			if err := p.answer(status, func(out page) { describeStatus(out, status) }); err != nil {
				return err
			}
		}
		if c.Bool("watch") {
			clock.Sleep(c.Context, watchedEvery)
		}
	}
	return nil
}

func describeStatus(out page, s reconcile.Status) {
	out.row("Target", s.TargetName)
	if s.Name != "" {
		out.row("Name", s.Name)
	}
	if len(s.Replications) > 0 && s.State == reconcile.Idle {
		describeNamed(out, s.Replications)
		return
	}
	defer describeNamed(out, s.Replications)
	describeReplication(out, s)
	if s.Error != "" {
		out.rows("Error", strings.Split(s.Error, "\n"))
	}
	if s.GoOnWithout != "" {
		out.row("Without it", withName(s.GoOnWithout, s.Name))
	}
	if s.State != reconcile.Idle {
		out.row("Events", fmt.Sprintf("%s read, %s applied", humanize.Comma(s.EventsRead), humanize.Comma(s.EventsApplied)))
	}
	if s.LastReplicatedOpTime != nil && !s.OldestOplogEntry.IsZero() && s.State != reconcile.Finalized {
		headroom := s.LastReplicatedOpTime.ISODate.Sub(s.OldestOplogEntry).Round(time.Second)
		out.row("Oplog", fmt.Sprintf("%s of headroom before the checkpoint, as last seen", headroom))
	}
	out.rows("Included", s.IncludeNamespaces)
	out.rows("Excluded", s.ExcludeNamespaces)
	out.rows("Renamed", s.Renames)
	out.rows("Where", s.Where)
	out.rows("Not copied", s.NotCopied)
	out.rows("Translated", s.Translations)
	describeSweep(out, "Verify", s.Verification)
	if periodic := s.PeriodicVerify; periodic != nil && periodic.Impossible != "" {
		out.row("Not verified", periodic.Impossible)
	} else if periodic != nil && !periodic.LastCompletedAt.IsZero() {
		out.row("Last verified", humanize.RelTime(periodic.LastCompletedAt, s.Now, "ago", "from now"))
	}
	describeSweep(out, "Repair", s.Repair)
	describeFinalization(out, s.Finalization)
	describeWrites(out, s)
	if s.Users != nil {
		out.row("Users", fmt.Sprintf("%d users and roles copied", s.Users.Copied))
		out.rows("Left out", s.Users.LeftOut)
	}
	describeGroup(out, s)
	if next := nextCommand(s); next != "" {
		out.row("Next", next)
	}
}

// describeReplication gives the lines that both the status and a run's summary have.
func describeReplication(out page, s reconcile.Status) {
	state := string(s.State)
	if s.Info != "" && !strings.EqualFold(s.Info, state) {
		state += ": " + s.Info
	}
	out.row("State", state)
	if waiting := s.WaitingFor; waiting != nil {
		lines := []string{waiting.What}
		if !waiting.Since.IsZero() {
			lines = append(lines, "since "+timestamp(waiting.Since))
		}
		if waiting.Error != "" {
			lines = append(lines, strings.Split(waiting.Error, "\n")...)
		}
		out.rows("Waiting for", lines)
	}
	if clone := s.InitialSync; clone != nil {
		copied := fmt.Sprintf("%s documents, %s", humanize.Comma(clone.ClonedDocuments), size(clone.ClonedSizeBytes))
		switch {
		case clone.CloneCompleted && clone.ClonedDocuments == 0:
			out.row("Clone", "complete: no document had to be cloned")
		case clone.CloneCompleted:
			out.row("Clone", "complete: "+copied)
		default:
			out.row("Clone", fmt.Sprintf("%d%%: %s of about %s",
				percent(clone.ClonedSizeBytes, clone.EstimatedCloneSizeBytes), copied, size(clone.EstimatedCloneSizeBytes)))
		}
	}
	if len(s.UnderWay) > 0 {
		out.row("Under way", strings.Join(s.UnderWay, ", "))
	}
	if left := strings.Join(s.LargestLeft, ", "); s.CollectionsLeft > len(s.LargestLeft) {
		out.row("Left", fmt.Sprintf("%s and %s smaller", left, humanize.Comma(int64(s.CollectionsLeft-len(s.LargestLeft)))))
	} else if left != "" {
		out.row("Left", left)
	}
	if at := s.LastReplicatedOpTime; at != nil {
		if s.State != reconcile.Finalized {
			describeLag(out, s)
		}
		level := "not level: the target is not yet as the source was at any one time"
		if s.Differs {
			level = "but the target is known to differ: see `pcsm verify`"
		} else if len(s.Shares) > 0 && !s.Level {
			level = "the earliest of the shares, each of which has a time of its own"
		} else if s.Level {
			level = "level: the target is just as the source was then"
		}
		out.row("Checkpoint", fmt.Sprintf("%s (%s), %s", timestamp(at.ISODate), at.TS, level))
	}
	if s.Share != nil {
		out.row("Share", fmt.Sprintf("%d/%d", s.Share.Index, s.Share.Count))
	}
	for _, share := range s.Shares {
		out.row(fmt.Sprintf("Share %d/%d", share.Share.Index, share.Share.Count), inBrief(share))
	}
}

func describeNamed(out page, replications []reconcile.Status) {
	for _, s := range replications {
		out.row("--name "+s.Name, "from "+s.SourceName+": "+inBrief(s))
	}
}

// inBrief is a line for one of several replications or shares.
func inBrief(s reconcile.Status) string {
	parts := []string{string(s.State)}
	if clone := s.InitialSync; clone != nil && !clone.CloneCompleted {
		parts = append(parts, fmt.Sprintf("%d%% cloned", percent(clone.ClonedSizeBytes, clone.EstimatedCloneSizeBytes)))
	} else if clone != nil && s.State != reconcile.Finalized {
		parts = append(parts, "lag "+seconds(s.LagTimeSeconds))
	}
	switch {
	case s.State == reconcile.Failed:
		line, _, _ := strings.Cut(s.Error, "\n")
		parts = append(parts, line)
	case s.WaitingFor != nil:
		parts = append(parts, "waiting for "+s.WaitingFor.What)
	case s.Lease.Holder != "":
		parts = append(parts, "held by "+s.Lease.Holder)
	}
	return strings.Join(parts, ", ")
}

// withName makes a command one about a replication, which may have a name.
func withName(command, name string) string {
	if command == "" || name == "" {
		return command
	}
	return command + " --name " + name
}

const ownIndexes = "make the indexes from your own definitions, as the target's are not unique and do not expire"

func describeLag(out page, s reconcile.Status) {
	lag := seconds(s.LagTimeSeconds)
	if s.DelaySeconds > 0 {
		lag += " beyond the delay of " + seconds(s.DelaySeconds)
	}
	out.row("Lag", lag)
	if s.DelayWarning != "" {
		out.row("Warning", s.DelayWarning)
	}
	if before := s.PauseBefore; before != nil {
		label := map[bool]string{false: "Will pause before", true: "Paused before"}[s.PausedBefore]
		out.row(label, fmt.Sprintf("%s (%s)", timestamp(before.ISODate), before.TS))
	}
	if s.PausedBefore && s.State == reconcile.Paused {
		out.rows("Two ways on", []string{
			"promote the target, without any later write to any collection: pcsm finalize --without-source",
			"keep the source: copy the lost documents back, then pcsm resume; " + ownIndexes,
		})
	}
}

func describeGroup(out page, s reconcile.Status) {
	holder := "free"
	if s.Lease.Holder != "" {
		holder = "held by " + s.Lease.Holder
	}
	out.row("Lease", fmt.Sprintf("%s, term %d, failovers %d", holder, s.Lease.Term, s.Lease.Failovers))
	var members []string
	for _, member := range s.Members {
		address := member.Host
		if member.Port != 0 {
			address = net.JoinHostPort(member.Host, strconv.Itoa(member.Port))
		}
		members = append(members, fmt.Sprintf("%-7s %s on %s", member.Role, member.InstanceID, address))
	}
	out.rows("Members", members)
	if !s.LastSuccess.IsZero() {
		out.row("Last success", humanize.RelTime(s.LastSuccess, s.Now, "ago", "from now"))
	}
}
