package reconcile

import (
	"context"
	"fmt"
	"time"
)

// commandPatience bounds each operation other than Once, or each step of one that has a step for every collection.
const commandPatience = 30 * time.Second

var errNoAnswer = fmt.Errorf("no answer within %s: %w", commandPatience, context.DeadlineExceeded)

type patienceKey struct{}

// withPatience returns a context that ends with errNoAnswer, commandPatience after its start or its last step.
func withPatience(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(commandPatience, func() { cancel(errNoAnswer) })
	return context.WithValue(ctx, patienceKey{}, timer), func() { timer.Stop(); cancel(nil) }
}

// noteStep restarts the patience of ctx, if it has one.
func noteStep(ctx context.Context) {
	if timer, found := ctx.Value(patienceKey{}).(*time.Timer); found {
		timer.Reset(commandPatience)
	}
}
