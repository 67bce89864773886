package stream

import (
	"context"
	"fmt"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
)

// applyOpsEntry is an oplog entry with several operations.
type applyOpsEntry struct {
	Time   bson.Timestamp `bson:"ts"`
	Object struct {
		Operations []struct {
			Type      string `bson:"op"`
			Namespace string `bson:"ns"`
		} `bson:"applyOps"`
	} `bson:"o"`
}

// checkApplyOps fails if the applyOps command wrote to the selection in the part of the oplog that the stream has
// newly passed. MongoDB 6.0 logs that command as one entry without a session, for which it sends no event.
func (r *reader) checkApplyOps(ctx context.Context) error {
	// A token's own time will not do: the first can be of an entry that is still to be written.
	through := clock.Latest(r.complete.Through, r.lastEvent)
	if info := r.source.Info(); !info.HasOneOplog() || info.Version.AtLeast(cluster.Version{7}) || r.oplogDenied || !through.After(r.checked) {
		return nil
	}
	found, err := r.source.All(ctx, "local", cluster.Command("find", "oplog.rs").With(bson.M{
		"filter": bson.M{
			"ts": bson.M{"$gt": r.checked, "$lte": through}, "op": "c",
			"lsid": bson.M{"$exists": false}, "o.applyOps": bson.M{"$exists": true},
		},
		"projection": bson.M{"ts": 1, "o.applyOps.op": 1, "o.applyOps.ns": 1},
	}))
	if cluster.HasCode(err, cluster.Unauthorized) {
		r.oplogDenied = true
		return nil
	}
	if err != nil {
		return err
	}
	for _, raw := range found {
		var entry applyOpsEntry
		if err := bson.Unmarshal(raw, &entry); err != nil {
			return fmt.Errorf("read an applyOps entry of the oplog: %w", err)
		}
		for _, operation := range entry.Object.Operations {
			db, name, _ := strings.Cut(operation.Namespace, ".")
			if ns := (change.Namespace{DB: db, Name: name}); operation.Type != "n" && r.affectsSelection(ns) {
				return catalog.Fault{Namespace: catalog.Visible(ns), Err: fmt.Errorf("applyOps wrote to %s at %s, and MongoDB 6.0 sends no change event for that; "+
					"run `pcsm repair`, which copies the documents directly", catalog.Visible(ns), After(entry.Time))}
			}
		}
	}
	r.checked = through
	return nil
}
