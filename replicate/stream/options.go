package stream

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/cluster"
)

// Options are those of every $changeStream stage, so that all show the same events.
func Options(source cluster.Info) bson.M {
	options := bson.M{
		"allChangesForCluster": true, "showExpandedEvents": true, "showSystemEvents": true, "showRawUpdateDescription": true,
	}
	if source.ShowsMigrations() {
		options["showMigrationEvents"] = true
	}
	return options
}
