package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) cutoverCommand() *cli.Command {
	return &cli.Command{
		Name:  "cutover",
		Usage: "verify, block the source's writes, and open the target, with the applications running",
		Description: `Verifies and catches up. Then it blocks writes on the source, applies the last of them, makes the
target enforce uniqueness, runs --exec, and finishes as finalize does. The source stays blocked.
If it is killed, the next "pcsm once" finishes or undoes it.

Examples:
  pcsm cutover --exec 'kubectl set env deployment/shop --from=secret/new-cluster'
  pcsm cutover --max-outage 5s`,
		Flags: workFlags(
			runForFlag("until it is done"),
			decisionFlag("force", "let a target that is held back apply the drops that are pending"),
			textFlag(ownOptions, "exec", "none", "shell `COMMAND` that sends the applications to the open target"),
			durationFlag(ownOptions, "max-outage", reconcile.DefaultMaxOutage.String(), "unblock the source and go on replicating, if the target is not open after this `DURATION`"),
		),
		Action: p.withInstance(bothClusters, p.cutover),
	}
}

func (p *program) cutover(c *cli.Context, instance *reconcile.Instance) error {
	options := &reconcile.CutoverOptions{MaxOutage: c.Duration("max-outage")}
	if line := strings.TrimSpace(c.String("exec")); line != "" {
		// Once the source is blocked, it is too late to find that it cannot run.
		if output, err := exec.Command("sh", "-n", "-c", line).CombinedOutput(); err != nil {
			return usageErrorf("--exec cannot be run by sh: %v: %s", err, strings.TrimSpace(string(output)))
		}
		options.Exec = func() error {
			command := exec.Command("sh", "-c", line)
			// Standard output is for the result. A process that the command leaves behind may keep its output open.
			command.Stdout, command.Stderr = p.stderr.out, p.stderr.out
			return command.Run()
		}
	}
	return p.invoke(c, instance, invocation{
		goal: reconcile.FinalizeDone, cutover: options,
		request: func(ctx context.Context) error { return instance.CheckCutover(ctx, c.Bool("force")) },
		describe: func(out page, _ reconcile.Result, status reconcile.Status) {
			describeReplication(out, status)
			describeFinalization(out, status.Finalization)
			describeWrites(out, status)
		},
	})
}

func describeCutover(out page, cutover *reconcile.Cutover) {
	if cutover == nil {
		return
	}
	if cutover.OutageSeconds > 0 {
		out.row("Outage", fmt.Sprintf("writes stood still for %s", time.Duration(cutover.OutageSeconds*float64(time.Second)).Round(time.Millisecond)))
	}
	if cutover.Exec != "" && cutover.Exec != "done" && !cutover.OpenedAt.IsZero() {
		out.row("Command", cutover.Exec+": applications may not have been sent to the target")
	}
}

// describeWrites says where applications can write.
func describeWrites(out page, s reconcile.Status) {
	if s.CanWrite {
		out.row("Writes", "the target is open to applications")
	}
	if block := s.WriteBlock; block != nil {
		out.row("Blocked", fmt.Sprintf("writes on the %s (%s), since %s", block.Cluster, block.Name, timestamp(block.Since)))
	}
	if s.SourceWrites != nil {
		out.row("Warning", s.SourceWrites.String())
	} else if s.SourceUnchecked {
		out.row("Warning", "the old source's oplog does not show whether it has been written since")
	}
}
