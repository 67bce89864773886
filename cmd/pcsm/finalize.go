package main

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) finalizeCommand() *cli.Command {
	return &cli.Command{
		Name:  "finalize",
		Usage: "catch up, restore unique and TTL indexes, and end the replication",
		Description: `Stop the writers on the source first. Returns when the target is ready for them.
It compares the catalogs, and refuses a target that is known to differ.

Examples:
  pcsm finalize --source mongodb://old --target mongodb://new
  pcsm finalize --without-source --target mongodb://new   # the source is lost`,
		Flags: workFlags(
			runForFlag("until it is done"),
			decisionFlag("force", "finalize although the source is ahead or still being written, or the target is known to differ; once finalized, do without the indexes that cannot be restored"),
			decisionFlag("without-source", "promote the target as it is, and print the point in time that it reached"),
		),
		Action: func(c *cli.Context) error {
			if c.Bool("without-source") {
				return p.withInstance(sourceIfAny, p.finalize)(c)
			}
			return p.withInstance(bothClusters, p.finalize)(c)
		},
	}
}

func (p *program) finalize(c *cli.Context, instance *reconcile.Instance) error {
	return p.invoke(c, instance, invocation{
		goal: reconcile.FinalizeDone,
		request: func(ctx context.Context) error {
			return instance.Finalize(ctx, reconcile.FinalizeOptions{Force: c.Bool("force"), WithoutSource: c.Bool("without-source")})
		},
		describe: func(out page, _ reconcile.Result, status reconcile.Status) {
			describeReplication(out, status)
			describeFinalization(out, status.Finalization)
			if status.CanWrite && status.WriteBlock == nil {
				out.row("Writes", "send the applications to the target: the source is not blocked, and nothing that it took after the checkpoint is copied")
			}
		},
	})
}

func describeFinalization(out page, f *reconcile.Finalization) {
	if f == nil {
		return
	}
	if f.Completed {
		out.row("Finalized", timestamp(f.CompletedAt))
	} else {
		out.row("Finalizing", "since "+timestamp(f.StartedAt))
	}
	describeCutover(out, f.Cutover)
	var indexes []string
	for _, index := range f.UnsuccessfulIndexes {
		indexes = append(indexes, fmt.Sprintf("%s index %s %s: %s", index.Namespace, index.IndexName, index.Keys, index.Reason))
	}
	out.rows("Not restored", indexes)
}
