package replicate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/query"
	"pcsm/replicate/selection"
	"pcsm/replicate/stream"
)

const judgedAtOnce = 1000

// Watch looks for the writes of applications to a selection.
type Watch struct {
	// Side has the selection, and Copy is where that has been copied to.
	Side, Copy *cluster.Cluster
	Selection  selection.Selection
	// CopyInUse says that the copy's documents may no longer expire when their originals would.
	CopyInUse bool
}

// FirstWrite returns a namespace that has been written since a time, or "".
func (w Watch) FirstWrite(ctx context.Context, since bson.Timestamp) (string, error) {
	written, err := w.count(ctx, since, true)
	for namespace := range written {
		return namespace, nil
	}
	return "", err
}

// Count counts the writes since a time, by namespace. After an error, it has counted the first of them.
func (w Watch) Count(ctx context.Context, since bson.Timestamp) (map[string]int64, error) {
	return w.count(ctx, since, false)
}

// count has to judge deletes, since a stream does not tell the TTL monitor's from others. In a collection that expires, a delete
// counts only if the document had not expired. Where the cluster's snapshots do not reach back to the
// delete, the copy is asked for the document. With a copy that is in use, such a delete does not count.
func (w Watch) count(ctx context.Context, since bson.Timestamp, firstOnly bool) (map[string]int64, error) {
	now, err := w.Side.Now(ctx)
	if err != nil {
		return nil, err
	}
	written := map[string]int64{}
	deletes := deleteJudge{Watch: w, now: time.Unix(int64(now.T)+1, 0), pending: map[change.Namespace]*expiringDeletes{}}
	var judgeErr error
	goOn := func(ns change.Namespace, count int, err error) bool {
		if judgeErr = cmp.Or(judgeErr, err); count > 0 {
			written[strings.TrimSuffix(catalog.Visible(ns).String(), ".")] += int64(count)
		}
		return judgeErr == nil && (!firstOnly || len(written) == 0)
	}
	take := func(event *change.Event) bool {
		if event.Kind != change.Delete {
			return goOn(event.Namespace(), 1, nil)
		}
		count, err := deletes.add(ctx, event)
		return goOn(event.Namespace(), count, err)
	}
	filtered := map[change.Namespace][]*change.Event{}
	takeFiltered := func(ns change.Namespace) bool {
		concerning, err := w.concerning(ctx, ns, filtered[ns])
		delete(filtered, ns)
		return goOn(ns, 0, err) && !slices.ContainsFunc(concerning, func(event *change.Event) bool { return !take(event) })
	}
	err = stream.Scan(ctx, w.Side, w.Selection, nil, since, now, func(event *change.Event) bool {
		switch ns := event.Namespace(); {
		case event.Kind != change.Schema && !w.Selection.Has(ns.DB, ns.Name):
			return true
		case event.Kind != change.Schema && w.Selection.QueryOf(ns) != nil:
			filtered[ns] = append(filtered[ns], event.WithoutBody())
			return len(filtered[ns]) < judgedAtOnce || takeFiltered(ns)
		}
		return take(event)
	})
	for ns := range filtered {
		if !goOn(ns, 0, err) || !takeFiltered(ns) {
			break
		}
	}
	for ns := range deletes.pending {
		if !goOn(ns, 0, err) {
			break
		}
		count, err := deletes.flush(ctx, ns)
		goOn(ns, count, err)
	}
	return written, cmp.Or(err, judgeErr)
}

// concerning keeps those events of a collection with a query whose documents match now, on either cluster.
func (w Watch) concerning(ctx context.Context, ns change.Namespace, events []*change.Event) (kept []*change.Event, err error) {
	for side, name := range map[*cluster.Cluster]change.Namespace{w.Side: ns, w.Copy: w.Selection.Renames.Apply(ns)} {
		listed, err := catalog.Lookup(ctx, side, name)
		if err != nil {
			return nil, err
		} else if listed == nil {
			continue
		}
		keys := make([]bson.Raw, len(events))
		for n, event := range events {
			keys[n] = event.Key
		}
		lookup := query.Lookup{Side: side, Namespace: name, Clustered: listed.Options.Has("clusteredIndex"), Among: listed.Stored(w.Selection.QueryOf(ns))}
		found, err := lookup.Find(ctx, keys, false)
		if err != nil {
			return nil, err
		}
		var rest []*change.Event
		for n, event := range events {
			if found[n] != nil {
				kept = append(kept, event)
			} else {
				rest = append(rest, event)
			}
		}
		events = rest
	}
	slices.SortFunc(kept, func(a, b *change.Event) int { return a.Time.Compare(b.Time) })
	return kept, nil
}

type deleteJudge struct {
	Watch
	now     time.Time
	pending map[change.Namespace]*expiringDeletes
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
		listed, err := catalog.Lookup(ctx, j.Side, ns)
		if listed != nil {
			deletes.expired, err = listed.Expired(ctx, j.Side, j.now)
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
	if deletes.ids = append(deletes.ids, event.Key.Lookup("_id")); len(deletes.ids) < judgedAtOnce {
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
	unexpired, err := j.Side.All(ctx, ns.DB, cluster.Command("find", ns.Name).With(query).With(before))
	if err == nil || !cluster.HasCode(err, cluster.SnapshotTooOld, cluster.SnapshotUnavailable, cluster.StaleChunkHistory) && cluster.Transient(err) {
		return len(unexpired), err
	}
	if j.CopyInUse {
		return 0, nil
	}
	name := j.Selection.Renames.Apply(ns)
	unexpired, err = j.Copy.All(ctx, name.DB, cluster.Command("find", name.Name).With(query))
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
