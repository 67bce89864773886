package apply

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// Trust is how much is known of a copy's documents.
type Trust int

const (
	// Exact copies have every document as of the checkpoint, so a write that matches nothing is drift.
	Exact Trust = iota
	// Partial copies are being cloned: each document is exact, or not there yet.
	Partial
	// Unsettled copies may already show a transaction of a sharded source whose events are still to come.
	Unsettled
	// Doubtful copies may have any version of any document, so writes must be idempotent.
	Doubtful
)

// Destination is where the events of one collection go.
type Destination struct {
	*catalog.Collection
	Trust Trust
	// Filling says that a capped copy is being cloned. The clone brings its new documents, in order.
	Filling bool
	// SourceKey is the source's shard key, if it is known to be the one that the events were written under.
	SourceKey []byte
	// Resharded says that the events come from after a resharding whose own event is still to come.
	Resharded bool

	// TooNew says that the source's events are in a form that the target's version lacks.
	TooNew bool
	// These are asked for every event.
	follows, collated, capped bool
	// filtered is nil unless the collection has a query.
	filtered *filtered
}

// update is one statement: a replacement, or diffs.
type update struct {
	filter, document bson.Raw
	diffs            []bson.Raw
	// alike, if there are any, are the filters of all documents that take these same diffs.
	alike []bson.Raw
	// merged says that the diffs stand for more than one update of the source.
	merged bool
}

// write sends the net effect of a batch on one collection.
func (d *Destination) write(ctx context.Context, w *writer, ops iter.Seq[change.Op]) error {
	if d.TooNew {
		return failedWrite(d.Collection, errSeriesTooNew(w.target))
	}
	var deletes, inserts []bson.Raw
	var before, after [][]update // Rounds, in each of which a document has at most one statement.
	for op := range ops {
		inserted := !op.Existed || op.Removed
		// A replacement may belong on another shard.
		if d.TargetShardKey != nil && op.Document != nil && !inserted {
			op.Removed, inserted = true, true
		}
		if inserted && (d.Trust == Doubtful || d.Trust == Unsettled && op.InTransaction && op.Document != nil) {
			deletes = append(deletes, d.inTheWay(op)...)
		} else if op.Existed && op.Removed || inserted && d.Trust == Unsettled && op.InTransaction {
			deletes = append(deletes, d.filter(op.Key))
		}
		for n := 0; inserted && d.Trust >= Unsettled && n < len(op.Also); n++ {
			deletes = append(deletes, d.filter(op.Also[n]))
		}
		switch {
		case !inserted:
			before = d.schedule(before, d.filter(op.Key), op.Document, op)
		case op.Document != nil && !d.Filling:
			inserts = append(inserts, op.Document)
			if len(op.Diffs) > 0 {
				after = d.schedule(after, Locate(op.Document, d.TargetShardKey), nil, op)
			}
		}
	}
	// Updates precede inserts, or a capped copy could evict for want of room that an update frees.
	err := d.delete(ctx, w, deletes)
	if err == nil {
		err = d.update(ctx, w, before)
	}
	if err == nil {
		err = w.insert(ctx, d.Collection, inserts)
	}
	if err == nil {
		err = d.update(ctx, w, after)
	}
	if err != nil {
		return failedWrite(d.Collection, err)
	}
	return nil
}

func (d *Destination) schedule(rounds [][]update, filter, document bson.Raw, op change.Op) [][]update {
	diffs, most := op.Diffs, d.diffsPerUpdate()
	for round := 0; document != nil || len(diffs) > 0; round++ {
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		count := 0
		for bytes := 0; document == nil && count < min(len(diffs), most); count++ {
			if bytes += len(diffs[count]); count > 0 && bytes > commandBytes {
				break
			}
		}
		rounds[round] = append(rounds[round], update{filter: filter, document: document, diffs: diffs[:count], merged: op.Merged})
		document, diffs = nil, diffs[count:]
	}
	return rounds
}

func (d *Destination) delete(ctx context.Context, w *writer, filters []bson.Raw) error {
	r := deletion(d.Collection, d.filtered.sparingOthers(filters))
	r.check = func(deleted int) error {
		// A capped copy evicts by itself what the source evicted, and a parked TTL index deletes what is over 68 years old.
		if deleted != len(filters) && d.Trust == Exact && !d.Capped() && !d.ParksTTL {
			return &miss{verb: "delete", collection: d.Collection, filters: filters}
		}
		return nil
	}
	return w.send(ctx, r)
}

func (d *Destination) update(ctx context.Context, w *writer, rounds [][]update) error {
	target := w.target
	for _, updates := range rounds {
		for _, u := range updates {
			if err := checkTimestamps(target, []bson.Raw{u.document}, change.HasEmptyTimestamp); err != nil {
				return err
			}
			if err := checkTimestamps(target, u.diffs, change.SetsEmptyTimestamp); err != nil {
				return err
			}
		}
		if d.TargetShardKey != nil {
			moving := slices.DeleteFunc(slices.Clone(updates), func(u update) bool { return !d.moves(u) })
			if err := d.move(ctx, w, moving); err != nil {
				return err
			}
			updates = slices.DeleteFunc(updates, d.moves)
		}
		if err := w.send(ctx, d.updating(updates, target.Info().IsStrict())); err != nil {
			return err
		}
	}
	return nil
}

func (d *Destination) updating(updates []update, strict bool) request {
	statements := d.joinAlike(updates)
	return request{
		collection: d.Collection, verb: "update", count: len(statements),
		size:            func(n int) int { return statements[n].size() },
		appendStatement: func(dst []byte, n int) []byte { return d.appendUpdate(dst, statements[n], strict) },
		check: func(matched int) error {
			if matched == len(updates) || d.Trust != Exact {
				return nil
			}
			missed := &miss{verb: "update", collection: d.Collection}
			for _, u := range updates {
				missed.filters = append(missed.filters, u.filter)
			}
			return missed
		},
	}
}

func (u update) size() int {
	return len(u.filter) + len(u.document) + rawbson.Size(u.diffs) + rawbson.Size(u.alike)
}

// joinAlike makes one statement of updates that do the same to several documents, as those of an updateMany do.
func (d *Destination) joinAlike(updates []update) []update {
	const smallKey = 256
	if d.Clustered() {
		return updates // Such a collection is scanned for an $in.
	}
	statements := make([]update, 0, len(updates))
	open := map[string]int{}
	for _, u := range updates {
		if len(u.diffs) == 1 && len(u.diffs[0]) < smallKey && len(u.filter) < smallKey && onlyID(u.filter) {
			if at, found := open[string(u.diffs[0])]; found && len(statements[at].alike) < idsPerStatement {
				first := &statements[at]
				if first.alike == nil {
					first.alike = []bson.Raw{first.filter}
				}
				first.alike, first.merged = append(first.alike, u.filter), first.merged || u.merged
				continue
			}
			open[string(u.diffs[0])] = len(statements)
		}
		statements = append(statements, u)
	}
	return statements
}

// largestSet bounds a $set, which spells out each path in full and so can be far larger than its diff.
const largestSet = 16 << 10

func (d *Destination) appendUpdate(dst []byte, u update, strict bool) []byte {
	statement, dst := bsoncore.AppendDocumentStart(dst)
	if len(u.alike) > 1 {
		dst = bsoncore.AppendBooleanElement(appendAnyOf(dst, u.alike), "multi", true)
	} else {
		dst = appendFilter(dst, d.Collection, u.filter)
	}
	if u.document != nil && change.IsPlainReplacement(u.document) {
		return rawbson.EndDocument(bsoncore.AppendDocumentElement(dst, "u", u.document), statement)
	}
	if len(u.diffs) == 1 && len(u.diffs[0]) < largestSet && d.Trust <= Partial {
		if set, ok := change.AppendSet(bsoncore.AppendHeader(dst, bsoncore.TypeEmbeddedDocument, "u"), u.diffs[0]); ok {
			return rawbson.EndDocument(set, statement)
		}
	}
	start, dst := bsoncore.AppendArrayElementStart(dst, "u")
	checked := d.needsDuplicateCheck(u)
	stages := pipeline{dst: dst, wrapped: strict || checked, checked: checked}
	if u.document != nil {
		stages.replaceWith(u.document)
	} else {
		stages.applyDiffs(u.diffs)
	}
	return rawbson.EndDocument(rawbson.EndDocument(stages.dst, start), statement)
}

// miss is a write that matched fewer documents than the source's did.
type miss struct {
	verb       string
	collection *catalog.Collection
	filters    []bson.Raw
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
	for _, filter := range m.filters {
		found, err := target.All(ctx, m.collection.TargetName().DB,
			cluster.Command("find", m.collection.TargetName().Name).With(bson.M{"filter": filter, "projection": bson.M{"_id": 1}}))
		if err != nil {
			return // The drift is reported all the same.
		}
		if len(found) == 0 {
			m.absent = rawbson.Describe(rawbson.IDOf(filter))
			return
		}
	}
}
