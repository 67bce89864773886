// Package activity tells progress from mere signs of life, and knows what a run is waiting for.
package activity

import (
	"log/slog"
	"sync"
	"time"
)

// Trace is the log level at which each batch and each step has a line.
const Trace = slog.LevelDebug - 4

// Wait is something that a run can wait for.
type Wait struct {
	// What completes the words "waiting for".
	What string
	// OnServer says that a server is at work on it, and will finish however long it takes.
	OnServer bool
	// NeedsTime says that it starts over in each run, and cannot be made smaller.
	NeedsTime bool
}

// Reading is how a run stands at one moment.
type Reading struct {
	Wait Wait
	// Lasted is how long the run has had work without getting on with it.
	Lasted time.Duration
	// Worked says that it has got on with that kind of work at some time.
	Worked bool
	// Silence is the time since any sign of life.
	Silence time.Duration
}

// Monitor is one run's. It is safe for concurrent use.
type Monitor struct {
	mutex          sync.Mutex
	alive, movedAt time.Time
	worked         bool
	wait           Wait
	// A sweep can be stuck while the stream moves, so its wait has a clock of its own.
	sweepWait  Wait
	sweepSince time.Time
}

// New starts the clocks.
func New() *Monitor { return &Monitor{alive: time.Now(), movedAt: time.Now()} }

func (m *Monitor) update(change func(now time.Time)) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	change(time.Now())
}

// Await names what comes next, in case that takes long.
func (m *Monitor) Await(wait Wait) { m.update(func(time.Time) { m.wait = wait }) }

// Alive notes an answer of a server, which is no progress yet.
func (m *Monitor) Alive() { m.update(func(now time.Time) { m.alive = now }) }

// OnTime notes that the run is not behind: it has nothing to do, or keeps to the user's rate.
func (m *Monitor) OnTime() { m.update(func(now time.Time) { m.alive, m.movedAt = now, now }) }

// Worked notes a commit that the next run will not have to repeat.
func (m *Monitor) Worked() {
	m.update(func(now time.Time) { m.alive, m.movedAt, m.worked = now, now, true })
}

// AwaitSweep names what a sweep has got nowhere for, since a time. That stands until SweepMoves.
func (m *Monitor) AwaitSweep(wait Wait, since time.Time) {
	m.update(func(time.Time) {
		if m.sweepWait = wait; m.sweepSince.IsZero() {
			m.sweepSince = since
		}
	})
}

// SweepMoves ends the sweep's wait.
func (m *Monitor) SweepMoves() { m.update(func(time.Time) { m.sweepSince = time.Time{} }) }

// Read returns the sweep's wait if there is one, and otherwise the run's.
func (m *Monitor) Read() (r Reading) {
	m.update(func(now time.Time) {
		r = Reading{Wait: m.wait, Lasted: now.Sub(m.movedAt), Worked: m.worked, Silence: now.Sub(m.alive)}
		if !m.sweepSince.IsZero() {
			r.Wait, r.Lasted, r.Worked = m.sweepWait, now.Sub(m.sweepSince), false
		}
	})
	return r
}
