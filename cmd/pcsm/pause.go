package main

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) pauseCommand() *cli.Command {
	return &cli.Command{
		Name:  "pause",
		Usage: "stop replicating until resume",
		Description: `Returns when no instance is writing any more. Resume while the source's oplog still
holds the checkpoint.

Example:
  pcsm pause --target mongodb://new`,
		Flags: clusterFlags(),
		Action: p.withInstance(sourceIfAny, func(c *cli.Context, instance *reconcile.Instance) error {
			if err := instance.Pause(c.Context); err != nil {
				return err
			}
			if err := instance.AwaitObserved(c.Context); err != nil {
				return fmt.Errorf("the pause is recorded, but the ACTIVE instance has not confirmed it: %w", err)
			}
			return p.confirm("Paused. To go on: pcsm resume")
		}),
	}
}
