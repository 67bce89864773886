package main

import (
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) resetCommand() *cli.Command {
	command := p.resetOf("reset", reconcile.ResetAll, "clear pcsm's own state in the target, never user data",
		"Reset. The state is idle: nothing is replicated until pcsm start.")
	command.Description = `Stop the schedule first. The copied collections stay, and get back their unique and TTL
behaviour, so their documents begin to expire. With --pushgateway, a full reset also deletes the group's metrics.

Examples:
  pcsm reset --target mongodb://new --pushgateway http://localhost:9091
  pcsm reset lease --force`
	command.Subcommands = []*cli.Command{
		p.resetOf("lease", reconcile.ResetLease, "free the lease; its term never falls", "The lease is free."),
		p.resetOf("members", reconcile.ResetMembers, "forget the members", "The members are forgotten."),
		p.resetOf("recovery", reconcile.ResetRecovery, "forget the replication and its checkpoint",
			"The checkpoint is forgotten. Nothing is replicated until pcsm start."),
	}
	return command
}

func (p *program) resetOf(name string, scope reconcile.ResetScope, usage, confirmation string) *cli.Command {
	return &cli.Command{
		Name:  name,
		Usage: usage,
		Flags: clusterFlags(decisionFlag("force", "reset although an instance holds the lease, or an index cannot be restored")),
		Action: p.withInstance(sourceIfAny, func(c *cli.Context, instance *reconcile.Instance) error {
			metrics, err := p.newPublisher(c, instance)
			if err != nil {
				return err
			}
			deletes := scope == reconcile.ResetAll && metrics.gateway != nil
			var status reconcile.Status
			if deletes {
				status, _ = instance.Status(c.Context) // Only now does it show any shares. State that cannot be read is reset all the same.
			}
			if err := instance.Reset(c.Context, scope, c.Bool("force")); err != nil {
				return err
			}
			if !deletes {
				return p.confirm(confirmation)
			}
			if status.TargetName == "" {
				if status, err = instance.Status(c.Context); err != nil {
					return err
				}
			}
			if metrics.deleteGroup(&status) {
				return p.confirm(confirmation + " Its metrics are deleted from the Pushgateway.")
			}
			return p.confirm(confirmation)
		}),
	}
}
