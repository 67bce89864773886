package reconcile

import (
	"context"
	"fmt"
	"time"
)

// commandTimeout bounds each operation other than Once, or each step of one that has a step for every collection.
const commandTimeout = 30 * time.Second

var errNoAnswer = fmt.Errorf("no answer within %s: %w", commandTimeout, context.DeadlineExceeded)

type timeoutKey struct{}

// withStepTimeout returns a context that ends with errNoAnswer, commandTimeout after its start or its last step.
func withStepTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(commandTimeout, func() { cancel(errNoAnswer) })
	return context.WithValue(ctx, timeoutKey{}, timer), func() { timer.Stop(); cancel(nil) }
}

// restartTimeout restarts the timeout of ctx, if it has one.
func restartTimeout(ctx context.Context) {
	if timer, found := ctx.Value(timeoutKey{}).(*time.Timer); found {
		timer.Reset(commandTimeout)
	}
}

// suspendTimeout stops the timeout of ctx, and returns what restarts it.
func suspendTimeout(ctx context.Context) (restart func()) {
	if timer, found := ctx.Value(timeoutKey{}).(*time.Timer); found {
		timer.Stop()
	}
	return func() { restartTimeout(ctx) }
}
