package sweep

import (
	"bytes"
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/catalog"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/state"
)

const (
	// mostExtras bounds what one step finds on the target alone, where there can be any number of documents between two of the source's.
	// A busy server takes many seconds to delete ten times as many in one transaction.
	mostExtras   = 2_000
	mostPerReply = 20_000
	// tastedDocuments are read first, to size a range's later replies.
	tastedDocuments = 16
	replyGrowth     = 4
)

// boundAt is the document {_id: …} for a document. It also serves as the document's key.
func boundAt(doc bson.Raw) []byte {
	return bsoncore.NewDocumentBuilder().AppendValue("_id", rawbson.IDOf(doc)).Build()
}

// exact says that the collection can be read just as the stream has left it.
// Capped collections have no snapshots, and a transaction across shards shows in one before its events come.
func (p *pass) exact(collection *catalog.Collection) bool {
	return p.Final || !p.previewing && !collection.Capped() && p.source.Info().CommitsAtOneTime()
}

// walk takes a range step by step. A step ends before a document that has been read, where the next begins.
func (p *pass) walk(ctx context.Context, slot int, task *state.Task, seat *seat) error {
	collection := seat.collection
	if bound, err := p.boundOfScan(ctx, task, collection); err != nil {
		return err
	} else if bound != nil {
		return p.divide(ctx, slot, task, bound)
	}
	if err := p.probe(ctx, task, collection); err != nil {
		return err
	}
	guess := p.documentsIn(p.stepBytes(), collection)
	batch := guess + 1
	// A range's documents can be far larger than the average. A mongos would keep asking its shards for as few.
	tasting := batch > tastedDocuments && p.source.Info().RunsCommandsItself()
	if tasting {
		batch = tastedDocuments
	}
	started := time.Now()
	cursor, err := p.read(ctx, task, collection, batch)
	if err != nil {
		return err
	}
	defer cursor.close(ctx)
	var docs []bson.Raw
	for divisible := !collection.Capped() && task.IDs == nil && collection.Query() == nil; ; tasting = false {
		reply, err := p.next(ctx, cursor.Cursor, p.stepBytes())
		if err != nil {
			return fromSource(err)
		}
		// A short reply can miss the few large documents among many small, so it is trusted only so far.
		perStep := cursor.Fit(reply, p.stepBytes(), min(p.Pace.Documents(), max(guess, replyGrowth*len(reply))))
		if docs = append(docs, reply...); tasting && !cursor.Exhausted() && rawbson.Size(docs) < p.stepBytes()/4 {
			continue
		}
		stepped := 0
		for count := stepLength(docs, p.stepBytes(), cursor.Exhausted()); count >= 0; count = stepLength(docs, p.stepBytes(), cursor.Exhausted()) {
			s := step{pass: p, slot: slot, task: task, collection: collection, docs: docs[:count], unsettled: cursor.unsettled()}
			if count < len(docs) {
				s.next = boundAt(docs[count])
			}
			began := time.Now()
			over, err := s.runTimed(ctx)
			if stepped += rawbson.Size(s.docs); over && err == nil {
				seat.observe(stepped, started)
			}
			if err != nil || !p.goOnAfter(count, began) || over {
				return err
			}
			docs = docs[count:]
		}
		if seat.observe(stepped, started); !seat.take() {
			return nil
		}
		started = time.Now()
		if idle := min(len(p.slots), p.walkers()-int(p.unfinished.Load())); idle > 0 && divisible {
			bounds, err := p.pieces(ctx, task, collection, idle, perStep)
			if err != nil {
				return err
			}
			if divisible = len(bounds) > 0; divisible {
				return p.divide(ctx, slot, task, bounds...)
			}
		}
		docs = append([]bson.Raw(nil), docs...)
		if len(docs) == 1 && len(reply) > 1 {
			docs[0] = bytes.Clone(docs[0]) // It would keep the whole reply in memory.
		}
	}
}

// probe finds whether the copy has nothing in a range to clone, which spares each step the question.
func (p *pass) probe(ctx context.Context, task *state.Task, collection *catalog.Collection) error {
	if task.Action != state.Clone || task.EmptyAt.Equal(p.at) || task.IDs != nil {
		return nil
	}
	found, err := p.target.All(ctx, collection.TargetName().DB, findID(collection.Copy(), task.Min, task.Max, 0))
	if err == nil && len(found) == 0 {
		task.EmptyAt = p.at
	}
	return catalog.AsDrift(err)
}

// stepLength says how many of docs make the next step, or -1 if more must be read first.
func stepLength(docs []bson.Raw, stepBytes int, last bool) int {
	// Two shards can have one _id, and no bound lies between those.
	parts := func(n int) bool { return n > 0 && !rawbson.IDOf(docs[n]).Equal(rawbson.IDOf(docs[n-1])) }
	size := 0
	for n, doc := range docs {
		if size += len(doc); size > stepBytes*4/3 && parts(n) {
			return n
		}
	}
	if last {
		return len(docs)
	}
	for n := len(docs) - 1; n > 0; n-- {
		if parts(n) {
			return n
		}
	}
	return -1
}
