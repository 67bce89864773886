package replicate

import (
	"cmp"
	"context"
	"fmt"
	"strings"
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
func FirstWrite(ctx context.Context, side, copied *cluster.Cluster, selected selection.Selection, since bson.Timestamp) (string, error) {
	written := Writes{}
	err := written.count(ctx, side, copied, selected, since, true)
	for namespace := range written {
		return namespace, nil
	}
	return "", err
}

// Writes counts applications' writes by namespace.
type Writes map[string]int64

// CountWrites counts those since a time. After an error, it has counted the first of them.
func CountWrites(ctx context.Context, side, copied *cluster.Cluster, selected selection.Selection, since bson.Timestamp) (Writes, error) {
	written := Writes{}
	err := written.count(ctx, side, copied, selected, since, false)
	return written, err
}

// count has to judge deletes, since a stream does not tell the TTL monitor's from others. In a collection that expires, a delete
// counts only if the document had not expired. Where the cluster's snapshots do not reach back to the
// delete, a copy of the cluster is asked for the document. Without a copy, such a delete does not count.
func (w Writes) count(ctx context.Context, side, copied *cluster.Cluster, selected selection.Selection, since bson.Timestamp, firstOnly bool) error {
	now, err := side.Now(ctx)
	if err != nil {
		return err
	}
	judge := deleteJudge{side: side, copied: copied, now: time.Unix(int64(now.T)+1, 0), pending: map[change.Namespace]*expiringDeletes{}}
	var judgeErr error
	goOn := func(ns change.Namespace, count int, err error) bool {
		if judgeErr = err; count > 0 {
			w[strings.TrimSuffix(catalog.Visible(ns).String(), ".")] += int64(count)
		}
		return err == nil && (!firstOnly || len(w) == 0)
	}
	err = stream.Scan(ctx, side, selected, nil, since, now, func(event *change.Event) bool {
		switch ns := event.Namespace(); {
		case event.Kind != change.Schema && !selected.Has(ns.DB, ns.Name):
			return true
		case event.Kind == change.Delete:
			count, err := judge.add(ctx, event)
			return goOn(ns, count, err)
		default:
			return goOn(ns, 1, nil)
		}
	})
	for ns := range judge.pending {
		if err != nil || judgeErr != nil {
			break
		}
		if count, err := judge.flush(ctx, ns); !goOn(ns, count, err) {
			break
		}
	}
	return cmp.Or(err, judgeErr)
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

// add says how many more deletes of its collection are known to be an application's.
func (j deleteJudge) add(ctx context.Context, event *change.Event) (int, error) {
	ns := event.Namespace()
	deletes := j.pending[ns]
	if deletes == nil {
		deletes = &expiringDeletes{}
		listed, err := catalog.Lookup(ctx, j.side, ns)
		if listed != nil {
			deletes.expired, err = listed.Expired(ctx, j.side, j.now)
		}
		if err != nil {
			return 0, err
		}
		j.pending[ns] = deletes
	}
	if len(deletes.expired) == 0 {
		return 1, nil
	}
	if len(deletes.ids) == 0 {
		deletes.first = event.Time
	}
	if deletes.ids = append(deletes.ids, event.Key.Lookup("_id")); len(deletes.ids) < deletesJudgedAtOnce {
		return 0, nil
	}
	return j.flush(ctx, ns)
}

func (j deleteJudge) flush(ctx context.Context, ns change.Namespace) (int, error) {
	deletes := j.pending[ns]
	if len(deletes.ids) == 0 {
		return 0, nil
	}
	query := bson.M{"filter": bson.M{"_id": bson.M{"$in": deletes.ids}, "$nor": deletes.expired}, "projection": bson.M{"_id": 1}}
	deletes.ids = nil
	before := bson.M{"readConcern": bson.M{"level": "snapshot", "atClusterTime": clock.JustBefore(deletes.first)}}
	unexpired, err := j.side.All(ctx, ns.DB, cluster.Command("find", ns.Name).With(query).With(before))
	if err == nil || !cluster.HasCode(err, cluster.SnapshotTooOld, cluster.SnapshotUnavailable, cluster.StaleChunkHistory) && cluster.Transient(err) {
		return len(unexpired), err
	}
	if j.copied == nil {
		return 0, nil
	}
	name := catalog.SourceName{Namespace: ns}.OnTarget()
	unexpired, err = j.copied.All(ctx, name.DB, cluster.Command("find", name.Name).With(query))
	return len(unexpired), err
}

// SpansShards says whether a sharded source has committed a transaction across shards since a time. Only such a one has events at several times.
func SpansShards(ctx context.Context, source *cluster.Cluster, since bson.Timestamp) (found bool, err error) {
	const mostRemembered = 50_000
	now, err := source.Now(ctx)
	if err != nil {
		return false, err
	}
	times := map[string]bson.Timestamp{}
	err = stream.Scan(ctx, source, selection.Selection{}, inTransactions, since, now, func(event *change.Event) bool {
		transaction := transactionOf(event)
		earlier, seen := times[transaction]
		found, times[transaction] = seen && earlier != event.Time, event.Time
		return !found && len(times) < mostRemembered
	})
	return found, err
}

var inTransactions = bson.M{"txnNumber": bson.M{"$exists": true}}

func transactionOf(event *change.Event) string {
	return fmt.Sprint(string(event.Session), event.Transaction)
}
