package main

import (
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) startCommand() *cli.Command {
	return &cli.Command{
		Name:  "start",
		Usage: "begin a new replication, for the next invocation to carry out",
		Description: `A new target needs no start: "pcsm once" begins by itself. Use start after a reset or a
finalize, in resident mode, or to replace what the target holds.

Examples:
  pcsm start --include-namespaces 'shop.*,crm.customers'
  pcsm start --drop-existing`,
		Flags: workFlags(
			dropExistingFlag(),
			decisionFlag("force", "start even if the selection, or one of its patterns, matches nothing"),
			switchFlag(ownOptions, "pause-on-initial-sync", "pause when the clone is done and has caught up"),
		),
		Action: p.withInstance(bothClusters, func(c *cli.Context, instance *reconcile.Instance) error {
			err := instance.Start(c.Context, reconcile.StartOptions{
				DropExisting:       c.Bool("drop-existing"),
				Force:              c.Bool("force"),
				PauseOnInitialSync: c.Bool("pause-on-initial-sync"),
			})
			if err != nil {
				return err
			}
			return p.confirm("Started. The next invocation does the work; to do it now: pcsm once --until-caught-up")
		}),
	}
}
