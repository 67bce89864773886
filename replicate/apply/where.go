package apply

import (
	"bytes"
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/query"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/state"
)

// The copy of a collection with a query has the documents that match, and is never given another:
//
//   - A whole version of a document is judged by the source before it is written.
//   - An update of a document that the copy has is applied. If it touches what the query reads, its result is worked out and judged first.
//   - Such an update of a document that the copy lacks marks that for the sweep, since no event has the rest of it.

// filtered is how a collection's query bears on its writes.
type filtered struct {
	query, ownPart query.Query
	// paths are those that an update must touch to be judged. With anyField, every update is.
	paths    []string
	anyField bool
}

func (a *Applier) filterOf(collection *catalog.Collection) *filtered {
	f := &filtered{query: collection.Query(), ownPart: a.Schema.OwnPart(collection)}
	if f.query == nil {
		return nil
	}
	f.paths, f.anyField = f.query.Paths()
	// Where unique indexes hold, a document that changes its key is deleted and inserted, as all deletes go first.
	// Where TTL indexes work, a document may have expired before the update that was to keep it.
	for _, index := range collection.Indexes {
		if collection.Shared && (index.Flag("unique") || index.Has("expireAfterSeconds")) {
			keyPaths, _ := query.Query(index.Sub("key")).Paths()
			f.paths, f.anyField = append(f.paths, keyPaths...), f.anyField || index.Has("partialFilterExpression")
		}
	}
	return f
}

func (f *filtered) touchedBy(op change.Op) bool {
	return slices.ContainsFunc(op.Diffs, func(diff bson.Raw) bool {
		return f.anyField || slices.ContainsFunc(f.paths, func(path string) bool { return change.TouchesPath(diff, path) })
	})
}

// sparingOthers keeps filters from matching a document that is not the replication's.
func (f *filtered) sparingOthers(filters []bson.Raw) []bson.Raw {
	if f == nil || f.ownPart == nil {
		return filters
	}
	own := bsoncore.Value{Type: bsoncore.TypeArray, Data: bsoncore.NewArrayBuilder().AppendDocument(f.ownPart).Build()}
	narrowed := make([]bson.Raw, len(filters))
	for n, filter := range filters {
		narrowed[n] = bson.Raw(catalog.Spec(filter).With("$and", own))
	}
	return narrowed
}

// narrow turns what happened to a source's documents into what must happen to the copy's. It belongs in the lane's transaction.
func (a *Applier) narrow(ctx context.Context, slot int, w *writer, to *Destination, ops []change.Op) ([]change.Op, []*state.Task, error) {
	if to.filtered == nil {
		return ops, nil, nil
	}
	present, err := a.findPresent(ctx, w, to, ops)
	if err != nil {
		return nil, nil, err
	}
	var entering []bson.RawValue
	for n := range ops {
		op, touched := &ops[n], to.filtered.touchedBy(ops[n])
		if op.Document == nil && touched {
			op.Document = present[n]
		}
		switch {
		case op.Document != nil && touched:
			if op.Document, err = w.patch(ctx, op.Document, op.Diffs); err != nil {
				return nil, nil, err
			}
			op.Diffs = nil
		case touched:
			id := rawbson.IDOf(op.Key)
			entering, op.Diffs = append(entering, bson.RawValue{Type: bson.Type(id.Type), Value: bytes.Clone(id.Data)}), nil
		case op.Document == nil && present[n] == nil:
			op.Diffs = nil
		}
		op.Existed = op.Existed && (op.Removed || present[n] != nil)
	}
	if err := a.judge(ctx, slot, to, ops); err != nil {
		return nil, nil, err
	}
	marks, err := a.State.Mark(ctx, to.Collection, entering)
	return slices.DeleteFunc(ops, func(op change.Op) bool { return op.Document == nil && op.Diffs == nil && !op.Removed }), marks, err
}

// findPresent asks the copy for the documents that were there before the batch, and were not deleted in it. Those to be judged come whole.
func (a *Applier) findPresent(ctx context.Context, w *writer, to *Destination, ops []change.Op) ([]bson.Raw, error) {
	present := make([]bson.Raw, len(ops))
	for _, whole := range []bool{false, true} {
		var asked []int
		var keys []bson.Raw
		for n, op := range ops {
			if op.Existed && !op.Removed && whole == (op.Document == nil && to.filtered.touchedBy(op)) {
				asked, keys = append(asked, n), append(keys, op.Key)
			}
		}
		if len(keys) == 0 {
			continue
		}
		if err := w.flush(ctx); err != nil {
			return nil, err
		}
		found, err := a.lookUp(to).Find(ctx, keys, whole)
		if err != nil {
			return nil, err
		}
		for at, n := range asked {
			present[n] = found[at]
		}
	}
	return present, nil
}

// saveMoving is for the way back. An update that moves a document to another shard, and perhaps out of the query,
// comes as a delete in a transaction. No event tells that from any other such delete, so the document of each is saved.
func (a *Applier) saveMoving(ctx context.Context, slot int, to *Destination, events []*change.Event) error {
	if to.filtered == nil || to.filtered.ownPart == nil || to.ShardKey == nil {
		return nil
	}
	var keys []bson.Raw
	for _, event := range events {
		if event.Kind == change.Delete && event.Session != nil {
			keys = append(keys, event.Key)
		}
	}
	// No event tells their sizes, so they take small commits of their own. After a kill, some are saved twice.
	const mostAtOnce = 32
	for count := 1; len(keys) > 0; {
		found, err := a.lookUp(to).Find(ctx, keys[:min(count, len(keys))], true)
		if err != nil {
			return err
		}
		keys, count = keys[len(found):], max(1, min(mostAtOnce, 2*count, count*commandBytes/(1+rawbson.Size(found))))
		if found = slices.DeleteFunc(found, func(doc bson.Raw) bool { return doc == nil }); len(found) == 0 {
			continue
		}
		save := func(ctx context.Context) error { return a.Displaced.Save(ctx, slot, to.TargetName(), found) }
		if err := a.State.Commit(ctx, slot, state.Commit{Documents: save}); err != nil {
			return err
		}
	}
	return nil
}

// lookUp finds the replication's own documents in the copy.
func (a *Applier) lookUp(to *Destination) query.Lookup {
	return query.Lookup{Side: a.Target, Namespace: to.TargetName().Namespace, UUID: to.Target, Clustered: to.Clustered(), Among: to.filtered.ownPart}
}

// judge makes a delete of each op whose document does not match. The source is asked, so that the target never sees such a one.
func (a *Applier) judge(ctx context.Context, slot int, to *Destination, ops []change.Op) error {
	var asked []*change.Op
	var docs []bson.Raw
	for n := range ops {
		if op := &ops[n]; op.Document != nil && !op.Matches {
			asked, docs = append(asked, op), append(docs, op.Document)
		}
	}
	matches, err := to.filtered.query.Match(ctx, a.Source, to.Options.Portable().Sub("collation"), docs)
	if err != nil {
		return err
	}
	// On the way back, what leaves the query leaves the cluster that is to have everything.
	var leaving []bson.Raw
	for n, op := range asked {
		if !matches[n] && op.Existed && to.filtered.ownPart != nil {
			leaving = append(leaving, op.Document)
		}
		if !matches[n] {
			op.Document, op.Diffs = nil, nil
		}
		op.Removed = op.Removed || !matches[n] && (op.Existed || to.Trust >= Unsettled) || to.Shared && op.Existed
	}
	return a.Displaced.Save(ctx, slot, to.TargetName(), leaving)
}
