package reconcile

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"pcsm/replicate/clock"
)

const (
	supervisorPoll = 10 * time.Millisecond
	// restorePatience is for finalize, where one command reads a whole index, and begins anew if it is repeated.
	restorePatience = time.Hour
	forever         = time.Duration(math.MaxInt64)
)

// supervisor watches over one pass. It pauses it when the desired state has changed, and aborts it when it is stuck.
type supervisor struct {
	term    *term
	started time.Time
	// raised is the patience that earlier passes have left.
	raised time.Duration
	// loaded is the revision of the desired state that the pass works by, and allowed a time that its present step may take.
	loaded, allowed atomic.Int64
}

func (t *term) supervise(ctx context.Context, pause context.CancelFunc, abort context.CancelCauseFunc) *supervisor {
	s := &supervisor{term: t, started: time.Now(), raised: t.stepPatience}
	s.loaded.Store(math.MaxInt64)
	go func() {
		for ; ctx.Err() == nil; clock.Sleep(ctx, supervisorPoll) {
			if t.revision.Load() > s.loaded.Load() {
				pause()
			}
			if s.idle() > max(s.patience(), time.Duration(s.allowed.Load())) {
				abort(errStalled)
			}
		}
	}()
	return s
}

// allow lets the rest of the pass go that long without a commit.
func (s *supervisor) allow(wait time.Duration) { s.allowed.Store(int64(wait)) }

// idle is how long the pass has gone without a commit.
func (s *supervisor) idle() time.Duration { return min(time.Since(s.started), s.term.held.Idle()) }

// patience falls back once the pass has worked for longer than the raised one: the slow step is behind it.
func (s *supervisor) patience() time.Duration {
	if time.Since(s.started)-s.idle() > s.raised {
		return s.term.stallPatience()
	}
	return s.raised
}
