package reconcile

import (
	"errors"

	"pcsm/lease"
	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
)

// The kinds of error that callers tell apart with errors.Is. Any other may pass by itself.
var (
	// ErrUsage is a wrong Config or argument.
	ErrUsage = errors.New("wrong usage")
	// ErrNeedsPerson is a refusal, the failed state, differences found, or an index that could not be restored.
	ErrNeedsPerson = errors.New("needs a person")
	// ErrGoalNotReached means that an invocation ended before its Goal.
	ErrGoalNotReached = errors.New("goal not reached")
)

// Verdict is an error of one of those kinds: its cause, and the way out if there is one.
type Verdict struct {
	Kind       error
	Cause, Fix string
}

func (v Verdict) Unwrap() error { return v.Kind }

func (v Verdict) Error() string {
	if v.Fix == "" {
		return v.Cause
	}
	return v.Cause + "; " + v.Fix
}

func refuse(cause, fix string) error { return Verdict{ErrNeedsPerson, cause, fix} }
func misuse(cause string) error      { return Verdict{Kind: ErrUsage, Cause: cause} }

// judge marks the errors that no later run can get past.
func judge(err error) error {
	switch {
	case errors.Is(err, ErrNeedsPerson):
		return err
	case errors.Is(err, state.ErrForeign):
		return refuse(err.Error(), "if that replication is over, run `pcsm reset`")
	case errors.Is(err, state.ErrLaterRelease):
		return refuse(err.Error(), "upgrade pcsm; `pcsm reset --force` forgets the replication, and gives nothing back that it has suspended")
	case cluster.Denied(err):
		return refuse(err.Error(), "")
	}
	return err
}

// transient says that an error may go away with nobody's help.
func transient(err error) bool {
	return !errors.Is(err, ErrNeedsPerson) && (cluster.Transient(err) || errors.Is(err, lease.ErrDeadline))
}
