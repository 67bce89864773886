package sharding

import (
	"fmt"
	"slices"
	"strings"

	"pcsm/replicate/change"
)

// Leads says that key is a prefix of pattern, which may be an index's.
func Leads(key, pattern []byte) bool {
	have, want := parts(pattern), parts(key)
	return len(want) > 0 && len(want) <= len(have) && slices.Equal(want, have[:len(want)])
}

// BeginsWithFields is Leads by the names alone, which is what a server asks of a unique index.
func BeginsWithFields(pattern, key []byte) bool {
	have, want := parts(pattern), parts(key)
	return len(want) <= len(have) && slices.EqualFunc(want, have[:len(want)], func(a, b part) bool { return a.field == b.field })
}

// SameKey says that two keys are one, or that there is neither.
func SameKey(a, b []byte) bool { return slices.Equal(parts(a), parts(b)) }

// Hashed says that one of the key's fields is.
func Hashed(key []byte) bool { return hashedAt(parts(key)) >= 0 }

func hashedAt(fields []part) int {
	return slices.IndexFunc(fields, func(p part) bool { return p.kind == "hashed" })
}

// IndexName is the name that a server gives an index on the key.
func IndexName(key []byte) string {
	var words []string
	for _, p := range parts(key) {
		words = append(words, p.field, p.kind)
	}
	return strings.Join(words, "_")
}

type part struct {
	field string
	// kind is "hashed" or another index type, or the direction.
	kind string
}

func parts(key []byte) []part {
	var all []part
	for field, value := range change.Fields(key) {
		kind, named := value.StringValueOK()
		if direction, _ := value.AsFloat64OK(); !named {
			kind = fmt.Sprint(direction)
		}
		all = append(all, part{field: field, kind: kind})
	}
	return all
}
