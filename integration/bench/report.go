package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// row is a line of the table: the rounds of one contender or command.
type row struct {
	name    string
	samples []sample
	// count is the operations, documents or collections of a round. Without one the result is a time.
	count int
	// speed is in multiples of the row that rival names. These and goal are filled in only on pcsm's rows.
	speed float64
	rival string
	goal  goal
	err   error
	// linkLimit is the least time that the link allows, if that is known.
	linkLimit time.Duration
}

// add keeps the outcome of a round, and shows it as progress.
func (r *row) add(s sample, err error) {
	if err != nil {
		r.err = err
		progress("  %s failed: %v", r.name, err)
		return
	}
	r.samples = append(r.samples, s)
	progress("  %s: %s", r.name, r.result(s.elapsed))
}

func (r *row) elapsed() time.Duration {
	return median(r.samples, func(s sample) time.Duration { return s.elapsed })
}

// compareWith states how many times as fast as the other r is. The other's good rounds
// count even if one failed, or that failure would leave r a slower rival.
func (r *row) compareWith(other *row) {
	if r.err == nil && other.samples != nil {
		r.speed, r.rival = other.elapsed().Seconds()/r.elapsed().Seconds(), other.name
	}
}

func (r *row) result(elapsed time.Duration) string {
	if r.count == 0 {
		return fmt.Sprintf("%.1f ms", elapsed.Seconds()*1000)
	}
	rate, decimals := float64(r.count)/elapsed.Seconds(), 0
	if rate < 100 {
		decimals = 1
	}
	return fmt.Sprintf("%s/s (%.2f s)", humanize.CommafWithDigits(rate, decimals), elapsed.Seconds())
}

func printHeader() {
	printCells("Workload", "Run", "Median", "Range", "Speed", "Link", "Goal", "Tool CPU", "Source CPU", "Target CPU", "Peak memory")
	fmt.Println("|---|---|--:|--:|---|---|---|--:|--:|--:|--:|")
}

func (r *row) print(workload string) {
	if r.samples == nil {
		printCells(workload, r.name, "failed", "", "", "", "", "", "", "", "")
		return
	}
	name, verdict := r.name, r.goal.verdict(r)
	if r.err != nil {
		name, verdict = name+" (a round failed)", ""
	}
	byElapsed := func(a, b sample) int { return cmp.Compare(a.elapsed, b.elapsed) }
	spread := fmt.Sprintf("%.3f–%.3f s", slices.MinFunc(r.samples, byElapsed).elapsed.Seconds(), slices.MaxFunc(r.samples, byElapsed).elapsed.Seconds())
	var ratio, peak string
	if r.rival != "" {
		ratio = fmt.Sprintf("%.2f× %s", r.speed, r.rival)
	}
	if r.peakMB() > 0 {
		peak = fmt.Sprintf("%d MB", r.peakMB())
	}
	printCells(workload, name, r.result(r.elapsed()), spread, ratio, r.link(), verdict,
		r.cpu(func(s sample) time.Duration { return s.toolCPU }),
		r.cpu(func(s sample) time.Duration { return s.sourceCPU }),
		r.cpu(func(s sample) time.Duration { return s.targetCPU }),
		peak)
}

func (r *row) ofLink() float64 { return r.linkLimit.Seconds() / r.elapsed().Seconds() }

// link is what the links carried in their busier direction, and how the speed compares with their limit.
func (r *row) link() string {
	carried := median(r.samples, func(s sample) float64 { return float64(s.linkBytes) })
	if carried == 0 {
		return ""
	}
	text := fmt.Sprintf("%.1f MB at %.2f MB/s", carried/1e6, carried/1e6/r.elapsed().Seconds())
	if r.linkLimit > 0 {
		text += fmt.Sprintf(", %.0f%% of %s", 100*r.ofLink(), r.result(r.linkLimit))
	}
	return text
}

// peakMB is the highest of any round, rounded up, since its goal is a ceiling.
func (r *row) peakMB() uint64 {
	most := slices.MaxFunc(r.samples, func(a, b sample) int { return cmp.Compare(a.peakBytes, b.peakBytes) })
	return (most.peakBytes + 1<<20 - 1) >> 20
}

// cpu is empty for what was not metered.
func (r *row) cpu(figure func(sample) time.Duration) string {
	if value := median(r.samples, figure); value > 0 {
		return fmt.Sprintf("%.2f s", value.Seconds())
	}
	return ""
}

func median[T any, N time.Duration | float64](items []T, figure func(T) N) N {
	figures := make([]N, len(items))
	for i, item := range items {
		figures[i] = figure(item)
	}
	slices.Sort(figures)
	return (figures[(len(figures)-1)/2] + figures[len(figures)/2]) / 2
}

func printCells(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

func progress(format string, args ...any) {
	fmt.Fprintln(os.Stderr, time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}
