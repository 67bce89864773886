package main

import (
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) amendCommand() *cli.Command {
	return &cli.Command{
		Name:  "amend",
		Usage: "change the stored settings of a running, paused or failed replication",
		Description: `Settings that are not given stay as they are, and a list that is given replaces the stored one.
What comes in is cloned while the rest goes on. What goes out keeps its data, and gets back its unique
and TTL behaviour. To leave out the collection that a replication has failed on also resumes it.

Examples:
  pcsm amend --exclude-namespaces 'shop.sessions,*.tmp_*'
  pcsm amend --include-namespaces '*' --exclude-namespaces '' --keep-existing
  pcsm amend --delay 4h --verify-every 0
  pcsm amend --copy-users
  pcsm amend --protect-target=false`,
		Flags: clusterFlags(append(selectionFlags(),
			decisionFlag("keep-existing", "let what comes in take the target's collections of its names: save the documents that differ, and rewrite only those"),
			decisionFlag("force", "amend although an include pattern matches nothing"),
		)...),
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
	change := reconcile.Amendment{
		Include: list(c, "include-namespaces"), Exclude: list(c, "exclude-namespaces"), CopyUsers: given("copy-users"), ProtectTarget: given("protect-target"),
		Delay: durationIfSet(c, "delay"), VerifyEvery: durationIfSet(c, "verify-every"),
		AllowEmpty: c.Bool("force"), KeepExisting: c.Bool("keep-existing"),
	}
	if change.Include == nil && change.Exclude == nil && change.CopyUsers == nil && change.ProtectTarget == nil && change.Delay == nil && change.VerifyEvery == nil {
		return usageErrorf("name a setting to change; see pcsm amend --help")
	}
	if err := instance.Amend(c.Context, change); err != nil {
		return err
	}
	return p.confirm("Amended. The next invocation goes by it; a schedule that gives these settings too must give the new ones.")
}
