package reconcile

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"pcsm/replicate/activity"
)

const usualSilence = 10 * time.Second

// supervised is a pass that never commits.
type supervised struct {
	*supervisor
	ctx, pause context.Context
	started    time.Time
}

func newSupervised(t *testing.T, raised time.Duration) supervised {
	started := time.Now()
	ctx, abort := context.WithCancelCause(t.Context())
	pause, stop := context.WithCancel(ctx)
	s := &supervisor{
		sinceCommit: func() time.Duration { return time.Since(started) }, activity: activity.New(),
		limits: toGoal, raised: raised, revision: new(atomic.Int64),
	}
	s.start(ctx, stop, abort)
	return supervised{s, ctx, pause, started}
}

func (s supervised) assertEnds(t *testing.T, ctx context.Context, after time.Duration) {
	t.Helper()
	<-ctx.Done()
	assert.InDelta(t, after, time.Since(s.started), float64(2*supervisorPoll))
}

func (s supervised) everySecond(seconds int, do func()) {
	for range seconds {
		time.Sleep(time.Second)
		do()
	}
}

func TestASilentPassIsAborted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSupervised(t, 2*usualSilence)

		s.assertEnds(t, s.ctx, 2*usualSilence)

		assert.ErrorIs(t, context.Cause(s.ctx), errSilent)
	})
}

func TestARaisedTimeoutFallsBackOnceThePassHasWorked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSupervised(t, 2*usualSilence)

		s.everySecond(30, s.activity.Worked)

		s.assertEnds(t, s.ctx, 30*time.Second+usualSilence)
	})
}

func TestAPassThatIsAliveButGetsNowhereIsPaused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSupervised(t, usualSilence)

		s.everySecond(int(longestStall.Seconds())-1, s.activity.Alive)

		s.assertEnds(t, s.pause, longestStall)
		assert.NoError(t, s.ctx.Err())
	})
}

func TestAPassMayWaitForAServerOrForTheUsersRateOrRest(t *testing.T) {
	for name, wait := range map[string]func(supervised){
		"an index build": func(s supervised) { s.activity.Await(activity.Wait{OnServer: true}); s.activity.Alive() },
		"the rate":       func(s supervised) { s.activity.OnTime() },
		"nothing to do":  func(s supervised) { s.resting.Store(true) },
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSupervised(t, usualSilence)

			s.everySecond(300, func() { wait(s) })

			assert.NoError(t, s.pause.Err(), name)
		})
	}
}

func TestANewDesiredStatePausesThePass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSupervised(t, usualSilence)
		s.loaded.Store(1)

		time.AfterFunc(time.Second, func() { s.revision.Store(2) })

		s.assertEnds(t, s.pause, time.Second)
	})
}
