package pace

import (
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	// Widest is the most steps of one kind that are under way at once.
	Widest    = 64
	narrowest = 3

	// A round lasts until each worker has ended a step, and at least this long. The steps before it warm a new width up.
	shortestRound = 500 * time.Millisecond
	// Twice the workers must bring this much more throughput. Half are enough if they lose less than tolerableLoss.
	worthwhileGain, tolerableLoss = 1.25, 0.95
	// A trial that fails has cost a few seconds of slower work, so the next waits longer than it did.
	shortestRest, longestRest = 2 * time.Second, time.Minute
	restGrowth                = 4
)

// Width is how many steps of one kind run at once. It tries twice and half as many, and keeps
// what the measured throughput favours. It is safe for concurrent use.
type Width struct {
	mutex sync.Mutex
	// settled is the best so far, or zero before the first guess. A trial is under way while current differs from it.
	settled, current int
	// throughput is that of the settled width, in bytes a second.
	throughput float64
	narrowing  bool
	rest       time.Duration
	nextTrial  time.Time
	round      round
	// inherited is what an earlier run has stored.
	inherited StoredWidth
}

// round adds up the steps that began under one width.
type round struct {
	started               time.Time
	warmUps, steps, bytes int
	// busy is each step's time, divided by the workers that it shared that time with.
	busy time.Duration
}

// Guess sets where the search begins, unless that is known.
func (w *Width) Guess(workers int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.settled == 0 {
		w.settle(workers)
		w.rest, w.nextTrial = shortestRest, time.Now().Add(shortestRest)
	}
}

func (w *Width) settle(workers int) {
	w.settled = max(narrowest, min(Widest, workers))
	w.begin(w.settled)
}

// Known says that a Guess would change nothing.
func (w *Width) Known() bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.settled > 0
}

func (w *Width) begin(workers int) {
	w.round = round{started: time.Now()}
	if workers != w.current {
		w.current, w.round.warmUps = workers, workers
	}
}

// Workers is how many should run now.
func (w *Width) Workers() int {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return max(narrowest, w.current)
}

// Observe takes a step that has just ended, as one of so many under way. Fewer than the width allows say nothing of it.
func (w *Width) Observe(bytes int, started time.Time, underWay int) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	r := &w.round
	if started.Before(r.started) || 4*underWay < 3*w.current || 3*underWay > 4*w.current {
		return
	}
	if r.warmUps > 0 {
		r.warmUps--
		return
	}
	r.steps, r.bytes, r.busy = r.steps+1, r.bytes+bytes, r.busy+time.Since(started)/time.Duration(underWay)
	if r.steps >= w.current && r.busy >= shortestRound {
		w.begin(w.judge(float64(r.bytes) / r.busy.Seconds()))
	}
}

// judge takes a round's throughput, and returns the width of the next.
func (w *Width) judge(throughput float64) int {
	switch gain := throughput / w.throughput; {
	case w.current == w.settled:
	case w.narrowing && gain >= tolerableLoss:
		// The bar stays, or a row of small losses could add up.
		w.settled, throughput = w.current, max(throughput, w.throughput)
	case gain >= worthwhileGain:
		w.settled = w.current
	default:
		w.turn()
		return w.settled
	}
	if w.throughput = throughput; time.Now().Before(w.nextTrial) {
		return w.settled
	}
	trial := min(Widest, 2*w.settled)
	if w.narrowing {
		trial = w.settled / 2
	}
	if trial == w.settled || trial < narrowest {
		w.turn()
		return w.settled
	}
	return trial
}

func (w *Width) turn() {
	w.rest = min(longestRest, restGrowth*w.rest)
	w.narrowing, w.nextTrial = !w.narrowing, time.Now().Add(w.rest)
}

// StoredWidth is a Width as the next run gets it. Its zero value is none.
type StoredWidth struct {
	Workers int `bson:"workers,omitempty"`
	// Narrowing is the direction of the next trial, so that short runs try both.
	Narrowing bool `bson:"narrowing,omitempty"`
	// Rest and NextTrial keep short runs from each repeating a trial that has failed.
	Rest      time.Duration `bson:"rest,omitempty"`
	NextTrial bson.DateTime `bson:"nextTrial,omitempty"`
}

func (w *Width) stored() StoredWidth {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.throughput == 0 {
		return w.inherited
	}
	return StoredWidth{Workers: w.settled, Narrowing: w.narrowing, Rest: w.rest, NextTrial: bson.NewDateTimeFromTime(w.nextTrial)}
}

func (w *Width) restore(stored StoredWidth) {
	if stored.Workers == 0 {
		return
	}
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.settle(stored.Workers)
	w.inherited, w.narrowing = stored, stored.Narrowing
	w.rest = max(shortestRest, min(longestRest, stored.Rest))
	// Another machine's clock may be ahead.
	w.nextTrial = time.Now().Add(max(shortestRest, min(w.rest, time.Until(stored.NextTrial.Time()))))
}
