package main

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

// invocationReport is the JSON answer of every command that runs an invocation.
type invocationReport struct {
	verdict
	InstanceID      string         `json:"instanceId"`
	Role            reconcile.Role `json:"role"`
	Deposed         bool           `json:"deposed"`
	Term            int64          `json:"term"`
	DurationSeconds float64        `json:"durationSeconds"`
	EventsApplied   int64          `json:"eventsApplied"`
	DocumentsCopied int64          `json:"documentsCopied"`
	// Next is the command that finishes what is left.
	Next   string            `json:"next,omitempty"`
	Status *reconcile.Status `json:"status,omitempty"`
}

// invocation is what once, finalize, verify and repair differ in.
type invocation struct {
	goal    reconcile.Goal
	cutover *reconcile.CutoverOptions
	// request, if not nil, changes the desired state first, or checks that it may be changed.
	request func(context.Context) error
	// complete, if not nil, adds to the last status.
	complete func(*reconcile.Status) error
	// describe words the result for a person.
	describe func(page, reconcile.Result, reconcile.Status)
}

// requestTime is what even the shortest --run-for leaves for recording a request.
const requestTime = 5 * time.Second

// invoke runs reconcile.Once with progress and metrics around it, and prints the result.
func (p *program) invoke(c *cli.Context, instance *reconcile.Instance, how invocation) error {
	metrics, err := p.newPublisher(c, instance)
	if err != nil {
		return err
	}
	if how.request != nil {
		// The invocation would refuse another selection too, but only after the request has taken effect.
		ctx, cancel := context.WithTimeout(c.Context, cmp.Or(c.Duration("run-for"), time.Hour)+requestTime)
		defer cancel()
		if err = instance.CheckSelection(ctx); err == nil {
			err = how.request(ctx)
		}
		if err != nil && c.Err() != nil {
			return reconcile.Verdict{Kind: reconcile.ErrGoalNotReached, Cause: "stopped by a signal; pcsm status shows whether the request was recorded"}
		} else if err != nil {
			return err
		}
	}
	stopWatching := p.watch(c.Context, instance, metrics, metrics.pushProgress)
	result, err := reconcile.Once(c.Context, instance, reconcile.Options{RunFor: c.Duration("run-for"), Goal: how.goal, Cutover: how.cutover})
	stopWatching()
	missedGoal := errors.Is(err, reconcile.ErrGoalNotReached)
	metrics.pushOutcome(result.Status, err != nil && !missedGoal)
	if how.complete != nil && result.Status != nil {
		err = errors.Join(err, how.complete(result.Status))
	}

	report := invocationReport{
		verdict: verdictOf(err), InstanceID: instance.ID(), Role: result.Role, Deposed: result.Deposed, Term: result.Term,
		DurationSeconds: result.Duration.Seconds(), EventsApplied: result.EventsApplied,
		DocumentsCopied: result.DocumentsCopied, Status: result.Status,
	}
	// An error names its own way out, and a catch-up that succeeded has left nothing.
	if result.Status != nil && (err == nil && how.goal != reconcile.CaughtUp || missedGoal) {
		report.Next = nextCommand(*result.Status)
	}
	return errors.Join(err, p.answer(report, func(out page) {
		switch {
		case result.Status == nil && err == nil:
			out.row("Role", string(result.Role)+"; the target's status could not be read")
		// A run that failed before it had a term has only its error to tell.
		case result.Status != nil && (err == nil || result.Term > 0 || how.goal != reconcile.NoGoal):
			how.describe(out, result, *result.Status)
		}
		if report.Next != "" {
			out.row("Next", report.Next)
		}
	}))
}

// watch reads the status until stop is called, shows progress, and calls push when a push is due.
// stop waits for a push under way, which could otherwise overwrite the final one.
func (p *program) watch(ctx context.Context, instance *reconcile.Instance, metrics *publisher, push func(reconcile.Status)) (stop func()) {
	progress := p.newProgress()
	interval := progressLogInterval
	if progress.drawsBar || metrics.gateway != nil {
		interval = time.Second
	}
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		defer progress.clear()
		// The first look comes early, to give the first rate something to start from.
		for wait := time.Second; ; wait = interval {
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait):
			}
			status, err := instance.Status(ctx)
			if err != nil {
				p.log.Debug("no status for progress and metrics", "error", err)
				continue
			}
			progress.show(status)
			if metrics.due(status) {
				push(status)
			}
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}
