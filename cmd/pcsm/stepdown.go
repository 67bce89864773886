package main

import (
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) stepDownCommand() *cli.Command {
	return &cli.Command{
		Name:  "stepdown",
		Usage: "ask the ACTIVE instance to hand over now",
		Description: `Returns when the holder has let go. A waiting STANDBY takes over.

Example:
  pcsm stepdown --target mongodb://new`,
		Flags: clusterFlags(),
		Action: p.withInstance(sourceIfAny, func(c *cli.Context, instance *reconcile.Instance) error {
			holder, err := instance.StepDown(c.Context)
			switch {
			case err != nil:
				return err
			case holder == "":
				return p.confirm("No instance holds the lease.")
			}
			return p.confirm(holder + " no longer holds the lease.")
		}),
	}
}
