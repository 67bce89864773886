package main

import (
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) unblockCommand() *cli.Command {
	return &cli.Command{
		Name:  "unblock",
		Usage: "lift a write block that pcsm has set on the cluster given as --target",
		Description: `After a cutover, what is written to the old cluster reaches the new one no more.

Example:
  pcsm unblock --target mongodb://old`,
		Flags: clusterFlags(decisionFlag("force", "lift a block that is not pcsm's, or that an unfinished cutover needs")),
		Action: p.withInstance(sourceIfAny, func(c *cli.Context, instance *reconcile.Instance) error {
			lifted, err := instance.Unblock(c.Context, c.Bool("force"))
			switch {
			case err != nil:
				return err
			case !lifted:
				return p.confirm("This cluster is not blocked. For the old source of a cutover, give that as --target.")
			}
			return p.confirm("Unblocked: this cluster takes everyone's writes.")
		}),
	}
}
