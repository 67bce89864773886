package main

import (
	"strconv"

	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) historyCommand() *cli.Command {
	return &cli.Command{
		Name:  "history",
		Usage: "list recent runs, role changes, and the drops and renames that were applied",
		Description: `Example:
  pcsm history --target mongodb://new --limit 100`,
		Flags:  clusterFlags(&cli.IntFlag{Category: ownOptions, Name: "limit", Value: 30, Usage: "show the latest `N` entries"}),
		Action: p.withInstance(targetOnly, p.history),
	}
}

func (p *program) history(c *cli.Context, instance *reconcile.Instance) error {
	limit := c.Int("limit")
	if limit < 1 {
		return usageErrorf("--limit must be at least 1, not %d", limit)
	}
	events, err := instance.History(c.Context, limit)
	if err != nil {
		return err
	}
	return p.answer(struct {
		verdict
		Events []reconcile.Event `json:"events"`
	}{verdictOf(nil), events}, func(out page) {
		if len(events) == 0 {
			out.row("Nothing has run on this target.")
			return
		}
		out.row("TIME", "TERM", "EVENT", "INSTANCE", "HOST", "DETAIL")
		for _, e := range events {
			out.row(timestamp(e.At), strconv.FormatInt(e.Term, 10), e.Kind, e.InstanceID, e.Host, e.Detail)
		}
	})
}
