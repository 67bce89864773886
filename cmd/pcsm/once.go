package main

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) onceCommand() *cli.Command {
	return &cli.Command{
		Name:  "once",
		Usage: "replicate for a while, then exit",
		Description: `Takes the lease, works until just before it ends, checkpoints and releases it. If another
instance holds the lease, it exits as STANDBY. On a new target it begins the replication.

Examples:
  pcsm once --source mongodb://old --target mongodb://new --until-caught-up
  pcsm once --run-for 90s --pushgateway http://localhost:9091   # every minute: no gap
  pcsm once --include-namespaces 'shop, crm.customers' --exclude-namespaces shop.sessions`,
		Flags: workFlags(append(apiFlags("off"),
			runForFlag("the lease's TTL minus its margin"),
			switchFlag(ownOptions, "until-caught-up", "go on until the target has all that the source had at the start"),
		)...),
		Action: func(c *cli.Context) error {
			if c.IsSet("port") {
				return p.withAPI(c, apiSettings{port: c.Int("port")}, p.once)
			}
			return p.withInstance(bothClusters, p.once)(c)
		},
	}
}

func (p *program) once(c *cli.Context, instance *reconcile.Instance) error {
	how := invocation{goal: reconcile.NoGoal, describe: describeRun}
	if c.Bool("until-caught-up") {
		how.goal = reconcile.CaughtUp
	}
	return p.invoke(c, instance, how)
}

func describeRun(out page, result reconcile.Result, status reconcile.Status) {
	work := fmt.Sprintf("%s documents copied and %s events applied in %s",
		humanize.Comma(result.DocumentsCopied), humanize.Comma(result.EventsApplied), result.Duration.Round(10*time.Millisecond))
	switch {
	case result.Deposed:
		out.row("Role", fmt.Sprintf("STANDBY, deposed from term %d: %s", result.Term, work))
	case result.Role == reconcile.Active:
		out.row("Role", fmt.Sprintf("ACTIVE in term %d: %s", result.Term, work))
	case status.Lease.Holder != "":
		out.row("Role", fmt.Sprintf("STANDBY: %s holds the lease in term %d", status.Lease.Holder, status.Lease.Term))
	case status.State == reconcile.Finalized:
		out.row("Role", "none: nothing is being replicated, until `pcsm start` begins anew")
	default:
		out.row("Role", "STANDBY")
	}
	describeReplication(out, status)
}

// nextCommand names the command that finishes what is left, if anything is.
func nextCommand(s reconcile.Status) string { return withName(nextStep(s), s.Name) }

func nextStep(s reconcile.Status) string {
	switch {
	case underWay(s.Repair):
		return "pcsm repair"
	case s.State == reconcile.Idle:
		return "pcsm start"
	case s.State == reconcile.Paused && s.PausedBefore:
		return "pcsm finalize --without-source"
	case s.State == reconcile.Paused:
		return "pcsm resume"
	case s.State == reconcile.Finalizing && s.Finalization != nil && s.Finalization.Cutover != nil:
		return "pcsm cutover"
	case s.State == reconcile.Finalizing:
		return "pcsm finalize"
	case underWay(s.Verification):
		return "pcsm verify"
	case s.State != reconcile.Running || s.Lease.Holder != "":
		// A failure names its own way out, and a holder is at work already.
		return ""
	case s.InitialSync == nil || !s.InitialSync.Completed || s.LagTimeSeconds > caughtUpLag:
		return "pcsm once --until-caught-up"
	}
	return ""
}
