package main

import (
	"errors"
	"fmt"
	"regexp"

	"pcsm/reconcile"
)

// exitCode tells a scheduler whether to try again.
func exitCode(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, reconcile.ErrUsage):
		return 2
	case errors.Is(err, reconcile.ErrNeedsPerson):
		return 3
	case errors.Is(err, reconcile.ErrGoalNotReached):
		return 4
	default:
		return 1
	}
}

var credentials = regexp.MustCompile(`://.*@`)

// usageErrorf hides credentials, since it may quote a connection string that was put in the wrong place.
func usageErrorf(format string, args ...any) error {
	return reconcile.Verdict{Kind: reconcile.ErrUsage, Cause: credentials.ReplaceAllString(fmt.Sprintf(format, args...), "://***@")}
}
