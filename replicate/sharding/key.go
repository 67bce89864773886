package sharding

import (
	"fmt"
	"slices"
	"strings"

	"pcsm/replicate/rawbson"
)

// Leads says that key is a prefix of pattern, which may be an index's.
func Leads(key, pattern []byte) bool {
	have, want := Parts(pattern), Parts(key)
	return len(want) > 0 && len(want) <= len(have) && slices.Equal(want, have[:len(want)])
}

// BeginsWithFields is Leads by the names alone, which is what a server asks of a unique index.
func BeginsWithFields(pattern, key []byte) bool {
	have, want := Parts(pattern), Parts(key)
	return len(want) <= len(have) && slices.EqualFunc(want, have[:len(want)], func(a, b Part) bool { return a.Field == b.Field })
}

// SameKey says that two keys are one, or that there is neither.
func SameKey(a, b []byte) bool { return slices.Equal(Parts(a), Parts(b)) }

// Hashed says that one of the key's fields is.
func Hashed(key []byte) bool { return hashedAt(Parts(key)) >= 0 }

func hashedAt(fields []Part) int {
	return slices.IndexFunc(fields, func(p Part) bool { return p.Kind == "hashed" })
}

// IndexName is the name that a server gives an index on the key.
func IndexName(key []byte) string {
	var words []string
	for _, p := range Parts(key) {
		words = append(words, p.Field, p.Kind)
	}
	return strings.Join(words, "_")
}

// Part is one field of a key.
type Part struct {
	Field string
	// Kind is "hashed" or another index type, or the direction.
	Kind string
}

// Parts returns a key's fields, in their order.
func Parts(key []byte) []Part {
	var all []Part
	for field, value := range rawbson.Fields(key) {
		kind, named := value.StringValueOK()
		if direction, _ := value.AsFloat64OK(); !named {
			kind = fmt.Sprint(direction)
		}
		all = append(all, Part{Field: field, Kind: kind})
	}
	return all
}
