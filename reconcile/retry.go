package reconcile

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/cenkalti/backoff/v7"
)

func newBackoff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 25 * time.Millisecond, MaxInterval: 500 * time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5,
	}
}

// retry repeats a command's attempt for as long as an invocation would wait for its first contact.
func retry(ctx context.Context, log *slog.Logger, attempt func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		err := attempt()
		if err != nil && !transient(err) {
			err = backoff.Permanent(err)
		}
		return struct{}{}, err
	}, backoff.WithBackOff(newBackoff()), backoff.WithMaxElapsedTime(firstContact),
		backoff.WithNotify(func(err error, _ time.Duration) { log.Warn("will try again", "error", err) }))
	stopped := backoff.AsRetryError(err)
	switch {
	case stopped == nil:
		return nil
	case ctx.Err() == nil || errors.Is(stopped.LastErr, context.Cause(ctx)):
		return stopped.LastErr
	}
	return fmt.Errorf("%w: %w", context.Cause(ctx), stopped.LastErr)
}
