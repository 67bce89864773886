package catalog

import (
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/rawbson"
)

// DefaultOptions are those that collMod can set back, with the values that mean none.
var DefaultOptions = Spec(bsoncore.NewDocumentBuilder().
	AppendDocument("validator", bsoncore.NewDocumentBuilder().Build()).
	AppendString("validationLevel", "strict").
	AppendString("validationAction", "error").
	AppendDocument("changeStreamPreAndPostImages", bsoncore.NewDocumentBuilder().AppendBoolean("enabled", false).Build()).
	Build())

// CreationOptions are those that the create command takes. Expiry is suspended until finalize.
func CreationOptions(options Spec) Spec {
	options = options.Portable().Without("uuid", "temp", "idIndex", "autoIndexId", "flags", "recordIdsReplicated", "expireAfterSeconds")
	series := options.Sub("timeseries")
	if series == nil {
		return options
	}
	// The server derives these.
	if series.Has("granularity") {
		series = series.Without("bucketMaxSpanSeconds", "bucketRoundingSeconds")
	}
	return options.With("timeseries", series.Value()).Without("validator", "clusteredIndex")
}

// comparableOptions leaves out whatever only spells out a default.
func comparableOptions(options Spec, withExpiry bool) Spec {
	plain := CreationOptions(newest().options(options))
	if expiry := options.Get("expireAfterSeconds"); withExpiry && expiry.Type != 0 {
		plain = plain.With("expireAfterSeconds", expiry)
	}
	for name, value := range rawbson.Fields(DefaultOptions) {
		if plain.Get(name).Equal(value) {
			plain = plain.Without(name)
		}
	}
	if plain.Has("timeseries") {
		plain = plain.Without("storageEngine") // Some versions keep flags of their own there.
	}
	return plain
}
