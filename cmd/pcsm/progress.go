package main

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"

	"pcsm/reconcile"
)

const (
	progressLogInterval = 5 * time.Second
	// rateWindow is how far back the rate and the time left look.
	rateWindow = 30 * time.Second
	// caughtUpLag is the lag, in seconds, that whole-second cluster times alone can explain.
	caughtUpLag = 2
	catchUp     = "catch-up"
)

// reading is how far a task has come at one moment. Its amounts are bytes,
// except that a catch-up has done events and has seconds of lag left.
type reading struct {
	task       string
	at         time.Time
	done, left int64
}

// readProgress finds the task that a person is waiting for, if there is one.
func readProgress(s reconcile.Status) (reading, bool) {
	bytes := func(task string, done, estimate int64) (reading, bool) {
		return reading{task, s.Now, done, max(estimate-done, 0)}, true
	}
	switch {
	case underWay(s.Repair):
		return bytes("repair", s.Repair.Bytes, s.Repair.EstimatedBytes)
	case replicating(s) && s.InitialSync != nil && !s.InitialSync.CloneCompleted:
		return bytes("clone", s.InitialSync.ClonedSizeBytes, s.InitialSync.EstimatedCloneSizeBytes)
	case underWay(s.Verification):
		return bytes("verify", s.Verification.Bytes, s.Verification.EstimatedBytes)
	case replicating(s) && s.LagTimeSeconds > caughtUpLag:
		return reading{catchUp, s.Now, s.EventsApplied, s.LagTimeSeconds}, true
	}
	return reading{}, false
}

func underWay(sweep *reconcile.Sweep) bool {
	return sweep != nil && !sweep.Completed && !sweep.Periodic && sweep.Error == ""
}

func replicating(s reconcile.Status) bool {
	return s.State == reconcile.Running || s.State == reconcile.Finalizing
}

// estimate is a task's progress, in words.
type estimate struct {
	percent                int
	amount, rate, timeLeft string
}

// String leaves out what is not known yet.
func (e estimate) String() string {
	words := e.amount
	if e.rate != "" {
		words += ", " + e.rate
	}
	if e.timeLeft != "" {
		words += ", " + e.timeLeft + " left"
	}
	return words
}

// pace follows one task over time.
type pace struct {
	recent   []reading
	mostLeft int64
}

func (p *pace) add(now reading) estimate {
	if len(p.recent) > 0 && (p.recent[0].task != now.task || p.recent[0].done > now.done) {
		*p = pace{}
	}
	p.recent, p.mostLeft = append(p.recent, now), max(p.mostLeft, now.left)
	for len(p.recent) > 2 && now.at.Sub(p.recent[0].at) > rateWindow {
		p.recent = p.recent[1:]
	}

	e := estimate{}
	if now.task == catchUp {
		e.percent, e.amount = percent(p.mostLeft-now.left, p.mostLeft), seconds(now.left)+" behind"
	} else {
		e.percent, e.amount = percent(now.done, now.done+now.left), size(now.done)+" of "+size(now.done+now.left)
	}
	before := p.recent[0]
	elapsed := now.at.Sub(before.at).Seconds()
	if elapsed <= 0 {
		return e
	}
	rate := int64(float64(now.done-before.done) / elapsed)
	e.rate = size(rate) + "/s"
	if now.task == catchUp {
		e.rate = humanize.Comma(rate) + " events/s"
	}
	if gained := before.left - now.left; gained > 0 {
		e.timeLeft = seconds(int64(elapsed*float64(now.left)/float64(gained) + 0.5))
	}
	return e
}

func percent(part, whole int64) int { return int(min(100, 100*part/max(whole, 1))) }
func size(bytes int64) string       { return humanize.Bytes(uint64(max(bytes, 0))) }
func seconds(n int64) string        { return (time.Duration(n) * time.Second).String() }

// progress shows the current task: as a bar on a terminal, as log lines elsewhere.
type progress struct {
	drawsBar bool
	stderr   *console
	log      *slog.Logger
	pace     pace
	bar      *progressbar.ProgressBar
	loggedAt time.Time
}

func (p *program) newProgress() *progress {
	return &progress{drawsBar: p.stderr.isTerminal && !p.logJSON, stderr: p.stderr, log: p.log}
}

func (p *progress) show(status reconcile.Status) {
	now, busy := readProgress(status)
	if !busy || now.done+now.left == 0 {
		p.clear()
		return
	}
	first := len(p.pace.recent) == 0
	e := p.pace.add(now)
	switch {
	case p.drawsBar:
		if p.bar == nil {
			p.bar = progressbar.NewOptions(100, progressbar.OptionSetWriter(p.stderr), progressbar.OptionSetWidth(15),
				progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false), progressbar.OptionUseANSICodes(true))
		}
		p.bar.Describe(now.task + ": " + e.String())
		_ = p.bar.Set(min(e.percent, 99)) // At 100 the bar would end, and the total is only an estimate.
	case !first && time.Since(p.loggedAt) >= progressLogInterval:
		known := slices.DeleteFunc([]slog.Attr{
			slog.String("task", now.task), slog.Int("percent", e.percent), slog.String("amount", e.amount), slog.String("rate", e.rate), slog.String("timeLeft", e.timeLeft),
		}, func(attr slog.Attr) bool { return attr.Value.String() == "" })
		p.log.LogAttrs(context.Background(), slog.LevelInfo, "progress", known...)
		p.loggedAt = time.Now()
	}
}

func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear() // A terminal that has gone needs no clearing.
	}
	p.bar, p.pace = nil, pace{}
}
