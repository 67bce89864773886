package change

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// InIDOrder returns the ops about as an _id index has them, so that a server finds each
// near the last. It is exact only for the usual types of _id, which is all that speed needs.
func InIDOrder(ops []Op) iter.Seq[Op] {
	type place struct {
		number int64
		text   []byte
		op     int
	}
	places := make([]place, len(ops))
	for n := range ops {
		id, at := rawbson.IDOf(ops[n].Key), &places[n]
		switch at.op = n; id.Type {
		case bsoncore.TypeInt32, bsoncore.TypeInt64, bsoncore.TypeDouble:
			at.number = id.AsInt64()
		case bsoncore.TypeString:
			at.text = id.Data[4:] // After its length.
		default:
			at.text = id.Data
		}
	}
	slices.SortFunc(places, func(a, b place) int {
		return cmp.Or(cmp.Compare(a.number, b.number), bytes.Compare(a.text, b.text), a.op-b.op)
	})
	return func(yield func(Op) bool) {
		for _, at := range places {
			if !yield(ops[at.op]) {
				return
			}
		}
	}
}
