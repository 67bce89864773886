package apply

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// Filter matches just the document with a key. The key lacks the fields that the document
// lacks, so those that pattern has are matched as null.
func Filter(key bson.Raw, pattern []byte) bson.Raw {
	if len(pattern) == 0 && onlyID(key) {
		return key
	}
	filter := bsoncore.NewDocumentBuilder().AppendValue("_id", rawbson.IDOf(key))
	for path, value := range rawbson.Fields(key) {
		if path != "_id" {
			filter.StartDocument(path).AppendValue("$eq", value).FinishDocument()
		}
	}
	for path := range rawbson.Fields(pattern) {
		if key.Lookup(path).IsZero() {
			filter.AppendNull(path)
		}
	}
	return bson.Raw(filter.Build())
}

// Locate matches just doc, in a collection that is sharded by pattern or not at all.
func Locate(doc bson.Raw, pattern []byte) bson.Raw {
	return Filter(change.KeyOf(doc, pattern), pattern)
}

func onlyID(key bson.Raw) bool {
	return len(key) == len(rawbson.IDOf(key).Data)+len("size\x00_id\x00\x00")
}

func (d *Destination) filter(key bson.Raw) bson.Raw {
	switch {
	case d.TimeSeries():
		return Filter(key, nil) // The update of a bucket can come without the key.
	case d.follows:
		return Filter(key, d.FirstTargetShardKey)
	case d.Trust != Exact || d.TargetShardKey != nil:
		return Filter(key, d.SourceKey) // The copy may have what the document became on another shard.
	case !onlyID(key):
		return change.KeyOf(key, nil) // The copy has one document with this _id, and it is the right one.
	}
	return key
}

// inTheWay returns filters for whatever a copy of unknown contents may have in the place of a document to insert.
func (d *Destination) inTheWay(op change.Op) []bson.Raw {
	switch {
	case op.Document == nil:
		return []bson.Raw{d.filter(op.Key)} // The same _id may have arrived from another shard already.
	case !d.follows:
		return []bson.Raw{change.KeyOf(op.Key, nil)}
	}
	return []bson.Raw{d.filter(op.Key), d.filter(change.KeyOf(op.Document, d.TargetShardKey))}
}

func (d *Destination) moves(u update) bool {
	for _, diff := range u.diffs {
		if change.Touches(diff, d.TargetShardKey) {
			return true
		}
	}
	return false
}

// move applies updates that change the copy's shard key, which no batch of updates may:
// it works out each new document, and then deletes and inserts.
func (d *Destination) move(ctx context.Context, w *writer, updates []update) error {
	target := w.target
	var filters, docs []bson.Raw
	for _, u := range updates {
		found, err := target.All(ctx, d.TargetName().DB, cluster.Command("find", d.TargetName().Name).With(bson.M{
			"collectionUUID": d.Target.Binary(), "filter": u.filter, "hint": bson.M{"_id": 1},
		}))
		switch {
		case err != nil:
			return catalog.AsDrift(err)
		case len(found) == 0 && d.Trust == Exact:
			return &miss{verb: "update", collection: d.Collection, filters: []bson.Raw{u.filter}}
		case len(found) == 0:
			continue
		}
		doc, err := w.patch(ctx, found[0], u.diffs)
		if err != nil {
			return err
		}
		filters, docs = append(filters, Locate(found[0], d.TargetShardKey)), append(docs, doc)
	}
	if err := Delete(ctx, target, d.Collection, filters); err != nil {
		return err
	}
	return Insert(ctx, target, d.Collection, docs)
}

// patch returns doc after the diffs. Those that only a server can apply go to the shard that has the
// checkpoints: the stage loses its diff in a getMore, which is how mongos reads from several shards.
func (w *writer) patch(ctx context.Context, doc bson.Raw, diffs []bson.Raw) (bson.Raw, error) {
	if doc, diffs = change.Compact(doc, diffs); len(diffs) == 0 {
		return doc, nil
	}
	// An aggregation, unlike an update, never refuses to change two fields of one name.
	if slices.ContainsFunc(diffs, func(diff bson.Raw) bool { return change.EntersDuplicate(diff, doc) }) {
		return nil, errDuplicateField
	}
	start, dst := bsoncore.AppendArrayStart(nil)
	stages := pipeline{dst: dst, wrapped: true, checked: true}
	stages.add(operator("$limit", integer(1)).Data)
	stages.replaceWith(doc)
	stages.applyDiffs(diffs)
	encoded := bson.RawValue{Type: bson.TypeArray, Value: rawbson.EndDocument(stages.dst, start)}
	patched, err := w.target.All(ctx, w.state,
		cluster.Command("aggregate", lease.SlotCollection).With(bson.M{"pipeline": encoded, "cursor": bson.M{}}))
	if err != nil {
		return nil, explainDuplicates(err)
	}
	if len(patched) == 0 {
		return nil, lease.ErrDeposed
	}
	return patched[0], nil
}

// Collision is an insert that met a document with its _id.
type Collision struct {
	Collection *catalog.Collection
	// Detail is the server's message, which names the _id.
	Detail string
}

func (c *Collision) Unwrap() error { return catalog.ErrDrift }
func (c *Collision) Error() string { return c.Detail + ": " + catalog.ErrDrift.Error() }
