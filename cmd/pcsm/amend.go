package main

import (
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) amendCommand() *cli.Command {
	return &cli.Command{
		Name:  "amend",
		Usage: "change the stored settings of a running, paused or failed replication",
		Description: `Settings that are not given stay as they are.

Examples:
  pcsm amend --copy-users
  pcsm amend --protect-target=false`,
		Flags:  clusterFlags(selectionFlags()...),
		Action: p.withInstance(bothClusters, p.amend),
	}
}

func (p *program) amend(c *cli.Context, instance *reconcile.Instance) error {
	given := func(name string) *bool {
		if !c.IsSet(name) {
			return nil
		}
		return new(c.Bool(name))
	}
	change := reconcile.Amendment{CopyUsers: given("copy-users"), ProtectTarget: given("protect-target")}
	if change == (reconcile.Amendment{}) {
		return usageErrorf("name a setting to change; see pcsm amend --help")
	}
	if err := instance.Amend(c.Context, change); err != nil {
		return err
	}
	return p.confirm("Amended. The next invocation goes by it.")
}
