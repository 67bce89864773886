package sweep

import (
	"bytes"
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
)

const (
	// mostExtras bounds what one step finds on the target alone, where there can be any number of documents between two of the source's.
	mostExtras = 20_000
	// tastedDocuments are read first, to size a range's later replies.
	tastedDocuments = 16
	replyGrowth     = 4
)

// boundAt is the document {_id: …} for a document. It also serves as the document's key.
func boundAt(doc bson.Raw) []byte {
	return bsoncore.NewDocumentBuilder().AppendValue("_id", change.IDOf(doc)).Build()
}

// exact says that the collection can be read just as the stream has left it.
// Capped collections have no snapshots, and a transaction across shards shows in one before its events come.
func (p *pass) exact(collection *catalog.Collection) bool {
	return p.Final || !collection.Capped() && !p.source.Info().Sharded
}

// walk takes a range step by step. A step ends before a document that has been read, where the next begins.
func (p *pass) walk(ctx context.Context, slot int, task *Task, collection *catalog.Collection) error {
	if err := p.probe(ctx, task, collection); err != nil {
		return err
	}
	guess := p.documentsIn(p.stepBytes(), collection)
	batch := guess + 1
	// A range's documents can be far larger than the average. A mongos would keep asking its shards for as few.
	tasting := batch > tastedDocuments && !p.source.Info().Sharded
	if tasting {
		batch = tastedDocuments
	}
	cursor, err := p.read(ctx, task, collection, batch)
	if err != nil {
		return err
	}
	defer cursor.close(ctx)
	var docs []bson.Raw
	for divisible := !collection.Capped(); ; tasting = false {
		reply, err := cursor.Next(ctx)
		if err != nil {
			return fromSource(err)
		}
		// A short reply can miss the few large documents among many small, so it is trusted only so far.
		perStep := cursor.Fit(reply, p.stepBytes(), min(p.Pace.Documents(), max(guess, replyGrowth*len(reply))))
		if docs = append(docs, reply...); tasting && !cursor.Exhausted() && cluster.Size(docs) < p.stepBytes()/4 {
			continue
		}
		for count := p.stepLength(docs, cursor.Exhausted()); count >= 0; count = p.stepLength(docs, cursor.Exhausted()) {
			s := step{pass: p, slot: slot, task: task, collection: collection, docs: docs[:count], unsettled: cursor.unsettled()}
			if count < len(docs) {
				s.next = boundAt(docs[count])
			}
			if over, err := s.run(ctx); err != nil || over || p.Pace.Wait(p.pause, count) != nil || p.pause.Err() != nil {
				return err
			}
			docs = docs[count:]
		}
		if idle := min(len(p.slots), p.walkers-int(p.unfinished.Load())); idle > 0 && divisible {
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

// probe finds whether the twin has nothing in a range to clone, which spares each step the question.
func (p *pass) probe(ctx context.Context, task *Task, collection *catalog.Collection) error {
	if task.Action != Clone || task.emptyAt.Equal(p.at) {
		return nil
	}
	found, err := p.target.All(ctx, collection.DB, findID(collection, collection.Target, task.Min, task.Max, 0))
	if err == nil && len(found) == 0 {
		task.emptyAt = p.at
	}
	return catalog.AsDrift(err)
}

// stepLength says how many of docs make the next step, or -1 if more must be read first.
func (p *pass) stepLength(docs []bson.Raw, last bool) int {
	// Two shards can have one _id, and no bound lies between those.
	parts := func(n int) bool { return n > 0 && !change.IDOf(docs[n]).Equal(change.IDOf(docs[n-1])) }
	size := 0
	for n, doc := range docs {
		if size += len(doc); size > p.stepBytes()*4/3 && parts(n) {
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

// step compares some consecutive documents of the source with the same span of the target.
type step struct {
	*pass
	slot       int
	task       *Task
	collection *catalog.Collection
	docs       []bson.Raw
	// next is where the following step begins, or nil at the end of the range.
	next []byte
	// unsettled is the time by which every transaction that docs show has had its events.
	unsettled bson.Timestamp

	tally checkpoint.Tally
	// later is what has happened on the source since the pass's time, if its documents may show that.
	later *sequel
	// insert and remove would make the target equal.
	insert, remove []bson.Raw
	// overflow is where the step gave up among too many extra documents.
	overflow []byte
}

func (s *step) end() []byte {
	if s.next != nil {
		return s.next
	}
	return s.task.Max
}

// run says whether the task is over.
func (s *step) run(ctx context.Context) (bool, error) {
	if err := s.compare(ctx); err != nil {
		return false, err
	}
	if s.overflow != nil {
		return true, s.divide(ctx, s.slot, s.task, s.overflow)
	}
	if s.collection.Capped() {
		if err := s.compareOrder(ctx); err != nil {
			return false, err
		}
		if s.task.Action == Repair && len(s.insert)+len(s.remove)+len(s.tally.Found) > 0 {
			return true, s.cloneAgain(ctx)
		}
	}
	s.tally.Documents, s.tally.Bytes = int64(len(s.docs)), int64(cluster.Size(s.docs))
	err := s.commitStep(ctx, s.slot, s.task.Action, &s.tally, s.unsettled, func(ctx context.Context) error {
		if err := s.write(ctx); err != nil {
			return err
		}
		return s.Tasks.advance(ctx, s.task, s.next)
	})
	return s.next == nil, err
}

func (s *step) write(ctx context.Context) error {
	if s.task.Action == Verify {
		return nil
	}
	if err := apply.Delete(ctx, s.target, s.collection, s.remove); err != nil {
		return err
	}
	return apply.Insert(ctx, s.target, s.collection, s.insert)
}

func (s *step) compare(ctx context.Context) error {
	if s.task.Action == Clone && s.task.emptyAt.Equal(s.at) {
		s.insert = s.docs
		return nil
	}
	find := findRange(s.collection, s.collection.Target, s.task.Min, s.end(), len(s.docs)+1)
	cursor, err := s.target.Open(ctx, s.collection.DB, find)
	if err != nil {
		return catalog.AsDrift(err)
	}
	defer cursor.Close()
	index := newMatcher(s.docs, s.collection.ShardKey)
	for more := true; more; more = !cursor.Exhausted() {
		twins, err := cursor.Next(ctx)
		if err != nil {
			return catalog.AsDrift(err)
		}
		cursor.Fit(twins, s.stepBytes(), mostExtras)
		for _, twin := range twins {
			if s.tally.Found[checkpoint.Extra] == mostExtras && !s.collection.Capped() {
				s.overflow = boundAt(twin)
				return nil
			}
			if doc := index.match(twin); doc == nil {
				err = s.found(ctx, checkpoint.Extra, nil, twin)
			} else if !bytes.Equal(doc, twin) {
				err = s.found(ctx, checkpoint.Different, doc, twin)
			}
			if err != nil {
				return err
			}
		}
	}
	for n, doc := range s.docs {
		if !index.matched[n] {
			if err := s.found(ctx, checkpoint.Missing, doc, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// found handles one difference. Either document may be nil.
func (s *step) found(ctx context.Context, kind string, doc, twin bson.Raw) error {
	if doc != nil && s.task.Action != Verify {
		s.insert = append(s.insert, doc)
	}
	if kind == checkpoint.Missing && s.task.Action == Clone {
		return nil
	}
	id := change.IDOf(doc)
	if twin != nil {
		if id = change.IDOf(twin); s.task.Action != Verify {
			s.remove = append(s.remove, apply.Locate(twin, s.collection.TwinKey))
		}
	}
	if excused, err := s.changedSince(ctx, id); err != nil || excused {
		return err
	}
	if s.task.Action == Clone {
		return fmt.Errorf("the target has a document with _id %s that pcsm did not write: %w", change.Describe(id), catalog.ErrDrift)
	}
	s.tally.Note(kind, func() checkpoint.Difference {
		return checkpoint.Difference{Namespace: s.collection.Visible().String(), ID: change.Describe(id)}
	})
	return nil
}
