package main

import (
	"fmt"
	"strings"
	"time"
)

// goal is what a row aims at. What is zero is not aimed at.
type goal struct {
	// speed is in multiples of the row that it is compared with.
	speed float64
	// ofLink is a share of the link's own limit.
	ofLink float64
	within time.Duration
	peakMB uint64
}

// verdict names each aim, and says which the row has missed.
func (g goal) verdict(r *row) string {
	var aims []string
	judge := func(aim string, measured, met bool) {
		switch {
		case !measured:
			aims = append(aims, aim+" not judged")
		case met:
			aims = append(aims, aim+" met")
		default:
			aims = append(aims, aim+" MISSED")
		}
	}
	if g.speed > 0 {
		judge(fmt.Sprintf("%g×", g.speed), r.rival != "", r.speed >= g.speed)
	}
	if g.ofLink > 0 {
		judge(fmt.Sprintf("%.0f%% of the link", 100*g.ofLink), r.linkLimit > 0, r.ofLink() >= g.ofLink)
	}
	if g.within > 0 {
		judge(g.within.String(), true, r.elapsed() <= g.within)
	}
	if g.peakMB > 0 {
		judge(fmt.Sprintf("%d MB", g.peakMB), r.peakMB() > 0, r.peakMB() <= g.peakMB)
	}
	return strings.Join(aims, ", ")
}
