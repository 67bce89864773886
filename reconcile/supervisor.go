package reconcile

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"pcsm/replicate/activity"
	"pcsm/replicate/clock"
)

const (
	supervisorPoll = 10 * time.Millisecond
	// longestCommand is for one that a server is known to be at work on, and would begin anew if it were repeated.
	longestCommand = time.Hour
)

// supervisor watches over one pass. It pauses it when the desired state has changed or the work
// gets nowhere, so that the run decides anew, and aborts it when it hangs.
type supervisor struct {
	started time.Time
	// sinceCommit and activity both tell signs of life.
	sinceCommit func() time.Duration
	activity    *activity.Monitor
	limits      limits
	// raised is the silence that is allowed, after earlier passes have run out of it.
	raised time.Duration
	// revision is the latest of the desired state, and loaded the one that the pass works by.
	revision *atomic.Int64
	loaded   atomic.Int64
	// resting says that the pass has nothing to do, and inLongCommand that silence is expected.
	resting, inLongCommand atomic.Bool
}

func (r *run) supervise(ctx context.Context, pause context.CancelFunc, abort context.CancelCauseFunc) *supervisor {
	s := &supervisor{sinceCommit: r.term.held.Idle, activity: r.activity, limits: r.limits(), raised: r.silenceTimeout, revision: &r.term.revision}
	s.start(ctx, pause, abort)
	return s
}

func (s *supervisor) start(ctx context.Context, pause context.CancelFunc, abort context.CancelCauseFunc) {
	s.started = time.Now()
	s.loaded.Store(math.MaxInt64)
	go func() {
		for ; ctx.Err() == nil; clock.Sleep(ctx, supervisorPoll) {
			timeout, working := s.timeout(), !s.resting.Load()
			if s.inLongCommand.Load() {
				timeout = longestCommand
			}
			if s.revision.Load() > s.loaded.Load() || working && time.Since(s.started) > longestStall && s.limits.stalledTooLong(s.activity.Read()) {
				pause()
			}
			if working && s.silence() > timeout {
				abort(errSilent)
			}
		}
	}()
}

// silence is how long the pass has gone without a sign of life.
func (s *supervisor) silence() time.Duration {
	return min(time.Since(s.started), s.sinceCommit(), s.activity.Read().Silence)
}

// timeout falls back once the pass has worked for longer than the raised one: the slow step is behind it.
func (s *supervisor) timeout() time.Duration {
	if time.Since(s.started)-s.silence() > s.raised {
		return s.limits.silence()
	}
	return s.raised
}
