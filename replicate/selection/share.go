package selection

import (
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/change"
)

// Share is one of the parts into which a replication's collections are divided. Its zero value is all of them.
// A name alone decides the share, so every collection has exactly one at any time.
type Share struct {
	Index int `bson:"index"`
	Count int `bson:"count"`
	// Placed has the collections that were largest at the start, in the order of their names. Any other goes by a hash.
	Placed []Placement `bson:"placed,omitempty"`
}

// Placement gives a collection to a share.
type Placement struct {
	change.Namespace `bson:",inline"`
	Share            int `bson:"share"`
}

// IsZero lets a field of this type be omitted.
func (s Share) IsZero() bool { return s.Count == 0 }

func (s Share) has(name change.Namespace) bool {
	if s.Count == 0 {
		return true
	}
	if at, found := slices.BinarySearchFunc(s.Placed, name, Placement.Compare); found {
		return s.Placed[at].Share == s.Index
	}
	return hashedShare(name, s.Count) == s.Index
}

// hashedShare goes by the hash of a hashed index, so that a server can work it out too. It is part of the stored format.
func hashedShare(name change.Namespace, count int) int {
	const seed, stringType = 0, 15
	sum := md5.Sum(bsoncore.AppendString(bsoncore.AppendInt32(bsoncore.AppendInt32(nil, seed), stringType), name.String()))
	remainder := int(int64(binary.LittleEndian.Uint64(sum[:])) % int64(count))
	return max(remainder, -remainder)
}

// shareName is a collection's name on the first target. It is the same in both directions, and for two names that would land on one.
func (s Selection) shareName(ns change.Namespace) change.Namespace {
	if !s.Turned {
		ns = s.Renames.Apply(ns)
	}
	return Visible(ns)
}

// Divided returns the first of count shares, balanced by the sizes of the source's collections.
func (s Selection) Divided(count int, sizes map[change.Namespace]int64) Selection {
	// Every holder reads the table all the time, and sends it with each stream.
	const mostPlaced = 256
	names := slices.SortedFunc(maps.Keys(sizes), func(a, b change.Namespace) int { return cmp.Or(cmp.Compare(sizes[b], sizes[a]), a.Compare(b)) })
	placed, loads := names[:min(len(names), mostPlaced)], make([]int64, count)
	for _, name := range names[len(placed):] {
		loads[hashedShare(s.shareName(name), count)] += sizes[name] + 1
	}
	s.Share = Share{Count: count}
	for _, name := range placed {
		lightest := slices.Index(loads, slices.Min(loads))
		loads[lightest] += sizes[name] + 1
		s.Share.Placed = append(s.Share.Placed, Placement{Namespace: s.shareName(name), Share: lightest})
	}
	slices.SortFunc(s.Share.Placed, func(a, b Placement) int { return a.Compare(b.Namespace) })
	return s
}

// Whole returns the selection of all shares together.
func (s Selection) Whole() Selection {
	s.Share = Share{}
	return s
}
