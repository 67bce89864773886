package replicate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// writesBySecond has the seconds in which a collection took deletes, or updates, in their order.
type writesBySecond map[writeKind][]Loss

type writeKind struct {
	change.Namespace
	kind string
}

func (w writesBySecond) add(ns change.Namespace, kind string, at bson.Timestamp, count int64) {
	key := writeKind{ns, kind}
	if seconds := w[key]; len(seconds) > 0 && seconds[len(seconds)-1].At.T == at.T {
		seconds[len(seconds)-1].Count += count
		return
	}
	key.DB, key.Name = strings.Clone(ns.DB), strings.Clone(ns.Name) // They would keep a whole reply.
	w[key] = append(w[key], Loss{At: at, Count: count})
}

// countInOplog has the server count, ten minutes at a time. It says whether the oplog can be read.
func (w writesBySecond) countInOplog(ctx context.Context, source *cluster.Cluster, after, through bson.Timestamp, progress func(bson.Timestamp)) (bool, error) {
	const secondsAtOnce = 600
	if oldest, err := source.FirstOplogEntry(ctx, bson.Timestamp{}); err != nil || oldest.Time.IsZero() {
		return false, err
	}
	kinds := map[string]string{"d": burstKinds["delete"], "u": burstKinds["update"]}
	for from := after; from.Before(through); {
		to := slices.MinFunc([]bson.Timestamp{{T: from.T + secondsAtOnce}, through}, bson.Timestamp.Compare)
		groups, err := source.All(ctx, "local", cluster.Command("aggregate", "oplog.rs").With(bson.M{"cursor": bson.M{}, "allowDiskUse": true, "pipeline": []bson.M{
			{"$match": bson.M{"ts": bson.M{"$gt": from, "$lte": to}, "op": bson.M{"$in": bson.A{"d", "u", "c"}}}},
			{"$project": bson.M{"ts": 1, "entry": bson.M{"$cond": bson.A{bson.M{"$eq": bson.A{"$op", "c"}}, "$o.applyOps", bson.A{bson.M{"op": "$op", "ns": "$ns"}}}}}},
			{"$unwind": "$entry"}, {"$match": bson.M{"entry.op": bson.M{"$in": bson.A{"d", "u"}}}},
			{"$group": bson.M{
				"_id":   bson.M{"ns": "$entry.ns", "op": "$entry.op", "second": bson.M{"$tsSecond": "$ts"}},
				"first": bson.M{"$min": "$ts"}, "count": bson.M{"$sum": 1},
			}},
			{"$sort": bson.M{"first": 1}},
		}}))
		if err != nil {
			return false, fmt.Errorf("count the source's writes: %w", err)
		}
		for _, raw := range groups {
			var group struct {
				ID    struct{ NS, Op string } `bson:"_id"`
				First bson.Timestamp
				Count int64
			}
			if err := bson.Unmarshal(raw, &group); err != nil {
				return false, err
			}
			db, name, _ := strings.Cut(group.ID.NS, ".")
			w.add(change.Namespace{DB: db, Name: name}, kinds[group.ID.Op], group.First, group.Count)
		}
		from = to
		progress(to)
	}
	return true, nil
}

// bursts finds the runs of seconds that stand out from a collection's usual one. It is given those of span that had writes.
func bursts(seconds []Loss, span int) (found []Loss) {
	const fewest, shortestSpan = 100, 60
	counts := make([]int64, max(span, shortestSpan, len(seconds)))
	for n, second := range seconds {
		counts[n] = second.Count
	}
	slices.Sort(counts)
	usual := counts[len(counts)/2]
	for n := 0; n < len(seconds); {
		run, peak := Loss{At: seconds[n].At}, int64(0)
		for next := run.At.T; n < len(seconds) && seconds[n].At.T == next && seconds[n].Count > 2*usual; n, next = n+1, next+1 {
			run.Count, peak = run.Count+seconds[n].Count, max(peak, seconds[n].Count)
		}
		if run.Count >= fewest && peak >= max(5*usual, fewest/2) {
			found = append(found, run)
		} else if run.Count == 0 {
			n++
		}
	}
	return found
}
