package replicate

import (
	"cmp"
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/stream"
)

const deletesJudgedAtOnce = 1000

// FirstWrite returns a selected namespace that an application has written on a cluster since a time, or "".
//
// A stream does not tell the TTL monitor's deletes from others. So in a collection that expires, a delete
// counts only if the document had not expired. Where the cluster's snapshots do not reach back to the
// delete, a copy of the cluster is asked for the document. Without a copy, such a delete does not count.
func FirstWrite(ctx context.Context, side, copied *cluster.Cluster, selected selection.Selection, since bson.Timestamp) (string, error) {
	now, err := side.Now(ctx)
	if err != nil {
		return "", err
	}
	judge := deleteJudge{side: side, copied: copied, now: time.Unix(int64(now.T)+1, 0), pending: map[change.Namespace]*expiringDeletes{}}
	var written change.Namespace
	var judgeErr error
	err = stream.Scan(ctx, side, selected, nil, since, now, func(event *change.Event) bool {
		ns := event.Namespace()
		counts := event.Kind == change.Schema || selected.Has(ns.DB, ns.Name)
		if counts && event.Kind == change.Delete {
			counts, judgeErr = judge.add(ctx, event)
		}
		if counts {
			written = ns
		}
		return !counts && judgeErr == nil
	})
	for ns := range judge.pending {
		if err = cmp.Or(err, judgeErr); err == nil && written.DB == "" {
			var counts bool
			if counts, err = judge.flush(ctx, ns); counts {
				written = ns
			}
		}
	}
	if written.DB == "" {
		return "", cmp.Or(err, judgeErr)
	}
	return catalog.Visible(written).String(), nil
}

type deleteJudge struct {
	side, copied *cluster.Cluster
	now          time.Time
	pending      map[change.Namespace]*expiringDeletes
}

// expiringDeletes are the deletes in one collection that are yet to be judged.
type expiringDeletes struct {
	expired []bson.M
	ids     []bson.RawValue
	// first is the time of the earliest.
	first bson.Timestamp
}

// add says whether this delete, or an earlier one of its collection, is known to be an application's.
func (j deleteJudge) add(ctx context.Context, event *change.Event) (bool, error) {
	ns := event.Namespace()
	deletes := j.pending[ns]
	if deletes == nil {
		listed, err := catalog.Lookup(ctx, j.side, ns)
		if err != nil || listed == nil {
			return err == nil, err
		}
		expired, err := listed.Expired(ctx, j.side, j.now)
		if err != nil || len(expired) == 0 {
			return err == nil, err
		}
		deletes = &expiringDeletes{expired: expired}
		j.pending[ns] = deletes
	}
	if len(deletes.ids) == 0 {
		deletes.first = event.Time
	}
	if deletes.ids = append(deletes.ids, event.Key.Lookup("_id")); len(deletes.ids) < deletesJudgedAtOnce {
		return false, nil
	}
	return j.flush(ctx, ns)
}

func (j deleteJudge) flush(ctx context.Context, ns change.Namespace) (bool, error) {
	deletes := j.pending[ns]
	if len(deletes.ids) == 0 {
		return false, nil
	}
	query := bson.M{"filter": bson.M{"_id": bson.M{"$in": deletes.ids}, "$nor": deletes.expired}, "projection": bson.M{"_id": 1}, "limit": 1}
	deletes.ids = nil
	before := bson.M{"readConcern": bson.M{"level": "snapshot", "atClusterTime": clock.JustBefore(deletes.first)}}
	unexpired, err := j.side.All(ctx, ns.DB, cluster.Command("find", ns.Name).With(query).With(before))
	if err == nil || !cluster.HasCode(err, cluster.SnapshotTooOld, cluster.SnapshotUnavailable, cluster.StaleChunkHistory) && cluster.Transient(err) {
		return len(unexpired) > 0, err
	}
	if j.copied == nil {
		return false, nil
	}
	name := catalog.SourceName{Namespace: ns}.OnTarget()
	unexpired, err = j.copied.All(ctx, name.DB, cluster.Command("find", name.Name).With(query))
	return len(unexpired) > 0, err
}
