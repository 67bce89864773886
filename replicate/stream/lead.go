package stream

import (
	"time"

	"pcsm/replicate/change"
)

// lead is how far the scout is ahead of the batches. What the run has no time to apply, the source would read for nothing.
type lead struct {
	started time.Time
	cuts    []cut
	// bytes are those of the cuts, and taken those of all before them.
	bytes, taken int
}

func (l *lead) add(c cut) { l.cuts, l.bytes = append(l.cuts, c), l.bytes+c.bytes }

// outlasts says that the cuts after a token would take longer than the time that is left, at the rate so far.
func (l *lead) outlasts(taken change.Token, left time.Duration) bool {
	// The rate is of a stream that began slowly.
	const shortestMeasure, margin = 2 * time.Second, 1.25
	for len(l.cuts) > 0 && l.cuts[0].token <= taken {
		l.bytes, l.taken, l.cuts = l.bytes-l.cuts[0].bytes, l.taken+l.cuts[0].bytes, l.cuts[1:]
	}
	elapsed := time.Since(l.started)
	return l.bytes > 0 && elapsed > shortestMeasure && float64(l.bytes) > margin*float64(l.taken)*left.Seconds()/elapsed.Seconds()
}
