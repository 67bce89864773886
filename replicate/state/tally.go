package state

import (
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/rawbson"
)

// The kinds of difference.
const (
	Missing   = "missing"
	Different = "different"
	Extra     = "extra"
	Catalog   = "catalog"
	// Unmendable is a document that the target cannot store byte for byte.
	Unmendable = "unmendable"
)

const mostListed = 100

// Tally is what a verify found, or what a repair changed.
type Tally struct {
	Documents int64 `bson:"documents"`
	Bytes     int64 `bson:"bytes"`
	// Found counts differences by kind.
	Found map[string]int64 `bson:"found"`
	// Listed holds the first of them.
	Listed []Difference `bson:"listed"`
	// Reordered says that one of the documents does not begin with its _id, and so cannot be copied byte for byte.
	Reordered bool `bson:"-"`
}

// Count adds documents of the source.
func (t *Tally) Count(docs []bson.Raw) {
	t.Documents += int64(len(docs))
	for _, doc := range docs {
		t.Bytes += int64(len(doc))
		t.Reordered = t.Reordered || !rawbson.BeginsWithID(doc)
	}
}

// Difference is one way in which the target is unlike the source.
type Difference struct {
	Namespace string `bson:"namespace"`
	Kind      string `bson:"kind"`
	// ID is Extended JSON.
	ID     string `bson:"id,omitempty"`
	Detail string `bson:"detail,omitempty"`
}

// Note counts a difference, and lists it while there is room.
func (t *Tally) Note(kind string, describe func() Difference) {
	if t.Found == nil {
		t.Found = map[string]int64{}
	}
	t.Found[kind]++
	if len(t.Listed) < mostListed {
		difference := describe()
		difference.Kind = kind
		t.Listed = append(t.Listed, difference)
	}
}

// NoteCatalog counts a difference that is not about one document.
func (t *Tally) NoteCatalog(namespace, detail string) {
	t.Note(Catalog, func() Difference { return Difference{Namespace: namespace, Detail: detail} })
}

// Add adds another tally to this one.
func (t *Tally) Add(other Tally) {
	t.Documents += other.Documents
	t.Bytes += other.Bytes
	if t.Found == nil {
		t.Found = map[string]int64{}
	}
	for kind, count := range other.Found {
		t.Found[kind] += count
	}
	t.Listed = append(t.Listed, other.Listed[:min(len(other.Listed), mostListed-len(t.Listed))]...)
}

// addTo makes an update add the tally to a slot's field.
func (t *Tally) addTo(update lease.Update, field string) {
	if t.Documents > 0 {
		update.Inc[field+".documents"], update.Inc[field+".bytes"] = t.Documents, t.Bytes
	}
	for kind, count := range t.Found {
		update.Inc[field+".found."+kind] = count
	}
	if len(t.Listed) > 0 {
		update.Push[field+".listed"] = bson.M{"$each": t.Listed, "$slice": mostListed}
	}
}
