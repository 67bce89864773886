package main

import (
	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) pendingCommand() *cli.Command {
	return &cli.Command{
		Name:  "pending",
		Usage: "list the drops, renames and mass changes that the target has yet to apply",
		Description: `Reads the source's history after the checkpoint, and writes nothing.

Example:
  pcsm pending
  pcsm pause --before 1799400000.7   # the TS of the mistake
  pcsm finalize --without-source     # promote the target, without any later write

To keep the source instead, copy the lost documents back from the target, and run pcsm resume;
` + ownIndexes + ".",
		Flags: clusterFlags(),
		Action: p.withInstance(bothClusters, func(c *cli.Context, instance *reconcile.Instance) error {
			events, err := instance.Pending(c.Context)
			if err != nil {
				return err
			}
			return p.answer(struct {
				verdict
				Events []reconcile.PendingEvent `json:"events"`
			}{verdictOf(nil), events}, func(out page) { describePending(out, events) })
		}),
	}
}

func describePending(out page, events []reconcile.PendingEvent) {
	if len(events) == 0 {
		out.row("Nothing that destroys or reshapes data is pending.")
		return
	}
	out.row("TS", "TIME", "KIND", "NAMESPACE", "DETAIL")
	for _, e := range events {
		if e.Count > 1 {
			e.Detail = humanize.Comma(e.Count) + " documents"
		}
		out.row(e.TS, timestamp(e.ISODate), e.Kind, e.Namespace, e.Detail)
	}
}
