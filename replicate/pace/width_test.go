package pace

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"pcsm/replicate/activity"
)

// work runs steps for a time, where so many workers get throughput(workers) bytes a second. It returns the bytes a second in all.
func work(w *Width, lasting time.Duration, throughput func(workers int) int) int {
	const inFlight = 1 << 20
	total := 0
	for began := time.Now(); time.Since(began) < lasting; total += inFlight {
		workers, started := w.Workers(), time.Now()
		time.Sleep(inFlight * time.Second / time.Duration(throughput(workers)))
		for range workers {
			w.Observe(inFlight/workers, started, workers)
		}
	}
	return total / int(lasting.Seconds())
}

func TestTheWidthSettlesWhereMoreWorkersBringNothing(t *testing.T) {
	const perWorker = 1 << 20
	for _, c := range []struct{ guess, useful, settled int }{{4, 1000, Widest}, {4, 16, 16}, {64, 16, 16}, {24, 1, narrowest}, {3, 10, 12}} {
		synctest.Test(t, func(t *testing.T) {
			var w Width
			w.Guess(c.guess)

			got := work(&w, time.Minute, func(workers int) int { return perWorker * min(workers, c.useful) })

			assert.Equal(t, c.settled, w.stored().Workers, "%+v", c)
			assert.Greater(t, got, perWorker*min(Widest, c.useful)*9/10, "the trials cost too much: %+v", c)
		})
	}
}

func TestTheWidthFollowsALinkThatChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Width
		w.Guess(8)
		work(&w, 10*time.Minute, func(int) int { return 10 << 20 })

		work(&w, 3*longestRest, func(workers int) int { return workers << 20 })

		assert.Equal(t, Widest, w.stored().Workers)
	})
}

func TestTheNextRunBeginsAtTheMeasuredWidthAndNotAtAGuess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, idle, next := New(0, activity.New()), New(0, activity.New()), New(0, activity.New())
		first.Lanes.Guess(4)
		first.Walkers.Guess(4)
		work(&first.Lanes, 10*time.Second, func(workers int) int { return min(workers, 32) << 20 })

		idle.Resume(first.Sizes())
		next.Resume(idle.Sizes())
		next.Lanes.Guess(4)
		next.Walkers.Guess(16)

		assert.Equal(t, 32, next.Lanes.Workers())
		assert.Equal(t, 16, next.Walkers.Workers())
	})
}

func TestWorkersWithTooLittleToDoSayNothingOfTheWidth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Width
		w.Guess(16)
		for range 1000 {
			started := time.Now()
			time.Sleep(time.Second)
			w.Observe(1<<20, started, 4)
		}

		assert.Equal(t, 16, w.Workers())
		assert.Zero(t, w.stored())
	})
}

func TestTheStepsUnderWayStayWithinASecondOfTheRate(t *testing.T) {
	for _, rate := range []int{10, 100, 1000, 100_000} {
		p := New(rate, activity.New())
		p.Walkers.Guess(Widest)

		assert.LessOrEqual(t, min(p.Walkers.Workers(), p.MostWalkers())*p.Documents(), rate)
	}
}

func TestShortRunsDoNotEachRepeatATrialThatHasFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sizes Sizes
		runsWithTrials := 0
		for range 30 {
			run := New(0, activity.New())
			run.Resume(sizes)
			run.Lanes.Guess(8)
			tried := false
			work(&run.Lanes, 10*time.Second, func(workers int) int { tried = tried || workers != 8; return min(workers, 8) << 20 })
			if sizes = run.Sizes(); tried {
				runsWithTrials++
			}
		}

		assert.InDelta(t, 7, runsWithTrials, 2)
	})
}
