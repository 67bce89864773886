package query

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/rawbson"
)

// rewrite passes each condition through change, but for the logical operators, whose branches it enters.
func rewrite(doc []byte, change func(name string, value bsoncore.Value) (string, bsoncore.Value)) []byte {
	return mapFields(doc, func(name string, value bsoncore.Value) (string, bsoncore.Value) {
		if !isLogical(name) {
			return change(name, value)
		}
		value.Data = mapFields(value.Data, func(position string, branch bsoncore.Value) (string, bsoncore.Value) {
			if branch.Type == bsoncore.TypeEmbeddedDocument {
				branch.Data = rewrite(branch.Data, change)
			}
			return position, branch
		})
		return name, value
	})
}

func mapFields(doc []byte, change func(name string, value bsoncore.Value) (string, bsoncore.Value)) []byte {
	mapped := bsoncore.NewDocumentBuilder()
	for name, value := range rawbson.Fields(doc) {
		mapped.AppendValue(change(name, value))
	}
	return mapped.Build()
}

// eventField is where a change event has its document.
const eventField = "fullDocument"

// OnEvents matches the change events whose documents the query matches. An $expr can fail on
// a document that it was not written for, so it is worked out only where the expression applies is true.
func (q Query) OnEvents(applies bson.M) bson.Raw {
	return rewrite(q, func(name string, value bsoncore.Value) (string, bsoncore.Value) {
		switch {
		case name == "$jsonSchema":
			return name, encode(bson.M{"properties": bson.M{eventField: rawValue(value)}})
		case name == "$expr":
			within := bson.M{"vars": bson.M{"CURRENT": "$" + eventField, rootVariable: "$" + eventField}, "in": rawValue(withoutRoot(value))}
			return name, encode(bson.M{"$cond": bson.A{applies, bson.M{"$let": within}, false}})
		case strings.HasPrefix(name, "$"):
			return name, value
		}
		return eventField + "." + name, value
	})
}

const rootVariable = "pcsmDocument"

func withoutRoot(expression bsoncore.Value) bsoncore.Value {
	if rest, found := strings.CutPrefix(rawbson.Text(expression), "$$ROOT"); found {
		return bsoncore.Value{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, "$$"+rootVariable+rest)}
	}
	if isNested(expression) {
		expression.Data = mapFields(expression.Data, func(name string, value bsoncore.Value) (string, bsoncore.Value) {
			if isLiteral(name) {
				return name, value
			}
			return name, withoutRoot(value)
		})
	}
	return expression
}

func rawValue(value bsoncore.Value) bson.RawValue {
	return bson.RawValue{Type: bson.Type(value.Type), Value: value.Data}
}

func encode(doc bson.M) bsoncore.Value {
	data, _ := bson.Marshal(doc) // It holds only what has been encoded before.
	return bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: data}
}

// OnBuckets matches the buckets of a time series whose measurements the query matches.
// It is exact only if the query looks at nothing but the metaField, which all of a bucket's measurements share.
func (q Query) OnBuckets(metaField string) (onBuckets Query, exact bool) {
	exact = metaField != ""
	return rewrite(q, func(name string, value bsoncore.Value) (string, bsoncore.Value) {
		if rest, found := strings.CutPrefix(name, metaField); found && (rest == "" || rest[0] == '.') {
			return "meta" + rest, value
		}
		exact = exact && name == "$comment"
		return name, value
	}), exact
}

// Paths returns the dotted paths on which a match depends. With anyField, it may depend on others too.
func (q Query) Paths() (paths []string, anyField bool) {
	var enter func(expression bsoncore.Value)
	enter = func(expression bsoncore.Value) {
		text := rawbson.Text(expression)
		if strings.HasPrefix(text, "$$ROOT") || strings.HasPrefix(text, "$$CURRENT") {
			anyField = true
		} else if strings.HasPrefix(text, "$") && !strings.HasPrefix(text, "$$") {
			paths = append(paths, text[1:])
		}
		if isNested(expression) {
			for name, inner := range rawbson.Fields(expression.Data) {
				anyField = anyField || name == "$getField"
				enter(inner)
			}
		}
	}
	rewrite(q, func(name string, value bsoncore.Value) (string, bsoncore.Value) {
		if anyField = anyField || name == "$jsonSchema"; name == "$expr" {
			enter(value)
		} else if !strings.HasPrefix(name, "$") {
			paths = append(paths, name)
		}
		return name, value
	})
	return paths, anyField
}
