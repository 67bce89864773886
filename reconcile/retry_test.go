package reconcile

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"pcsm/replicate/cluster"
)

var (
	discarded = slog.New(slog.DiscardHandler)
	errAway   = cluster.Unavailable("away")
)

func TestACommandTriesATransientErrorForAsLongAsAFirstContact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := time.Now()

		err := retry(t.Context(), discarded, func() error { return errAway })

		assert.Equal(t, errAway, err)
		assert.InDelta(t, firstContact, time.Since(started), float64(time.Second))
	})
}

func TestACommandDoesNotTryARefusalAgain(t *testing.T) {
	attempts, objection := 0, refuse("no", "")

	err := retry(t.Context(), discarded, func() error { attempts++; return objection })

	assert.Equal(t, objection, err)
	assert.Equal(t, 1, attempts)
}

func TestACommandsTimeoutRunsFromItsLastStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := withStepTimeout(t.Context())
		defer cancel()
		started := time.Now()

		err := retry(ctx, discarded, func() error {
			for range 10 {
				time.Sleep(commandTimeout / 2)
				restartTimeout(ctx)
			}
			<-ctx.Done()
			return ctx.Err()
		})

		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 6*commandTimeout, time.Since(started))
	})
}
