package reconcile_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"pcsm/reconcile"
)

// A serverless function keeps its Instance between calls, and gives each call less time than the platform does.
func ExampleOnce() {
	instance, err := reconcile.Open(reconcile.Config{
		Source: os.Getenv("PCSM_SOURCE_URI"),
		Target: os.Getenv("PCSM_TARGET_URI"),
	})
	if err != nil {
		slog.Error("bad configuration", "error", err)
		return
	}
	defer instance.Close()

	result, err := reconcile.Once(context.Background(), instance, reconcile.Options{RunFor: 50 * time.Second})
	switch {
	case errors.Is(err, reconcile.ErrNeedsPerson):
		slog.Error("call someone", "error", err)
	case err != nil:
		slog.Warn("the next call may succeed", "error", err)
	default:
		slog.Info("done", "role", result.Role, "events", result.EventsApplied)
	}
}
