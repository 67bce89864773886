package state

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
)

// Summary is what the status shows of the catalog.
type Summary struct {
	Size           int64 `bson:"size"`
	IndexesPending int   `bson:"indexesPending"`
	HasNotable     bool  `bson:"hasNotable"`
	// Notable are the collections that are skipped or translated, or have indexes that could not be built or restored.
	Notable []*catalog.Collection `bson:"-"`
	Left    Left                  `bson:"-"`
}

var isNotable = bson.M{"$or": bson.A{"$skipped", "$translations", "$unrestored", "$abortedBuilds"}}

// overview is the state, with totals in place of the tasks and the catalog.
type overview struct {
	replication bson.Raw
	slots       []bson.Raw
	tasks       TaskCounts
	summary     Summary
	// left has the keys of the collections with each kind of task, if they were asked for.
	left map[Action][]string
}

// readOverview takes one round trip. A server begins each $unionWith when all before it has been read. So the checkpoint
// is no older than the desired state, and work that it gave rise to may be seen early, but is never missed.
func (s Store) readOverview(ctx context.Context, withLeft bool) (overview, error) {
	as := func(field string) bson.M { return bson.M{"$replaceWith": bson.M{field: "$$ROOT"}} }
	then := func(collection string, stages ...bson.M) bson.M {
		return bson.M{"$unionWith": bson.M{"coll": collection, "pipeline": stages}}
	}
	var parts []struct {
		Replication, Slot bson.Raw
		Tasks             *struct {
			Action      Action `bson:"_id"`
			Count       int
			Collections []string
		}
		Summary *Summary
	}
	byAction := bson.M{"_id": "$action", "count": bson.M{"$sum": 1}}
	if withLeft {
		byAction["collections"] = bson.M{"$addToSet": "$collection"}
	}
	cursor, err := s.collection(replicationStore).Aggregate(ctx, []bson.M{
		{"$match": bson.M{"_id": replicationStore}}, as("replication"),
		then(lease.SlotCollection, as("slot")),
		then(taskStore, bson.M{"$group": byAction}, as("tasks")),
		then(catalogStore, bson.M{"$group": bson.M{
			"_id": nil, "size": bson.M{"$sum": "$size"}, "indexesPending": bson.M{"$sum": bson.M{"$toInt": "$indexesPending"}},
			"hasNotable": bson.M{"$max": isNotable},
		}}, as("summary")),
	})
	if err == nil {
		err = cursor.All(ctx, &parts)
	}
	// State that this release cannot read may have other types.
	if err != nil && !cluster.Transient(err) {
		if _, cause := s.Read(ctx); Unreadable(cause) {
			return overview{}, cause
		}
	}
	if err != nil {
		return overview{}, fmt.Errorf("read the target's state: %w", err)
	}
	o := overview{tasks: TaskCounts{}, left: map[Action][]string{}}
	for _, part := range parts {
		switch {
		case part.Replication != nil:
			o.replication = part.Replication
		case part.Slot != nil:
			o.slots = append(o.slots, part.Slot)
		case part.Tasks != nil:
			o.tasks[part.Tasks.Action], o.left[part.Tasks.Action] = part.Tasks.Count, part.Tasks.Collections
		case part.Summary != nil:
			o.summary = *part.Summary
		}
	}
	return o, nil
}

func (o overview) progress(plan Plan) (Progress, error) {
	slots, err := decodeSlots(o.slots)
	if err != nil {
		return Progress{}, err
	}
	p := progressOf(plan, checkpointOf(slots))
	if p.Begun() {
		p.Tasks, p.IndexesPending = o.tasks, o.summary.IndexesPending
	}
	return p, nil
}

// ReadProgress returns all of it.
func (s Store) ReadProgress(ctx context.Context, plan Plan) (Progress, error) {
	o, err := s.readOverview(ctx, false)
	if err != nil {
		return Progress{}, err
	}
	return o.progress(plan)
}

// ReadAll is Read and ReadProgress, with a summary that is empty until the replication has begun.
func (s Store) ReadAll(ctx context.Context) (r Replication, p Progress, summary Summary, err error) {
	o, err := s.readOverview(ctx, true)
	if err == nil {
		r, err = decodeReplication(o.replication)
	}
	if err == nil {
		p, err = o.progress(r.Plan)
	}
	if err != nil || !p.Begun() {
		return r, p, Summary{}, err
	}
	var naming errgroup.Group
	if summary = o.summary; r.State != Idle && p.Sweeping() {
		naming.Go(func() (err error) { summary.Left, err = s.nameLeft(ctx, o, r.Plan); return err })
	}
	if summary.HasNotable {
		summary.Notable, _, err = s.readCatalog(ctx, bson.M{"$expr": isNotable})
		slices.SortFunc(summary.Notable, func(a, b *catalog.Collection) int { return strings.Compare(a.String(), b.String()) })
	}
	err = cmp.Or(naming.Wait(), err)
	return r, p, summary, err
}
