package state

import (
	"encoding/hex"
	"maps"
	"slices"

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
	// Collections counts those of documents again, by kind and namespace. A namespace is in hex, as it is a field's name.
	Collections map[string]map[string]int64 `bson:"collections,omitempty"`
	// Listed holds the first of them, or with ListsAll every one.
	Listed   []Difference `bson:"listed"`
	ListsAll bool         `bson:"-"`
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
	ID string `bson:"id,omitempty"`
	// Field is the path of the first that differs.
	Field  string `bson:"field,omitempty"`
	Detail string `bson:"detail,omitempty"`
}

// Note counts a difference, and lists it while there is room.
func (t *Tally) Note(namespace, kind string, describe func() Difference) {
	if t.Found == nil {
		t.Found = map[string]int64{}
	}
	if t.Found[kind]++; kind != Catalog {
		t.addToCollection(hex.EncodeToString([]byte(namespace)), kind, 1)
	}
	if t.ListsAll || len(t.Listed) < mostListed {
		difference := describe()
		difference.Namespace, difference.Kind = namespace, kind
		t.Listed = append(t.Listed, difference)
	}
}

func (t *Tally) addToCollection(key, kind string, count int64) {
	if t.Collections == nil {
		t.Collections = map[string]map[string]int64{}
	}
	if t.Collections[key] == nil {
		t.Collections[key] = map[string]int64{}
	}
	t.Collections[key][kind] += count
}

// ByCollection yields the namespaces whose documents differ, in their order, with the count of each kind.
func (t *Tally) ByCollection(yield func(string, map[string]int64) bool) {
	for _, key := range slices.Sorted(maps.Keys(t.Collections)) {
		if namespace, _ := hex.DecodeString(key); !yield(string(namespace), t.Collections[key]) {
			return
		}
	}
}

// NoteCatalog counts a difference that is not about one document.
func (t *Tally) NoteCatalog(namespace, detail string) {
	t.Note(namespace, Catalog, func() Difference { return Difference{Detail: detail} })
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
	for key, kinds := range other.Collections {
		for kind, count := range kinds {
			t.addToCollection(key, kind, count)
		}
	}
	if t.Listed = append(t.Listed, other.Listed...); !t.ListsAll {
		t.Listed = t.Listed[:min(len(t.Listed), mostListed)]
	}
}

// addTo makes an update add the tally to a slot's field.
func (t *Tally) addTo(update lease.Update, field string) {
	if t.Documents > 0 {
		update.Inc[field+".documents"], update.Inc[field+".bytes"] = t.Documents, t.Bytes
	}
	for kind, count := range t.Found {
		update.Inc[field+".found."+kind] = count
	}
	for key, kinds := range t.Collections {
		for kind, count := range kinds {
			update.Inc[field+".collections."+key+"."+kind] = count
		}
	}
	if len(t.Listed) > 0 {
		update.Push[field+".listed"] = bson.M{"$each": t.Listed, "$slice": mostListed}
	}
}
