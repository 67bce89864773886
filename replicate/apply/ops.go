package apply

import (
	"context"
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// Trust is how much is known of a twin's documents.
type Trust int

const (
	// Exact twins have every document as of the checkpoint, so a write that matches nothing is drift.
	Exact Trust = iota
	// Partial twins are being cloned: each document is exact, or not there yet.
	Partial
	// Doubtful twins may have any version of any document, so writes must be idempotent.
	Doubtful
)

// Destination is where the events of one collection go.
type Destination struct {
	*catalog.Collection
	Trust Trust
	// Filling says that a capped twin is being cloned. The clone brings its new documents, in order.
	Filling bool
}

// A pipeline may have a thousand stages.
const diffsPerUpdate = 200

// update is one statement: a replacement, or diffs.
type update struct {
	key, document bson.Raw
	diffs         []bson.Raw
}

// write sends the net effect of a batch on one collection.
func (d *Destination) write(ctx context.Context, target *cluster.Cluster, ops []change.Op) error {
	var deletes, inserts []bson.Raw
	var before, after [][]update // Rounds, in each of which a document has at most one statement.
	for _, op := range ops {
		inserted := !op.Existed || op.Removed
		if op.Existed && op.Removed || inserted && d.Trust == Doubtful {
			deletes = append(deletes, op.Key)
		}
		switch {
		case !inserted:
			before = schedule(before, op.Key, op.Document, op.Diffs)
		case op.Document != nil && !d.Filling:
			inserts = append(inserts, op.Document)
			after = schedule(after, op.Key, nil, op.Diffs)
		}
	}
	// Updates precede inserts, or a capped twin could evict for want of room that an update frees.
	err := d.delete(ctx, target, deletes)
	if err == nil {
		err = d.update(ctx, target, before)
	}
	if err == nil {
		err = Insert(ctx, target, d.Collection, inserts)
	}
	if err == nil {
		err = d.update(ctx, target, after)
	}
	if err != nil {
		return fmt.Errorf("write to %s: %w", d.Visible(), err)
	}
	return nil
}

func schedule(rounds [][]update, key, document bson.Raw, diffs []bson.Raw) [][]update {
	for round := 0; document != nil || len(diffs) > 0; round++ {
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		count := 0
		for bytes := 0; document == nil && count < min(len(diffs), diffsPerUpdate); count++ {
			if bytes += len(diffs[count]); count > 0 && bytes > commandBytes {
				break
			}
		}
		rounds[round] = append(rounds[round], update{key: key, document: document, diffs: diffs[:count]})
		document, diffs = nil, diffs[count:]
	}
	return rounds
}

func (d *Destination) delete(ctx context.Context, target *cluster.Cluster, keys []bson.Raw) error {
	deleted, err := Delete(ctx, target, d.Collection, keys)
	// A capped twin evicts by itself what the source evicted.
	if err == nil && deleted != len(keys) && d.Trust == Exact && !d.Capped() {
		return &miss{verb: "delete", collection: d.Collection, keys: keys}
	}
	return err
}

func (d *Destination) update(ctx context.Context, target *cluster.Cluster, rounds [][]update) error {
	for _, updates := range rounds {
		for _, u := range updates {
			if err := checkTimestamps(target, []bson.Raw{u.document}, change.HasEmptyTimestamp); err != nil {
				return err
			}
			if err := checkTimestamps(target, u.diffs, change.SetsEmptyTimestamp); err != nil {
				return err
			}
		}
		matched, err := send(ctx, target, d.Collection, "update", len(updates),
			func(n int) int { return len(updates[n].document) + cluster.Size(updates[n].diffs) },
			func(dst []byte, n int) []byte { return d.appendUpdate(dst, updates[n]) })
		if err != nil {
			return err
		}
		if matched != len(updates) && d.Trust == Exact {
			missed := &miss{verb: "update", collection: d.Collection}
			for _, u := range updates {
				missed.keys = append(missed.keys, u.key)
			}
			return missed
		}
	}
	return nil
}

// largestSet bounds a $set, which spells out each path in full and so can be far larger than its diff.
const largestSet = 16 << 10

func (d *Destination) appendUpdate(dst []byte, u update) []byte {
	statement, dst := bsoncore.AppendDocumentStart(dst)
	dst = appendFilter(dst, u.key)
	if u.document != nil && !change.HasOperatorField(u.document) {
		return change.EndDocument(bsoncore.AppendDocumentElement(dst, "u", u.document), statement)
	}
	if len(u.diffs) == 1 && len(u.diffs[0]) < largestSet && d.Trust != Doubtful {
		if set, ok := change.AppendSet(bsoncore.AppendHeader(dst, bsoncore.TypeEmbeddedDocument, "u"), u.diffs[0]); ok {
			return change.EndDocument(set, statement)
		}
	}
	pipeline, dst := bsoncore.AppendArrayElementStart(dst, "u")
	if u.document != nil {
		dst = appendStage(dst, 0, "$replaceWith", "$literal", func(dst []byte) []byte { return append(dst, u.document...) })
	}
	for n, diff := range u.diffs {
		dst = appendStage(dst, n, "$_internalApplyOplogUpdate", "oplogUpdate", func(dst []byte) []byte {
			entry, dst := bsoncore.AppendDocumentStart(dst)
			return change.EndDocument(bsoncore.AppendDocumentElement(bsoncore.AppendInt32Element(dst, "$v", 2), "diff", diff), entry)
		})
	}
	return change.EndDocument(change.EndDocument(dst, pipeline), statement)
}

func appendStage(dst []byte, n int, name, argument string, appendValue func([]byte) []byte) []byte {
	stage, dst := bsoncore.AppendDocumentElementStart(dst, strconv.Itoa(n))
	body, dst := bsoncore.AppendDocumentElementStart(dst, name)
	dst = appendValue(bsoncore.AppendHeader(dst, bsoncore.TypeEmbeddedDocument, argument))
	return change.EndDocument(change.EndDocument(dst, body), stage)
}

// miss is a write that matched fewer documents than the source's did.
type miss struct {
	verb       string
	collection *catalog.Collection
	keys       []bson.Raw
	// absent is the _id of one that was not there.
	absent string
}

func (m *miss) Unwrap() error { return catalog.ErrDrift }

func (m *miss) Error() string {
	if m.absent == "" {
		return fmt.Sprintf("a document to %s is missing: %v", m.verb, catalog.ErrDrift)
	}
	return fmt.Sprintf("the document to %s, with _id %s, is missing: %v", m.verb, m.absent, catalog.ErrDrift)
}

// identify finds which document was missing, once the transaction has been undone.
func (m *miss) identify(ctx context.Context, target *cluster.Cluster) {
	for _, key := range m.keys {
		filter := bson.M{"_id": key.Lookup("_id")}
		found, err := target.All(ctx, m.collection.DB,
			cluster.Command("find", m.collection.Name).With(bson.M{"filter": filter, "projection": bson.M{"_id": 1}}))
		if err != nil {
			return // The drift is reported all the same.
		}
		if len(found) == 0 {
			m.absent = change.Describe(change.IDOf(key))
			return
		}
	}
}
