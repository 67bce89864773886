package main

import (
	"context"

	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) repairCommand() *cli.Command {
	return &cli.Command{
		Name:  "repair",
		Usage: "rewrite only what differs; also the way back after the oplog has rolled over",
		Description: `Compares like verify, and makes the target what the source is. Any invocation carries on
a repair that was cut short.

Example:
  pcsm repair --source mongodb://old --target mongodb://new`,
		Flags: workFlags(
			runForFlag("until it is done"),
			decisionFlag("drop-existing", "also drop selected target collections that pcsm did not create"),
		),
		Action: p.withInstance(bothClusters, func(c *cli.Context, instance *reconcile.Instance) error {
			return p.invoke(c, instance, invocation{
				goal:    reconcile.RepairDone,
				request: func(ctx context.Context) error { return instance.Repair(ctx, c.Bool("drop-existing")) },
				describe: func(out page, _ reconcile.Result, status reconcile.Status) {
					describeSweep(out, "Repair", status.Repair)
					describeDifferences(out, "Repaired", status.Repair)
				},
			})
		}),
	}
}
