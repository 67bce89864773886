package change

import (
	"bytes"
	"slices"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Op is the net effect of a batch on one document.
//
// Ops of different documents commute, provided that all deletes go before all
// inserts (1 may give way to 1.0) and all inserts before all diffs.
type Op struct {
	Key bson.Raw
	// Also are other keys that the document had during the batch.
	Also []bson.Raw
	// Existed says that the document was there before the batch.
	Existed bool
	// Removed says that it was deleted at some point in the batch.
	Removed bool
	// InTransaction says that a transaction of the source wrote it.
	InTransaction bool
	// Document is its last full version, if the batch has one since any delete.
	Document bson.Raw
	// Diffs come after Document, in order.
	Diffs []bson.Raw
	// Merged says that Diffs stand for more than one update.
	Merged bool
	// Matches is that of the insert, if nothing has followed it.
	Matches bool
}

// Fold reduces the events of one collection to an Op for each document.
// Ops that insert come in the order of the source's inserts.
func Fold(events []*Event) []Op {
	ops := make([]Op, 0, len(events))
	if !slices.ContainsFunc(events, func(event *Event) bool { return event.Kind != Insert }) {
		// No document is inserted twice, so there is nothing to look up.
		for _, event := range events {
			ops = append(ops, Op{Key: event.Key, Document: event.Body, InTransaction: event.Session != nil, Matches: event.Matches})
		}
		return ops
	}
	index := make(map[string]int, len(events))
	for _, event := range events {
		at, seen := index[rawbson.View(event.Key)]
		switch {
		case !seen:
			at = len(ops)
			ops = append(ops, Op{Key: event.Key, Existed: event.Kind != Insert})
			index[rawbson.View(event.Key)] = at
		case event.Kind == Insert:
			ops = append(ops, ops[at])
			ops[at].Key = nil
			at = len(ops) - 1
			index[rawbson.View(event.Key)] = at
		}
		if key := event.KeyAfter(); !bytes.Equal(key, event.Key) {
			delete(index, rawbson.View(event.Key))
			index[rawbson.View(key)] = at
		}
		op := &ops[at]
		if event.Was != nil {
			op.Also = append(op.Also, event.Was)
		}
		op.InTransaction, op.Matches = op.InTransaction || event.Session != nil, event.Matches
		switch event.Kind {
		case Insert, Replace:
			op.Document, op.Diffs = event.Body, nil
		case Update:
			op.Diffs = append(op.Diffs, event.Body)
		case Delete:
			op.Removed, op.Document, op.Diffs = true, nil, nil
		case Schema:
		}
	}
	kept := ops[:0]
	for _, op := range ops {
		if op.Key != nil {
			updates := len(op.Diffs)
			op.Document, op.Diffs = Compact(op.Document, op.Diffs)
			op.Merged = updates > 1 && len(op.Diffs) > 0
			kept = append(kept, op)
		}
	}
	return kept
}

// Compact shortens a document (or nil) and the diffs that follow it, without changing
// their result. What it cannot prove equal, it leaves for the server.
func Compact(doc bson.Raw, diffs []bson.Raw) (bson.Raw, []bson.Raw) {
	if len(diffs) == 0 || doc == nil && len(diffs) == 1 {
		return doc, diffs
	}
	var left []bson.Raw
	for len(diffs) > 0 {
		merged, count := mergeRun(diffs)
		if merged != nil && doc != nil && left == nil {
			if applied, ok := merged.applyTo(nil, doc); ok {
				doc, diffs = applied, diffs[count:]
				continue
			}
		}
		if merged == nil || count == 1 {
			left = append(left, diffs[:count]...)
		} else {
			left = append(left, merged.encode(nil))
		}
		diffs = diffs[count:]
	}
	return doc, left
}

// mergeRun merges the first count diffs. If merged is nil, those must stay as they are.
func mergeRun(diffs []bson.Raw) (merged *diff, count int) {
	merged, ok := parseDiff(diffs[0])
	if !ok || merged.array {
		return nil, 1
	}
	for count = 1; count < len(diffs); count++ {
		next, ok := parseDiff(diffs[count])
		if !ok {
			break
		}
		if !merged.merge(next) {
			return nil, count + 1
		}
	}
	return merged, count
}
