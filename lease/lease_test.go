package lease

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func candidate(ttl, margin time.Duration) (*Candidate, error) {
	return NewCandidate("", "host", 0, ttl, margin, slog.New(slog.DiscardHandler))
}

func TestDurationsAreCheckedAgainstEachOther(t *testing.T) {
	c, err := candidate(0, 0)
	require.NoError(t, err)
	assert.Equal(t, []time.Duration{10 * time.Second, time.Second}, []time.Duration{c.TTL, c.Margin})

	_, err = candidate(time.Millisecond, 0)
	assert.ErrorContains(t, err, "at least")
	_, err = candidate(2*time.Second, 1001*time.Millisecond)
	assert.ErrorContains(t, err, "half the TTL")
}

func TestTheDeadlineCountsFromBeforeTheRequestWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := candidate(10*time.Second, time.Second)
		require.NoError(t, err)
		sent := time.Now()
		time.Sleep(3 * time.Second)

		held := newHeld(c.In(nil), 1, sent)
		<-held.Context().Done()

		assert.Equal(t, 9*time.Second, time.Since(sent))
		assert.ErrorIs(t, context.Cause(held.Context()), ErrDeadline)
	})
}

func TestOnlyAConfirmedRenewalMovesTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := candidate(10*time.Second, time.Second)
		require.NoError(t, err)
		began := time.Now()
		held := newHeld(c.In(nil), 1, began)

		time.Sleep(8 * time.Second)
		held.confirm(began.Add(5 * time.Second))
		<-held.Context().Done()

		assert.Equal(t, 14*time.Second, time.Since(began))
	})
}

func TestAFreshAnswerDoesNotVouchForALeaseThatHasRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := candidate(10*time.Second, time.Second)
		require.NoError(t, err)
		held := newHeld(c.In(nil), 1, time.Now())
		check := func(after time.Duration) error {
			time.Sleep(after)
			held.observed.Store(new(time.Now()))
			return held.Check(t.Context())
		}

		assert.NoError(t, check(9500*time.Millisecond), "the margin is for work in flight")
		assert.ErrorIs(t, check(500*time.Millisecond), ErrDeadline)
	})
}

func TestOnlyASlotsIDHasANumber(t *testing.T) {
	for _, n := range []int{Control, 0, 8, 100} {
		got, known := SlotNumber(SlotID(n))
		assert.True(t, known)
		assert.Equal(t, n, got)
	}
	for _, id := range []string{"pcsm", "", "7", "slot--1", "slot-07", "slot-"} {
		_, known := SlotNumber(id)
		assert.False(t, known, id)
	}
}
