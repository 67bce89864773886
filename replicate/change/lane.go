package change

import (
	"math"
	"math/bits"
	"strconv"

	"pcsm/replicate/rawbson"

	"github.com/cespare/xxhash/v2"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Lane assigns an _id to one of n lanes. Ids that the server holds equal share a lane.
// Checkpoints depend on the assignment, so it is part of the stored format.
func Lane(id bsoncore.Value, collated bool, n int) int {
	return reduce(hash(id, collated), n)
}

// LaneOfName assigns a whole collection to one of n lanes.
func LaneOfName(name string, n int) int { return reduce(xxhash.Sum64String(name), n) }

func reduce(hash uint64, n int) int {
	lane, _ := bits.Mul64(mix(hash), uint64(n))
	return int(lane)
}

func hash(value bsoncore.Value, collated bool) uint64 {
	switch value.Type {
	case bsoncore.TypeInt32, bsoncore.TypeInt64, bsoncore.TypeDouble, bsoncore.TypeDecimal128:
		return hashNumber(value)
	case bsoncore.TypeString, bsoncore.TypeSymbol:
		if collated {
			return 0 // Only the server knows which strings its collation holds equal.
		}
	case bsoncore.TypeEmbeddedDocument, bsoncore.TypeArray:
		var sum uint64
		for _, field := range rawbson.Fields(value.Data) {
			sum = mix(sum) + hash(field, collated)
		}
		return sum
	case bsoncore.TypeCodeWithScope:
		return 0
	}
	return xxhash.Sum64(value.Data)
}

// hashNumber goes by the nearest double, on which equal numbers of any type agree.
func hashNumber(value bsoncore.Value) uint64 {
	var number float64
	switch value.Type {
	case bsoncore.TypeDouble:
		number = value.Double()
	case bsoncore.TypeDecimal128:
		// Out of range, this gives an infinity or zero, the same for equal decimals.
		number, _ = strconv.ParseFloat(bson.NewDecimal128(value.Decimal128()).String(), 64)
	default:
		number = float64(value.AsInt64())
	}
	if number == 0 || math.IsNaN(number) {
		return 0
	}
	return math.Float64bits(number)
}

// mix is the finalizer of SplitMix64.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
