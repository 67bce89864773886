package pace

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/activity"
)

// send does one full step over a link of so many bytes a second, and says how long it took.
func send(s *Size, perSecond int) time.Duration {
	bytes := s.Bytes()
	step, took := s.Begin(bytes), time.Duration(bytes)*time.Second/time.Duration(perSecond)
	time.Sleep(took)
	step.End(nil)
	return took
}

func TestStepsShrinkToTheLinkAndGrowAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(0, activity.New())

		send(p.Sweep, 250_000)
		for range 20 {
			assert.InDelta(t, p.Aim(), send(p.Sweep, 250_000), float64(p.Aim()/10))
		}
		for range 4 {
			send(p.Sweep, 1<<30)
		}

		assert.Zero(t, p.Sizes())
	})
}

func TestTheNextRunLearnsFromAStepThatNeverEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, next := New(0, activity.New()), New(0, activity.New())
		first.Transaction.Begin(10 << 20)
		time.Sleep(10 * first.Aim())

		next.Resume(first.Sizes())

		assert.Equal(t, 1<<20, next.Transaction.Bytes())
		assert.False(t, next.Batch.Reduced())
	})
}

func TestDistanceAndOutagesDoNotShrinkSmallSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(0, activity.New())
		p.SetLatency(300*time.Millisecond, 0)
		distant, hung := p.Batch.Begin(1<<20), p.Transaction.Begin(1<<10)

		time.Sleep(3 * time.Second)
		distant.End(nil)
		time.Sleep(time.Minute)
		hung.End(context.Canceled)

		assert.Zero(t, p.Sizes())
	})
}

func TestStepsThatTheCacheRefusesTogetherHalveTheSizeOnceAndItReturnsSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(0, activity.New()).Sweep
		for _, step := range []*Step{s.Begin(MostBytes), s.Begin(MostBytes), s.Begin(10 * MostBytes)} {
			step.End(mongo.CommandError{Code: 388})
		}
		assert.Equal(t, MostBytes/2, s.Bytes())

		steps := 0
		for ; s.Reduced(); steps++ {
			send(s, 1<<30)
		}

		assert.InDelta(t, 70, steps, 5)
	})
}

func TestWaitingForTheRateIsNeitherSilenceNorAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		monitor, started := activity.New(), time.Now()
		time.AfterFunc(30*time.Second, func() { assert.Less(t, max(monitor.Read().Lasted, monitor.Read().Silence), time.Second) })

		assert.NoError(t, New(500, monitor).Wait(t.Context(), 20_000))

		assert.InDelta(t, 40*time.Second, time.Since(started), float64(time.Second))
	})
}

func TestQuickBatchesRaiseTheSizeThatASlowTransactionHasCut(t *testing.T) {
	p := New(0, activity.New())
	p.Resume(Sizes{Transaction: Stored{Bytes: smallBytes}})

	for range 4 {
		p.Transaction.Passed(p.Transaction.Bytes(), time.Millisecond)
	}

	assert.False(t, p.Transaction.Reduced())
}

func TestATargetThatIsSlowToCommitAnythingKeepsLargeSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := New(0, activity.New())
		p.SetLatency(0, 5*time.Second)
		step := p.Batch.Begin(MostBytes)

		time.Sleep(6 * time.Second)
		step.End(nil)

		assert.Zero(t, p.Sizes())
	})
}

func TestOnlyADistantTargetsNextRunBeginsWithLongBatches(t *testing.T) {
	for roundTrip, first := range map[time.Duration]int{time.Millisecond: firstEvents, 150 * time.Millisecond: mostEvents} {
		run, idle, next := New(0, activity.New()), New(0, activity.New()), New(0, activity.New())
		run.SetLatency(roundTrip, roundTrip)
		for range 10 {
			run.ObserveEvents(run.Events(), 3*roundTrip+time.Millisecond, 3*roundTrip)
		}

		idle.Resume(run.Sizes())
		next.Resume(idle.Sizes())

		assert.Equal(t, mostEvents, run.Events())
		assert.Equal(t, first, next.Events())
	}
}

func TestOnlyAStepThatWouldPassTheDrainOutlastsARun(t *testing.T) {
	p := New(0, nil)
	assert.False(t, p.Outlasts(time.Hour), "the run has no end")

	p.EndAt(time.Now().Add(time.Minute))

	assert.False(t, p.Outlasts(time.Minute+DrainTime/2))
	assert.True(t, p.Outlasts(time.Minute+2*DrainTime))
}
