package main

import (
	"context"
	"errors"
	"time"

	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) repairCommand() *cli.Command {
	return &cli.Command{
		Name:      "repair",
		ArgsUsage: namespaceArguments,
		Usage:     "rewrite only what differs; also the way back after the oplog has rolled over",
		Description: `Compares like verify, and makes the target what the source is. It first saves each document
that it replaces or deletes in the target's percona_clustersync_mongodb_displaced. Any
invocation carries on a repair that was cut short.

Examples:
  pcsm repair --dry-run
  pcsm repair --source mongodb://old --target mongodb://new`,
		Flags: workFlags(
			runForFlag("until it is done"),
			decisionFlag("dry-run", "only say what it would change"),
			decisionFlag("drop-existing", "also drop selected target collections that this replication did not create"),
			decisionFlag("force", "follow a source that has lost history, and let --drop-existing drop collections that were finalized"),
		),
		Action: p.withInstance(bothClusters, p.repair),
	}
}

func (p *program) repair(c *cli.Context, instance *reconcile.Instance) error {
	options := reconcile.RepairOptions{DropExisting: c.Bool("drop-existing"), Force: c.Bool("force"), Namespaces: c.Args().Slice()}
	if c.Bool("dry-run") {
		return p.previewRepair(c, instance, options)
	}
	return p.invoke(c, instance, invocation{
		goal:    reconcile.RepairDone,
		request: func(ctx context.Context) error { return instance.Repair(ctx, options) },
		describe: func(out page, _ reconcile.Result, status reconcile.Status) {
			describeSweep(out, "Repair", status.Repair)
			describeDifferences(out, "Repaired", status.Repair)
		},
	})
}

func (p *program) previewRepair(c *cli.Context, instance *reconcile.Instance, options reconcile.RepairOptions) error {
	ctx, cancel := context.WithCancel(c.Context)
	defer cancel()
	if c.IsSet("run-for") {
		defer time.AfterFunc(c.Duration("run-for"), cancel).Stop()
	}
	if err := instance.CheckSelection(ctx); err != nil {
		return err
	}
	found, err := instance.PreviewRepair(ctx, options)
	if err != nil && ctx.Err() == nil {
		return err
	} else if err != nil {
		err = reconcile.Verdict{Kind: reconcile.ErrGoalNotReached, Cause: "the dry run was stopped before it had compared everything"}
	}
	return errors.Join(err, p.answer(struct {
		verdict
		DryRun reconcile.Sweep `json:"dryRun"`
	}{verdictOf(err), found}, func(out page) {
		out.row("Dry run", describeCounts(found))
		describeDifferences(out, "Would repair", &found)
	}))
}
