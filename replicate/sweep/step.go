package sweep

import (
	"bytes"
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/activity"
	"pcsm/replicate/apply"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/state"
)

// displacementWeight is higher for a document that the source lacks: no size of the step allows for its record and its index keys.
func displacementWeight(doc, onTarget bson.Raw) int {
	const recordAndKeys = 512
	if doc == nil {
		return 2 * (len(onTarget) + recordAndKeys)
	}
	return len(onTarget)
}

// step compares some consecutive documents of the source with the same span of the target.
type step struct {
	*pass
	slot       int
	task       *state.Task
	collection *catalog.Collection
	docs       []bson.Raw
	// next is where the following step begins, or nil at the end of the range.
	next []byte
	// unsettled is the time by which every transaction that docs show has had its events.
	unsettled bson.Timestamp

	tally state.Tally
	// later is what has happened on the source since the pass's time, if its documents may show that.
	later *laterEvents
	// earlier is that of an earlier step, which later may go on from.
	earlier *laterEvents
	// insert and remove would make the target equal.
	insert, remove []bson.Raw
	// displaced are the documents that a repair removes, and displacedBytes about what that takes of the target's cache.
	displaced      []bson.Raw
	displacedBytes int
	// overflow is where the step gave up among too many documents of the target.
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
		if s.task.Action == state.Repair && (len(s.insert)+len(s.remove) > 0 || s.tally.Found[state.Catalog] > 0) {
			return true, s.cloneAgain(ctx)
		}
	}
	s.tally.Count(s.docs)
	// Other tenants keep marking documents that never match. That must not keep the target from ever being level.
	if s.task.Mark && len(s.insert)+len(s.remove) == 0 {
		s.unsettled = bson.Timestamp{}
	}
	commit := s.record(s.task.Action, s.tally, s.unsettled)
	commit.Documents, commit.Tasks, commit.Sweeps = s.write, s.task.Reached(s.next), s.collection.Key
	s.Log.Log(ctx, activity.Trace, "sweep step", "action", s.task.Action, "namespace", s.collection.String(), "documents", s.tally.Documents, "bytes", s.tally.Bytes)
	return s.next == nil, s.commit(ctx, s.slot, commit)
}

func (s *step) write(ctx context.Context) error {
	if s.task.Action == state.Verify {
		return nil
	}
	if err := s.Displaced.Save(ctx, s.slot, s.collection.TargetName(), s.displaced); err != nil {
		return err
	}
	if err := apply.Delete(ctx, s.target, s.collection, s.remove); err != nil {
		return err
	}
	return apply.Insert(ctx, s.target, s.collection, s.insert)
}

func (s *step) compare(ctx context.Context) error {
	if s.task.Action == state.Clone && s.task.EmptyAt.Equal(s.at) {
		s.insert = s.docs
		return nil
	}
	find := findIn(s.collection.Copy(), s.Catalog.OwnPart(s.collection), s.task, s.end(), len(s.docs)+1)
	cursor, err := s.target.Open(ctx, s.collection.TargetName().DB, find)
	if err != nil {
		return catalog.AsDrift(err)
	}
	defer cursor.Close()
	index := newMatcher(s.docs, s.collection.ShardKey)
	for more := true; more; more = !cursor.Exhausted() {
		reply, err := cursor.Next(ctx)
		if err != nil {
			return catalog.AsDrift(err)
		}
		cursor.Fit(reply, s.stepBytes(), mostPerReply)
		for _, onTarget := range reply {
			if s.isFull(onTarget) {
				s.overflow = boundAt(onTarget)
				return nil
			}
			if doc := index.match(onTarget); doc == nil {
				err = s.found(ctx, state.Extra, nil, onTarget)
			} else if !bytes.Equal(doc, onTarget) {
				err = s.found(ctx, state.Different, doc, onTarget)
			}
			if err != nil {
				return err
			}
		}
	}
	for n, doc := range s.docs {
		if !index.matched[n] {
			if err := s.found(ctx, state.Missing, doc, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// isFull says that the step should end before a document of the target.
func (s *step) isFull(onTarget bson.Raw) bool {
	if s.displacedBytes > s.share() {
		// No bound lies between two documents with one _id.
		return !rawbson.IDOf(onTarget).Equal(rawbson.IDOf(s.displaced[len(s.displaced)-1]))
	}
	return s.tally.Found[state.Extra] == mostExtras && !s.collection.Capped() && !s.previewing
}

// unmendable explains a difference that stays whatever is written.
const unmendable = "its _id is not its first field, and the target cannot store it so; replace it on the source"

// found handles one difference. Either document may be nil.
func (s *step) found(ctx context.Context, kind string, doc, onTarget bson.Raw) error {
	var detail string
	rewrites := s.task.Action != state.Verify
	if stored := asStored(doc); len(stored) > 0 && s.task.Action != state.Clone {
		if rewrites {
			kind = state.Unmendable
		}
		detail, rewrites = unmendable, rewrites && !bytes.Equal(stored, onTarget)
	}
	if doc != nil && rewrites {
		s.insert = append(s.insert, doc)
	}
	if kind == state.Missing && s.task.Action == state.Clone {
		return nil
	}
	id := rawbson.IDOf(doc)
	if onTarget != nil {
		id = rawbson.IDOf(onTarget)
	}
	if onTarget != nil && rewrites {
		s.remove = append(s.remove, apply.Locate(onTarget, s.collection.TargetShardKey))
		// A capped collection is saved whole, when it is cloned again.
		if s.task.Action == state.Repair && !s.collection.Capped() {
			s.displaced, s.displacedBytes = append(s.displaced, bytes.Clone(onTarget)), s.displacedBytes+displacementWeight(doc, onTarget)
		}
	}
	if excused, err := s.changedSince(ctx, id); err != nil || excused {
		return err
	}
	if s.task.Action == state.Clone {
		if bytes.Equal(asStored(doc), onTarget) {
			return nil // The stream has inserted it.
		}
		quote := "_id " + rawbson.Describe(id)
		return cluster.Quoting(quote, fmt.Errorf("the target has a document with %s that pcsm did not write: %w", quote, catalog.ErrDrift))
	}
	s.tally.Note(s.collection.String(), kind, func() state.Difference {
		return state.Difference{ID: rawbson.Describe(id), Field: rawbson.FirstDifference(doc, onTarget), Detail: detail}
	})
	return nil
}

// asStored returns what a server makes of a document whose _id is not its first field, and otherwise nil.
func asStored(doc bson.Raw) bson.Raw {
	if len(doc) == 0 || rawbson.BeginsWithID(doc) {
		return nil
	}
	stored := bsoncore.NewDocumentBuilder().AppendValue("_id", rawbson.IDOf(doc))
	for name, value := range rawbson.Fields(doc) {
		if name != "_id" {
			stored.AppendValue(name, value)
		}
	}
	return bson.Raw(stored.Build())
}
