package pace

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheBrakeFollowsLastingStrainAndNeverStopsTheWork(t *testing.T) {
	const quick, slow, step = time.Millisecond, 300 * time.Millisecond, 100 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		var b Brake
		watch := func(lasting, read, roundTrip, lag time.Duration) {
			for began := time.Now(); time.Since(began) < lasting; time.Sleep(50 * time.Millisecond) {
				time.Sleep(read)
				b.Observe(read, roundTrip, lag)
			}
		}

		for range 20 {
			watch(time.Second, quick, 0, time.Second)
			watch(slow, slow, 0, 0)
			assert.False(t, b.On(), "one slow read is no strain")
		}
		watch(time.Minute, slow, slow/2, 0)
		assert.False(t, b.On(), "a long way is no strain")

		for _, strain := range []func(){func() { watch(time.Minute, slow, 0, 0) }, func() { watch(time.Minute, quick, 0, 2*tolerableLag) }} {
			strain()
			assert.Equal(t, hardestBrake*step, b.restAfter(step))
			assert.Equal(t, longestBrake, b.restAfter(time.Hour))

			watch(10*time.Second, quick, 0, 0)
			assert.False(t, b.On())
		}
	})
}
