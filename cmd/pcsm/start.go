package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize/english"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"pcsm/reconcile"
)

func (p *program) startCommand() *cli.Command {
	return &cli.Command{
		Name:  "start",
		Usage: "begin a new replication, for the next invocation to carry out",
		Description: `A new target needs no start: "pcsm once" begins by itself. Use start after a reset or a
finalize, in resident mode, or to replace what the target holds. With --drop-existing it
first lists what it will drop, and on a terminal it asks.

With source and target swapped after a cutover or a finalize, it begins the way back, without a clone.

Examples:
  pcsm start --include-namespaces 'shop.*,crm.customers'
  pcsm start --source mongodb://new --target mongodb://old   # the way back
  pcsm start --keep-existing                                 # the target is restored from a snapshot
  pcsm start --drop-existing`,
		Flags: workFlags(
			dropExistingFlag(),
			decisionFlag("keep-existing", "keep the target's collections: save the documents that differ, and rewrite only those"),
			decisionFlag("force", "start although a pattern matches nothing, and let --drop-existing destroy what applications may have written to the target"),
			switchFlag(ownOptions, "pause-on-initial-sync", "pause when the clone is done and has caught up"),
		),
		Action: p.withInstance(bothClusters, p.start),
	}
}

func (p *program) start(c *cli.Context, instance *reconcile.Instance) error {
	options := reconcile.StartOptions{
		DropExisting: c.Bool("drop-existing"), AllowEmpty: c.Bool("force"), Force: c.Bool("force"),
		PauseOnInitialSync: c.Bool("pause-on-initial-sync"),
	}
	if options.KeepExisting = c.Bool("keep-existing"); options.KeepExisting {
		if options.DropExisting && os.Getenv(variable("drop-existing")) == "" {
			return usageErrorf("give either --keep-existing or --drop-existing, not both")
		}
		options.DropExisting = false
	}
	if options.DropExisting {
		dryRun := options
		dryRun.DryRun = true
		dropped, err := instance.Start(c.Context, dryRun)
		if err == nil && len(dropped) > 0 {
			err = p.announce(c.Context, dropped)
		}
		if err != nil {
			return err
		}
		options.Agreed = dropped
	}
	dropped, err := instance.Start(c.Context, options)
	if err != nil {
		return err
	}
	const started = "Started. The next invocation does the work; to do it now: pcsm once --until-caught-up"
	return p.answer(struct {
		verdict
		Message string              `json:"message"`
		Dropped []reconcile.Dropped `json:"dropped"`
	}{verdictOf(nil), started, dropped}, func(out page) { out.row(started) })
}

// announce lists what a start will drop, and asks a person who is there.
func (p *program) announce(ctx context.Context, dropped []reconcile.Dropped) error {
	asks := term.IsTerminal(int(os.Stdin.Fd()))
	if p.logJSON && !asks {
		for _, d := range dropped {
			p.log.Warn("will drop", "namespace", d.Namespace, "documents", d.Documents, "promoted", d.Promoted)
		}
		return nil
	}
	columns := tabwriter.NewWriter(p.stderr, 0, 0, 2, ' ', 0)
	out := page{columns}
	out.row("These will be dropped from the target, for good:")
	for _, d := range dropped {
		cells := []string{"", d.Namespace, english.Plural(int(d.Documents), "document", "")}
		if d.Promoted {
			cells = append(cells, "finalized: applications may have written to it")
		}
		out.row(cells...)
	}
	if err := columns.Flush(); err != nil || !asks {
		return err
	}
	_, _ = fmt.Fprint(p.stderr, "Drop them? [y/N] ")
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // No answer is a no.
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return reconcile.Verdict{Kind: reconcile.ErrNeedsPerson, Cause: "not started, and nothing is dropped"}
}
