package activity

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestASignOfLifeIsNoProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New()
		m.Await(Wait{What: "a build"})

		time.Sleep(time.Minute)
		m.Alive()

		assert.Equal(t, Reading{Wait: Wait{What: "a build"}, Lasted: time.Minute}, m.Read())
	})
}

func TestAStreamThatMovesDoesNotHideASweepThatIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New()
		for range 10 {
			m.AwaitSweep(Wait{What: "a snapshot"}, time.Now())
			time.Sleep(time.Second)
			m.Worked()
		}
		assert.Equal(t, Reading{Wait: Wait{What: "a snapshot"}, Lasted: 10 * time.Second}, m.Read())

		m.SweepMoves()

		assert.Equal(t, Reading{Worked: true}, m.Read())
	})
}
