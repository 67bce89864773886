package catalog

import (
	"errors"
	"fmt"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// ErrDrift means that the target is not as pcsm left it.
var ErrDrift = errors.New("the target has drifted, because something else wrote to it; run `pcsm repair`")

// ErrTargetGone is the drift of a whole collection.
var ErrTargetGone = fmt.Errorf("it was dropped or renamed: %w", ErrDrift)

// ErrClaimed means that a name of the target belongs to another replication.
var ErrClaimed = errors.New("belongs to another replication")

// AsDrift explains the errors that mean that the copy is no longer there.
func AsDrift(err error) error {
	if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.CollectionUUIDMismatch) {
		return ErrTargetGone
	}
	return err
}

// Fault is an error that belongs to one collection, without which the replication could go on.
type Fault struct {
	Namespace change.Namespace
	Err       error
}

func (f Fault) Error() string { return f.Err.Error() }
func (f Fault) Unwrap() error { return f.Err }

// Blame words an error as that of an action on a collection.
func Blame(action string, ns change.Namespace, err error) error {
	return Fault{Visible(ns), fmt.Errorf("%s %s: %w", action, Visible(ns), err)}
}
