package replicate

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

// On the way back, the target's own stream names what has changed there since the forward checkpoint. Only that is swept.

// Past mostMarkedBytes of ids, a collection is compared whole.
const mostMarkedBytes = 8 << 20

// divergence is what has changed in one collection of the target.
type divergence struct {
	whole bool
	ids   map[string]bson.RawValue
}

// finishAdopting makes the copies that go on as they are fit for the stream. A later call goes on where one was cut short.
func (e *Engine) finishAdopting(ctx context.Context) error {
	e.Activity.Await(activity.Wait{What: "the target's collections to be readied for the way back", NeedsTime: true})
	following := func() []*catalog.Collection {
		return slices.DeleteFunc(e.schema.All(), func(c *catalog.Collection) bool { return c.Phase != catalog.Following })
	}
	// This goes first, so that the TTL monitor deletes nothing after the search.
	unsuspended := slices.DeleteFunc(following(), func(c *catalog.Collection) bool { return !c.Unsuspended })
	if _, err := e.forEach(ctx, ctx, "adopt", unsuspended, e.suspend); err != nil {
		return err
	}
	changed, err := e.findDivergence(ctx)
	if err != nil {
		return fmt.Errorf("find what has changed on the target: %w", err)
	}
	for _, collection := range following() {
		if found := changed[collection.TargetName().Visible()]; changed == nil || found != nil {
			if err := e.mark(ctx, collection, found); err != nil {
				return fmt.Errorf("save what has changed in %s: %w", collection, err)
			}
		}
	}
	e.State.Checkpoint.Milestones.Adopting = false
	return e.commit(ctx, state.Commit{})
}

// suspend has the collection repaired if its catalog is not as it was.
func (e *Engine) suspend(ctx context.Context, collection *catalog.Collection) (state.Commit, error) {
	onTarget := collection.Copy()
	if err := e.schema.Suspend(ctx, collection, onTarget); err != nil {
		return state.Commit{}, err
	}
	if err := e.addKeyIndexes(ctx, collection); err != nil {
		return state.Commit{}, err
	}
	onTarget.Options = e.schema.TargetOptions(collection).Without("expireAfterSeconds")
	found, err := e.schema.Compare(ctx, collection, onTarget, false)
	if err != nil || len(found) == 0 {
		return state.Commit{}, err
	}
	return state.Commit{Tasks: repairWhole(collection)}, nil
}

// addKeyIndexes learns of an index that the source has only because --shard-key needed one.
func (e *Engine) addKeyIndexes(ctx context.Context, collection *catalog.Collection) error {
	if collection.ShardKey == nil || collection.Shared || len(collection.Supporting(collection.ShardKey)) > 0 {
		return nil
	}
	indexes, _, err := catalog.ListIndexes(ctx, e.Source, collection.SourceName.Namespace)
	for _, index := range indexes {
		if catalog.Supports(index, collection.ShardKey) && catalog.IndexNamed(collection.Indexes, index.Name()) == nil {
			collection.Indexes, collection.IndexesPending = append(collection.Indexes, index), true
		}
	}
	if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.NotOnViews) {
		return nil
	}
	return err
}

func repairWhole(collection *catalog.Collection) state.TaskEdit {
	collection.MissEvents()
	return state.TaskEdit{CancelCollections: []*catalog.Collection{collection}, Added: []*state.Task{state.NewTask(collection, state.Repair)}}
}

// findDivergence returns nil if the target's oplog does not tell, or not within a run.
func (e *Engine) findDivergence(ctx context.Context) (map[change.Namespace]*divergence, error) {
	turned, err := e.readForward(ctx)
	if err != nil || turned == nil {
		return nil, err
	}
	at := turned.checkpoint.Lanes.Position()
	resumes, err := turned.checkpoint.Evidence.Resumes(ctx, e.Target, at)
	changed, markedBytes := map[change.Namespace]*divergence{}, 0
	of := func(ns change.Namespace) *divergence {
		if ns = catalog.Visible(ns); changed[ns] == nil {
			changed[ns] = &divergence{ids: map[string]bson.RawValue{}}
		}
		return changed[ns]
	}
	scanning, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(max(e.LongestRead, 3*e.Pace.Aim()), cancel).Stop()
	var now bson.Timestamp
	if resumes {
		now, err = e.Target.Now(ctx)
	}
	if resumes && err == nil {
		copies := e.plan.Selection.OnTarget()
		err = stream.Scan(scanning, e.Target, copies, nil, at.Through, now, func(event *change.Event) bool {
			e.Activity.Alive()
			switch ns := event.Namespace(); {
			case event.Kind == change.Schema && onlySuspends(event, e.schema.CopiedTo(ns)):
			case event.Kind == change.Schema:
				of(ns).whole, of(event.RenamedTo()).whole = true, true
			case copies.Has(ns.DB, ns.Name):
				markedBytes += of(ns).add(event, markedBytes)
			}
			return true
		})
	}
	if ctx.Err() != nil || scanning.Err() == nil && cluster.Transient(err) {
		return nil, cmp.Or(err, ctx.Err())
	}
	if !resumes || err != nil {
		e.Log.Warn("the target's oplog does not show what has changed there, so everything is compared", "error", err)
		return nil, nil
	}
	return changed, nil
}

// onlySuspends says that a schema event of the target is one that Suspend makes.
func onlySuspends(event *change.Event, collection *catalog.Collection) bool {
	details := catalog.Spec(event.Description())
	if event.Operation() == "dropIndexes" && collection != nil {
		dropped := catalog.Spec(details.Get("indexes", "0").Data)
		return collection.Double(dropped) != nil || collection.TimeSeries() && dropped.Has("expireAfterSeconds")
	}
	ofIndex := details.Sub("index").Without("name", "forceNonUnique", "prepareUnique", "expireAfterSeconds")
	return event.Operation() == "modify" && len(details.Without("index", "expireAfterSeconds").Fields())+len(ofIndex.Fields()) == 0
}

// add returns the bytes that it has come to hold more.
func (d *divergence) add(event *change.Event, held int) int {
	id := event.ID()
	if d.whole = d.whole || held > mostMarkedBytes || len(id.Data) > state.LargestMarkedID; d.whole {
		return 0
	}
	before := len(d.ids)
	d.ids[rawbson.Key(id)] = bson.RawValue{Type: bson.Type(id.Type), Value: bytes.Clone(id.Data)}
	const entryBytes = 32
	return (len(d.ids) - before) * (len(id.Data) + entryBytes)
}

// mark plans the sweep of what has changed. An earlier attempt's deletes are among that, so its tasks can go.
func (e *Engine) mark(ctx context.Context, collection *catalog.Collection, found *divergence) error {
	own := []*catalog.Collection{collection}
	// Two tasks must not meet in one document, as ids that a collation holds equal would.
	if found == nil || found.whole || collection.Capped() || collection.Collated() && len(found.ids) > state.IDsPerTask {
		return e.State.Commit(ctx, lease.Control, state.Commit{Catalog: catalog.Edit{Changed: own}, Tasks: repairWhole(collection)})
	}
	e.Log.Warn("documents have changed on the target since it was copied: they are saved, and copied again",
		"namespace", collection.String(), "documents", len(found.ids), "savedIn", displaced.Namespace)
	edit := state.TaskEdit{CancelCollections: own}
	for ids := range slices.Chunk(slices.Collect(maps.Values(found.ids)), state.IDsPerTask) {
		task := state.NewDocumentsTask(collection, ids)
		if err := e.sweeper.Evict(ctx, task); err != nil {
			return err
		}
		edit.Added = []*state.Task{task}
		if err := e.State.Commit(ctx, lease.Control, state.Commit{Tasks: edit}); err != nil {
			return err
		}
		edit.CancelCollections = nil
	}
	return nil
}
