package change

import (
	"bytes"
	"slices"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// life is the events of one document on one shard, from its insert or the batch's start to its delete or the batch's end.
// A move between shards ends one life and begins another. Each shard's events are in order,
// but those of the old life can come after those of the new.
type life struct {
	events []*Event
	of     *lives
	// late says that it may be the rest of an earlier life, under a key that no event explains.
	late bool
}

// lives are those of one _id.
type lives struct {
	open []*life
	// arrivals are inserts that may be one half of a move.
	arrivals []*Event
	lastWave int
}

func (l *life) last() *Event { return l.events[len(l.events)-1] }

// Waves splits a sharded collection's events into groups that can each be folded, and must be written in order.
// An update can change a documentKey, and one _id can be on two shards.
func Waves(events []*Event, collated bool) [][]*Event {
	var waves [][]*Event
	deletedIn := map[uint64]int{}
	for _, l := range livesOf(events) {
		first, wave := l.events[0], 0
		class, inserted, deleted := hash(first.ID(), collated), first.Kind == Insert, l.last().Kind == Delete
		if inserted {
			wave = max(l.of.lastWave, deletedIn[class]) // It waits for the delete of any id that the server holds equal.
		} else if l.late {
			wave = l.of.lastWave + 1
		}
		for n, event := range l.events {
			switch {
			case n == 0 || bytes.Equal(event.Key, l.events[n-1].Key) && bytes.Equal(event.Key, first.Key):
			case inserted || deleted:
				// The target never needs the keys in between.
				rekeyed := *event
				rekeyed.Key, rekeyed.Was = first.Key, event.Key
				event = &rekeyed
			case !bytes.Equal(event.Key, l.events[n-1].Key):
				wave++
			}
			if wave == len(waves) {
				waves = append(waves, nil)
			}
			waves[wave] = append(waves[wave], event)
		}
		l.of.lastWave = max(l.of.lastWave, wave)
		if deleted {
			deletedIn[class] = max(deletedIn[class], wave)
		}
	}
	return waves
}

// livesOf returns the lives in the order of their first events.
func livesOf(events []*Event) []*life {
	var all []*life
	byID := make(map[string]*lives, len(events))
	for _, event := range events {
		id := rawbson.Key(rawbson.IDOf(event.Key))
		of, known := byID[id]
		if !known {
			of = &lives{}
			byID[id] = of
		}
		at := -1
		if event.Kind != Insert {
			at = of.find(event)
		}
		if at < 0 {
			begun := &life{of: of}
			if event.Kind == Insert && event.Session != nil {
				of.arrivals = append(of.arrivals, event)
			} else if known && event.Kind != Insert && !slices.ContainsFunc(of.arrivals, event.sameTransaction) {
				begun.late, of.open = true, nil
			}
			all, of.open = append(all, begun), append(of.open, begun)
			at = len(of.open) - 1
		}
		of.open[at].events = append(of.open[at].events, event)
		if retyped := rawbson.Key(rawbson.IDOf(event.KeyAfter())); retyped != id {
			byID[retyped], of.open, of.arrivals = of, nil, nil
		} else if event.Kind == Delete {
			of.open = slices.Delete(of.open, at, at+1)
		}
	}
	return all
}

// find returns which open life an event goes on with, or -1.
func (of *lives) find(event *Event) int {
	if at := slices.IndexFunc(of.open, func(l *life) bool { return bytes.Equal(l.last().Key, event.Key) }); at >= 0 {
		return at
	}
	return slices.IndexFunc(of.open, func(l *life) bool { return l.last().leadsTo(event.Key) })
}

// leadsTo says that the event may have given its document the key.
func (e *Event) leadsTo(key bson.Raw) bool {
	for _, paths := range []bson.Raw{e.Key, key} {
		for path := range rawbson.Fields(paths) {
			value := bsoncore.Document(e.Key).Lookup(path)
			if e.Kind == Replace {
				value = lookup(e.Body, path)
			} else if written, effect := effectOn(e.Body, path); e.Kind == Update && effect == patches {
				continue
			} else if e.Kind == Update && effect == replaces {
				value = written
			}
			if !value.Equal(bsoncore.Document(key).Lookup(path)) {
				return false
			}
		}
	}
	return true
}

func (e *Event) sameTransaction(other *Event) bool {
	return e.Session != nil && e.Transaction == other.Transaction && bytes.Equal(e.Session, other.Session)
}

// CompletesMove says that the event deletes from one shard what an earlier event, of the same _id, inserted on another.
func (e *Event) CompletesMove(insert *Event) bool {
	return e.Kind == Delete && e.sameTransaction(insert) && !bytes.Equal(e.Key, insert.Key)
}
