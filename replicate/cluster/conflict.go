package cluster

import (
	"errors"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

// Conflict says that the server has aborted a transaction because of other work, and that it can be run again as it is.
func Conflict(err error) bool {
	const lockTimeout, writeConflict, staleDbVersion, staleConfig = 24, 112, 249, 13388
	labeled, ok := errors.AsType[mongo.LabeledError](err)
	return ok && labeled.HasErrorLabel("TransientTransactionError") && !TooLargeForCache(err) &&
		HasCode(err, lockTimeout, writeConflict, staleDbVersion, staleConfig, SnapshotUnavailable, MigrationConflict)
}
