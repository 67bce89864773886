package sweep

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/state"
)

// cloneCapped appends the source's documents in their order, up to the last that was there at
// the pass's time. The copy's own end says how far it has got, so no step is ever done twice.
func (p *pass) cloneCapped(ctx context.Context, slot int, task *state.Task, collection *catalog.Collection) error {
	// The stream may have passed on a new cap since the last step, and the source can be over that.
	if err := p.Schema.OpenCap(ctx, collection); err != nil {
		return catalog.AsDrift(err)
	}
	anchor, err := p.lastCopied(ctx, collection)
	if err != nil {
		return err
	}
	cursor, err := p.open(ctx, collection, p.findAfter(collection, anchor))
	if err != nil {
		return fromSource(err)
	}
	defer cursor.Close()
	for ; ; anchor = nil {
		started := time.Now()
		docs, finished, later, err := p.readCapped(ctx, collection, cursor, anchor)
		if err == nil {
			err = p.State.Held.Check(ctx)
		}
		if err != nil {
			return err
		}
		// This goes first: documents may be newer than the pass's time, and their insert is not fenced.
		if err := p.State.Commit(ctx, slot, p.record(state.Clone, state.Tally{}, later.through)); err != nil {
			return err
		}
		insert := func() (int, error) { return 0, apply.Insert(p.State.Held.Killable(ctx), p.target, collection, docs) }
		if err := p.timed(rawbson.Size(docs), p.cappedStepBytes(), insert); err != nil {
			return err
		}
		var tally state.Tally
		tally.Count(docs)
		commit := p.record(state.Clone, tally, later.through)
		if commit.Sweeps = collection.Key; finished {
			if err := p.Schema.CloseCap(ctx, collection); err != nil {
				return err
			}
			commit.Tasks = task.Reached(nil)
		}
		if err := p.commit(ctx, slot, commit); err != nil {
			return err
		}
		if finished || !p.goOnAfter(len(docs), started) {
			return nil
		}
	}
}

// cappedStepBytes is large: such a step is no transaction, and each costs a look at the stream.
func (p *pass) cappedStepBytes() int { return 2 * p.Pace.Sweep.Bytes() / p.walkers() }

// findAfter reads in natural order, from behind the anchor if there is one.
func (p *pass) findAfter(collection *catalog.Collection, anchor bson.Raw) cluster.Doc {
	batch := bson.M{"batchSize": p.documentsIn(p.cappedStepBytes(), collection)}
	fields := bson.M{
		"collectionUUID": collection.Readable.Binary(), "readConcern": bson.M{"level": "majority", "afterClusterTime": p.at},
		"hint": bson.M{"$natural": 1},
	}
	find := cluster.Command("find", collection.SourceName.Name).With(fields).With(batch)
	switch {
	case anchor == nil:
		return find
	case p.source.Info().RunsCommandsItself():
		return find.With(bson.M{"$_requestResumeToken": true, "$_resumeAfter": bson.M{"$recordId": anchor.Lookup("$recordId")}})
	}
	// mongos cannot seek to a record, so the shard scans up to it. Only $project can name a record, and
	// should it ever not, $not lets all through: the insert then fails, where an empty reply would pass for the end.
	return cluster.Command("aggregate", collection.SourceName.Name).With(fields).With(bson.M{"cursor": batch, "pipeline": []bson.M{
		{"$project": bson.M{"_id": 0, "record": bson.M{"$meta": "recordId"}, "doc": "$$ROOT"}},
		{"$match": bson.M{"record": bson.M{"$not": bson.M{"$lte": anchor.Lookup("$recordId")}}}},
		{"$replaceWith": "$doc"},
	}})
}

// readCapped returns the cursor's next reply, without what the stream is yet to insert.
func (p *pass) readCapped(ctx context.Context, collection *catalog.Collection, cursor *cluster.Cursor, anchor bson.Raw,
) (docs []bson.Raw, finished bool, later *laterEvents, err error) {
	if docs, err = p.next(ctx, cursor, p.cappedStepBytes()); err != nil {
		return nil, false, nil, fromSource(err)
	}
	cursor.Fit(docs, p.cappedStepBytes(), p.Pace.Documents())
	if later, err = p.readLaterEvents(ctx, collection, nil); err != nil {
		return nil, false, nil, err
	}
	isNew := func(doc bson.Raw) bool { return later.inserted[rawbson.Key(rawbson.IDOf(doc))] }
	if anchor != nil && isNew(anchor) {
		return nil, false, nil, needsLaterTime{errors.New("the last document copied has been deleted and inserted again")}
	}
	if first := slices.IndexFunc(docs, isNew); first >= 0 {
		return docs[:first], true, later, nil
	}
	return docs, cursor.Exhausted(), later, nil
}

// lastCopied returns the _id and the source's $recordId of the copy's last document that the source still has.
func (p *pass) lastCopied(ctx context.Context, collection *catalog.Collection) (bson.Raw, error) {
	cursor, err := p.target.Open(ctx, collection.TargetName().DB, cluster.Command("find", collection.TargetName().Name).With(bson.M{
		"collectionUUID": collection.Target.Binary(), "hint": bson.M{"$natural": -1}, "projection": bson.M{"_id": 1}, "batchSize": 1,
	}))
	if err != nil {
		return nil, catalog.AsDrift(err)
	}
	defer cursor.Close()
	for {
		keys, err := cursor.Next(ctx)
		if err != nil || len(keys) == 0 {
			return nil, err
		}
		ids := make([]bson.RawValue, len(keys))
		for n, key := range keys {
			ids[n] = key.Lookup("_id")
		}
		found, err := p.source.All(ctx, collection.SourceName.DB, cluster.Command("find", collection.SourceName.Name).With(withRecordIDs).With(bson.M{
			"collectionUUID": collection.Readable.Binary(), "filter": bson.M{"_id": bson.M{"$in": ids}},
		}))
		if err != nil {
			return nil, fromSource(err)
		}
		if len(found) > 0 {
			return slices.MaxFunc(found, byRecordID), nil
		}
		cursor.Fit(keys, p.stepBytes(), mostPerReply)
	}
}

var withRecordIDs = bson.M{"showRecordId": true, "projection": bson.M{"_id": 1}}

func byRecordID(a, b bson.Raw) int {
	x, _ := a.Lookup("$recordId").AsInt64OK()
	y, _ := b.Lookup("$recordId").AsInt64OK()
	return cmp.Compare(x, y)
}

// compareOrder checks that the step's documents, and the one after them, stand in the same order on both sides.
func (s *step) compareOrder(ctx context.Context) error {
	var orders [2][]bson.Raw
	var sides = [2]*cluster.Cluster{s.source, s.target}
	seen := map[string]int{}
	for n, listed := range [2]catalog.Listed{s.collection.Original(), s.collection.Copy()} {
		find := findRange(listed, s.task.Min, nil, len(s.docs)+1).With(withRecordIDs).With(bson.M{"limit": len(s.docs) + 1})
		order, err := sides[n].All(ctx, listed.DB, find)
		if err != nil {
			return fromSource(err)
		}
		slices.SortFunc(order, byRecordID)
		for _, key := range order {
			seen[rawbson.Key(rawbson.IDOf(key))]++
		}
		orders[n] = order
	}
	s.later = nil // It must cover these reads too.
	for attempt := range 2 {
		for n := range orders {
			orders[n] = slices.DeleteFunc(orders[n], func(key bson.Raw) bool {
				id := rawbson.Key(rawbson.IDOf(key))
				return seen[id] < len(orders) || s.later != nil && s.later.touched[id]
			})
		}
		if slices.EqualFunc(orders[0], orders[1], func(a, b bson.Raw) bool { return rawbson.IDOf(a).Equal(rawbson.IDOf(b)) }) {
			return nil
		}
		if attempt == 0 {
			if _, err := s.changedSince(ctx, rawbson.IDOf(orders[0][0])); err != nil {
				return err
			}
		}
	}
	s.tally.NoteCatalog(s.collection.String(), "documents stand in another order")
	return nil
}

// cloneAgain is the only repair for a capped collection, where a document cannot be put in its place.
func (s *step) cloneAgain(ctx context.Context) error {
	s.collection.Disown()
	s.collection.Replaces = true
	changed := []*catalog.Collection{s.collection}
	return s.commit(ctx, s.slot, state.Commit{
		Repaired: s.tally, Catalog: catalog.Edit{Changed: changed},
		Tasks: state.TaskEdit{CancelCollections: changed, Added: []*state.Task{state.NewTask(s.collection, state.Clone)}},
	})
}
