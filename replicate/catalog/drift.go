package catalog

import (
	"errors"
	"fmt"

	"pcsm/replicate/cluster"
)

// ErrDrift means that the target is not as pcsm left it.
var ErrDrift = errors.New("the target has drifted, because something else wrote to it; run `pcsm repair`")

// ErrTargetGone is the drift of a whole collection.
var ErrTargetGone = fmt.Errorf("it was dropped or renamed: %w", ErrDrift)

// AsDrift explains the errors that mean that the copy is no longer there.
func AsDrift(err error) error {
	if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.CollectionUUIDMismatch) {
		return ErrTargetGone
	}
	return err
}
