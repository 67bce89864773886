package sweep

import (
	"bytes"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/rawbson"
)

// matcher pairs the target's documents with the source's. Both come in _id order, so it
// needs its map only once they disagree.
type matcher struct {
	docs     []bson.Raw
	shardKey []byte
	matched  []bool
	next     int
	// firstWithID leads to a run of documents, which is longer than one only across shards.
	firstWithID map[string]int
}

func newMatcher(docs []bson.Raw, shardKey []byte) *matcher {
	return &matcher{docs: docs, shardKey: shardKey, matched: make([]bool, len(docs))}
}

// match returns the source's version of a document of the target, or nil.
func (m *matcher) match(onTarget bson.Raw) bson.Raw {
	at := m.next
	if at == len(m.docs) || m.matched[at] || !bytes.Equal(m.docs[at], onTarget) {
		if at = m.search(onTarget); at < 0 {
			return nil
		}
	}
	m.matched[at], m.next = true, at+1
	return m.docs[at]
}

func (m *matcher) search(onTarget bson.Raw) int {
	if m.firstWithID == nil {
		m.firstWithID = make(map[string]int, len(m.docs))
		for n, doc := range slices.Backward(m.docs) {
			m.firstWithID[rawbson.Key(rawbson.IDOf(doc))] = n
		}
	}
	id := rawbson.IDOf(onTarget)
	first, known := m.firstWithID[rawbson.Key(id)]
	if !known {
		return -1
	}
	end := first + 1
	for end < len(m.docs) && rawbson.IDOf(m.docs[end]).Equal(id) {
		end++
	}
	for n := first; n < end; n++ {
		if !m.matched[n] && (end == first+1 || bytes.Equal(change.KeyOf(m.docs[n], m.shardKey), change.KeyOf(onTarget, m.shardKey))) {
			return n
		}
	}
	return -1
}
