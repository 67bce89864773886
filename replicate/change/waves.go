package change

import (
	"bytes"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Waves splits a sharded collection's events into groups that can each be folded, and must be
// written in order. An update can change a documentKey, and one _id can be on two shards;
// so whenever an _id shows another key than before, it moves on to the next wave.
func Waves(events []*Event, collated bool) [][]*Event {
	type history struct {
		last *Event
		wave int
		// arrival is an insert that may be one half of a move between shards.
		arrival     *Event
		arrivalWave int
	}
	var waves [][]*Event
	histories := make(map[string]history, len(events))
	deletedIn := map[uint64]int{}
	for _, event := range events {
		id := event.ID()
		h := histories[view(id.Data)]
		wave := h.wave
		departs := h.arrival != nil && event.CompletesMove(h.arrival)
		switch {
		case departs:
			wave, h.arrival = h.arrivalWave, nil // Its delete goes before its insert.
		case h.last != nil && !bytes.Equal(h.last.Key, event.Key) && (h.last.Kind != Delete || event.Kind != Insert):
			wave++
		}
		// An insert waits for the delete of any id that the server holds equal.
		if class := hash(id, collated); event.Kind == Delete {
			deletedIn[class] = max(deletedIn[class], wave)
		} else if event.Kind == Insert {
			wave = max(wave, deletedIn[class])
		}
		if !departs {
			h.last, h.wave = event, wave
			switch {
			case event.Kind == Insert && event.Session != nil:
				h.arrival, h.arrivalWave = event, wave
			case h.arrival != nil && event.sameTransaction(h.arrival) && (event.Kind != Update || Touches(event.Body, event.Key)):
				h.arrival = nil
			}
		}
		histories[view(id.Data)], histories[view(IDOf(event.KeyAfter()).Data)] = h, h
		if wave == len(waves) {
			waves = append(waves, nil)
		}
		waves[wave] = append(waves[wave], event)
	}
	return waves
}

func (e *Event) sameTransaction(other *Event) bool {
	return e.Session != nil && e.Transaction == other.Transaction && bytes.Equal(e.Session, other.Session)
}

// CompletesMove says that the event deletes from one shard what an earlier event, of the same _id, inserted on another.
func (e *Event) CompletesMove(insert *Event) bool {
	return e.Kind == Delete && e.sameTransaction(insert) && !bytes.Equal(e.Key, insert.Key)
}

// Touches says that a diff may change one of the dotted paths that name the fields of key.
func Touches(diff, key []byte) bool {
	for path := range Fields(key) {
		if touchesPath(diff, path) {
			return true
		}
	}
	return false
}

func touchesPath(diff []byte, path string) bool {
	field, rest, nested := strings.Cut(path, ".")
	for section, value := range Fields(diff) {
		if strings.HasPrefix(section, "s") {
			if section[1:] == field && (!nested || touchesPath(document(value), rest)) {
				return true
			}
			continue
		}
		for name := range Fields(document(value)) {
			if name == field {
				return true
			}
		}
	}
	return false
}

// KeyOf is the documentKey that doc has under the dotted paths that name the fields of pattern.
func KeyOf(doc bson.Raw, pattern []byte) bson.Raw {
	key := bsoncore.NewDocumentBuilder()
	for path := range Fields(pattern) {
		if value := bsoncore.Document(doc).Lookup(strings.Split(path, ".")...); value.Type != 0 && path != "_id" {
			key.AppendValue(path, value)
		}
	}
	return bson.Raw(key.AppendValue("_id", IDOf(doc)).Build())
}
