package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) verifyCommand() *cli.Command {
	return &cli.Command{
		Name:      "verify",
		ArgsUsage: namespaceArguments,
		Usage:     "compare the catalog and every document's bytes",
		Description: `The source may be written meanwhile. Exits 3 if anything differs. Any invocation carries
on a verify that was cut short.

Examples:
  pcsm verify --source mongodb://old --target mongodb://new
  pcsm verify shop.orders --all
  pcsm verify --max-rate 20000 --run-for 10m`,
		Flags: workFlags(runForFlag("until it is done"), decisionFlag("all", "list every difference, and not just the first hundred")),
		Action: p.withInstance(bothClusters, func(c *cli.Context, instance *reconcile.Instance) error {
			return p.invoke(c, instance, invocation{
				goal:    reconcile.VerifyDone,
				request: func(ctx context.Context) error { return instance.Verify(ctx, c.Args().Slice()...) },
				complete: func(status *reconcile.Status) (err error) {
					if found := status.Verification; c.Bool("all") && found != nil && found.Completed && found.Total() > int64(len(found.Differences)) {
						found.Differences, err = instance.ListDifferences(c.Context, *found)
					}
					return err
				},
				describe: func(out page, _ reconcile.Result, status reconcile.Status) {
					describeSweep(out, "Verify", status.Verification)
					describeDifferences(out, "Differs", status.Verification)
				},
			})
		}),
	}
}

// describeSweep sums up a verify or a repair.
func describeSweep(out page, label string, s *reconcile.Sweep) {
	if s == nil {
		return
	}
	if s.Error != "" {
		out.row(label, "given up: "+s.Error)
		return
	}
	stage := fmt.Sprintf("%d%% done", percent(s.Bytes, s.EstimatedBytes))
	if s.Completed {
		stage = "completed " + timestamp(s.CompletedAt)
	}
	if s.Periodic {
		stage = "periodic, " + stage
	} else if len(s.Namespaces) > 0 {
		stage = "only " + strings.Join(s.Namespaces, ", ") + ", " + stage
	}
	out.row(label, stage+": "+describeCounts(*s))
	for _, c := range s.Collections {
		out.row("", fmt.Sprintf("%s: %s missing, %s different, %s extra", c.Namespace, humanize.Comma(c.Missing), humanize.Comma(c.Different), humanize.Comma(c.Extra)))
	}
	if s.Saved > 0 {
		out.row("Saved", english.Plural(int(s.Saved), "document", "")+" that it replaced or deleted, in "+s.SavedIn+" on the target")
	}
}

func describeCounts(s reconcile.Sweep) string {
	found := "no differences"
	switch {
	case s.Total() > 0:
		found = fmt.Sprintf("%s missing, %s different, %s extra, %s in the catalog",
			humanize.Comma(s.Missing), humanize.Comma(s.Different), humanize.Comma(s.Extra), humanize.Comma(s.Catalog))
	case !s.Completed:
		found += " so far"
	}
	if s.Unmendable > 0 {
		found += ", " + humanize.Comma(s.Unmendable) + " not mended"
	}
	return fmt.Sprintf("%s documents compared (%s); %s", humanize.Comma(s.Documents), size(s.Bytes), found)
}

func describeDifferences(out page, label string, s *reconcile.Sweep) {
	if s == nil {
		return
	}
	var lines, unmended []string
	for _, d := range s.Differences {
		line := d.Namespace
		if d.ID != "" {
			line += " _id " + string(d.ID)
		}
		if d.Kind == "unmendable" {
			unmended = append(unmended, line+": "+d.Detail)
			continue
		}
		if d.Field != "" {
			d.Kind += ", first in " + d.Field
		}
		lines = append(lines, strings.TrimSuffix(line+": "+d.Kind+": "+d.Detail, ": "))
	}
	if unlisted := s.Total() - int64(len(s.Differences)); unlisted > 0 {
		lines = append(lines, "and "+humanize.Comma(unlisted)+" more")
	}
	out.rows(label, lines)
	out.rows("Not mended", unmended)
}
