package main

import (
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) resumeCommand() *cli.Command {
	return &cli.Command{
		Name:  "resume",
		Usage: "go on after a pause or a failure",
		Description: `Examples:
  pcsm resume --target mongodb://new
  pcsm resume --from-failure   # after fixing what "pcsm status" names`,
		Flags: clusterFlags(decisionFlag("from-failure", "leave the failed state and try again")),
		Action: p.withInstance(sourceIfAny, func(c *cli.Context, instance *reconcile.Instance) error {
			if err := instance.Resume(c.Context, c.Bool("from-failure")); err != nil {
				return err
			}
			return p.confirm("Resumed. The next invocation goes on from the checkpoint.")
		}),
	}
}
