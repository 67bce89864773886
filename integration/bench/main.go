// Command bench measures pcsm between throwaway clusters on loopback, and prints a Markdown table.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"pcsm/integration/invoke"
)

// settings are the flags that every benchmark obeys.
type settings struct {
	binary, peer string
	peerModes    []string
	rounds       int
	// withLimits adds the servers' own, where there is no peer to compare with.
	withLimits bool
	// withBareLoops adds the bound for writes of one kind to one collection.
	withBareLoops bool
	// patience bounds one run, so that a stuck contender fails alone.
	patience time.Duration
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	var s settings
	flag.StringVar(&s.binary, "binary", "", "the pcsm binary to measure (default: built from this checkout)")
	flag.StringVar(&s.peer, "peer", "", "a binary of Percona's pcsm to compare with (default: compare with the servers' own limit)")
	flag.BoolVar(&s.withLimits, "limits", true, "without a peer, also run the reads alone and the writes alone")
	flag.BoolVar(&s.withBareLoops, "bare", false, "also run bare loops, which bound a clone of one collection, or a backlog of one kind of write")
	flag.IntVar(&s.rounds, "rounds", 3, "rounds of each run, of which the median is shown")
	flag.DurationVar(&s.patience, "timeout", 10*time.Minute, "when a single run counts as failed")
	peerModes := flag.String("peer-modes", "default,tuned", "the peer's settings to run")
	only := flag.String("only", "main", "workloads or groups (main, varied, tenfold, sites, links, cutovers, reshaping), separated by commas")
	scale := flag.Float64("scale", 1, "multiplies the size of every workload")
	sampleFolder := flag.String("samples", "", "a folder of MongoDB's sample data, for the sites and links (default: generated documents)")
	list := flag.Bool("list", false, "list the workloads")
	flag.Parse()
	s.peerModes = strings.Split(*peerModes, ",")
	if err := s.validate(*scale); err != nil {
		return err
	}

	realistic, err := realisticDataset(*sampleFolder)
	if err != nil {
		return err
	}
	all := catalog(func(size int) int { return max(2, int(float64(size)**scale)) }, realistic)
	if *list {
		for _, b := range all {
			fmt.Printf("%-7s %-26s %s\n", b.group, b.name, b.title)
		}
		return nil
	}
	chosen, err := choose(all, strings.Split(*only, ","))
	if err != nil {
		return err
	}
	if s.binary == "" {
		binary, remove, err := invoke.Build(ctx)
		if err != nil {
			return err
		}
		s.binary = binary
		return errors.Join(s.runAll(ctx, chosen), remove())
	}
	return s.runAll(ctx, chosen)
}

func (s settings) validate(scale float64) error {
	if s.rounds < 1 || scale <= 0 || flag.NArg() > 0 {
		return errors.New("--rounds and --scale must be above zero, and there are no arguments")
	}
	for _, mode := range s.peerModes {
		if _, known := peerModes[mode]; !known {
			return fmt.Errorf("--peer-modes has %q, which is neither default nor tuned", mode)
		}
	}
	return nil
}

func choose(all []benchmark, names []string) (chosen []benchmark, err error) {
	for _, name := range names {
		matching := slices.DeleteFunc(slices.Clone(all), func(b benchmark) bool { return b.name != name && b.group != name })
		if len(matching) == 0 {
			return nil, fmt.Errorf("no workload %q; see --list", name)
		}
		chosen = append(chosen, matching...)
	}
	return chosen, nil
}

// runAll prints each benchmark's rows as it ends, and goes on after a failure.
func (s settings) runAll(ctx context.Context, benchmarks []benchmark) error {
	printHeader()
	var failed []string
	for _, b := range benchmarks {
		progress("%s: %s", b.name, b.title)
		rows, err := s.runOne(ctx, b)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			rows = []*row{{name: "set-up"}}
			rows[0].add(sample{}, err)
		}
		for _, r := range rows {
			r.print(b.name)
			if r.err != nil {
				failed = append(failed, b.name+" ("+r.name+")")
			}
		}
	}
	if failed != nil {
		return errors.New("failed: " + strings.Join(failed, ", "))
	}
	return nil
}

func (s settings) runOne(ctx context.Context, b benchmark) (rows []*row, err error) {
	stage, err := newStage(ctx, s, b)
	if err != nil {
		return nil, err
	}
	rows, err = b.method(stage, ctx)
	return rows, errors.Join(err, stage.source.close())
}
