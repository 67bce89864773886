package main

import (
	"fmt"
	"strings"
	"time"
)

// goal is what a row aims at. What is zero is not aimed at.
type goal struct {
	// speed is in multiples of the row that it is compared with.
	speed  float64
	within time.Duration
	peakMB uint64
}

// verdict names each aim, and says which the row has missed.
func (g goal) verdict(r *row) string {
	var aims []string
	judge := func(aim string, met bool) {
		aims = append(aims, aim+map[bool]string{true: " met", false: " MISSED"}[met])
	}
	if g.speed > 0 {
		judge(fmt.Sprintf("%g×", g.speed), r.speed >= g.speed)
	}
	if g.within > 0 {
		judge(g.within.String(), r.elapsed() <= g.within)
	}
	if g.peakMB > 0 {
		judge(fmt.Sprintf("%d MB", g.peakMB), r.peakMB() <= g.peakMB)
	}
	return strings.Join(aims, ", ")
}
