package main

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) verifyCommand() *cli.Command {
	return &cli.Command{
		Name:  "verify",
		Usage: "compare the catalog and every document's bytes",
		Description: `The source may be written meanwhile. Exits 3 if anything differs. Any invocation carries
on a verify that was cut short.

Examples:
  pcsm verify --source mongodb://old --target mongodb://new
  pcsm verify --max-rate 20000 --run-for 10m`,
		Flags: workFlags(runForFlag("until it is done")),
		Action: p.withInstance(bothClusters, func(c *cli.Context, instance *reconcile.Instance) error {
			return p.invoke(c, instance, invocation{
				goal:    reconcile.VerifyDone,
				request: instance.Verify,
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
	stage := fmt.Sprintf("%d%% done", percent(s.Bytes, s.EstimatedBytes))
	found := "no differences so far"
	if s.Completed {
		stage, found = "completed "+timestamp(s.CompletedAt), "no differences"
	}
	if s.Total() > 0 {
		found = fmt.Sprintf("%s missing, %s different, %s extra, %s in the catalog",
			humanize.Comma(s.Missing), humanize.Comma(s.Different), humanize.Comma(s.Extra), humanize.Comma(s.Catalog))
	}
	out.row(label, fmt.Sprintf("%s: %s documents compared (%s); %s", stage, humanize.Comma(s.Documents), size(s.Bytes), found))
}

func describeDifferences(out page, label string, s *reconcile.Sweep) {
	if s == nil {
		return
	}
	var lines []string
	for _, d := range s.Differences {
		line := d.Namespace
		if d.ID != "" {
			line += " _id " + string(d.ID)
		}
		lines = append(lines, strings.TrimSuffix(line+": "+d.Kind+": "+d.Detail, ": "))
	}
	if unlisted := s.Total() - int64(len(lines)); unlisted > 0 {
		lines = append(lines, "and "+humanize.Comma(unlisted)+" more")
	}
	out.rows(label, lines)
}
