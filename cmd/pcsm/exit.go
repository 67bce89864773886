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

// classifiedError has an exit code's class without that class's words in its text.
type classifiedError struct {
	text  string
	class error
}

func (e classifiedError) Error() string { return e.text }
func (e classifiedError) Unwrap() error { return e.class }

var credentials = regexp.MustCompile(`://.*@`)

// usageErrorf hides credentials, since it may quote a connection string that was put in the wrong place.
func usageErrorf(format string, args ...any) error {
	return classifiedError{credentials.ReplaceAllString(fmt.Sprintf(format, args...), "://***@"), reconcile.ErrUsage}
}
