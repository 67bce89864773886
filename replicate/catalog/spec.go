package catalog

import (
	"bytes"
	"slices"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Spec is a BSON document of collection options, or an index specification.
// It is stored as binary, because validators and pipelines are full of operators.
type Spec []byte

// Get looks up a field. The result's Type is zero if there is none.
func (s Spec) Get(path ...string) bsoncore.Value {
	if len(s) == 0 {
		return bsoncore.Value{}
	}
	return bsoncore.Document(s).Lookup(path...)
}

// Has says that a field is present.
func (s Spec) Has(name string) bool { return s.Get(name).Type != 0 }

// Flag reads a field that old clients wrote as a number.
func (s Spec) Flag(name string) bool {
	value := s.Get(name)
	number, _ := value.AsFloat64OK()
	set, _ := value.BooleanOK()
	return set || number != 0
}

// Name is an index's name.
func (s Spec) Name() string {
	name, _ := s.Get("name").StringValueOK()
	return name
}

// Sub is a field that holds a document, or nil.
func (s Spec) Sub(name string) Spec {
	sub, _ := s.Get(name).DocumentOK()
	return Spec(sub)
}

// Raw is the spec as a value for commands.
func (s Spec) Raw() bson.Raw { return bson.Raw(s.Without()) }

func (s Spec) Value() bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: s.Without()}
}

// Without returns a copy that lacks the fields.
func (s Spec) Without(names ...string) Spec {
	start, out := bsoncore.AppendDocumentStart(nil)
	for name, value := range rawbson.Fields(s) {
		if !slices.Contains(names, name) {
			out = bsoncore.AppendValueElement(out, name, value)
		}
	}
	return rawbson.EndDocument(out, start)
}

// With returns a copy in which the field has the value, in its old place if it had one.
func (s Spec) With(name string, value bsoncore.Value) Spec {
	start, out := bsoncore.AppendDocumentStart(nil)
	for have, old := range rawbson.Fields(s) {
		if have == name {
			old = value
		}
		out = bsoncore.AppendValueElement(out, have, old)
	}
	if !s.Has(name) {
		out = bsoncore.AppendValueElement(out, name, value)
	}
	return rawbson.EndDocument(out, start)
}

// Fields returns the spec for use in a command.
func (s Spec) Fields() bson.M {
	fields := bson.M{}
	for name, value := range rawbson.Fields(s) {
		fields[name] = bson.RawValue{Type: bson.Type(value.Type), Value: value.Data}
	}
	return fields
}

// Portable drops the version of the collation library, which a server accepts only if it is its own.
func (s Spec) Portable() Spec {
	if collation := s.Sub("collation"); collation != nil {
		return s.With("collation", collation.Without("version").Value())
	}
	return s
}

// differences names the fields in which two specs differ, whatever their order and their number types.
func differences(a, b Spec) []string {
	var names []string
	for name, value := range rawbson.Fields(a) {
		other := b.Get(name)
		x, numeric := value.AsFloat64OK()
		y, alsoNumeric := other.AsFloat64OK()
		if (!numeric || !alsoNumeric || x != y) && (value.Type != other.Type || !bytes.Equal(value.Data, other.Data)) {
			names = append(names, name)
		}
	}
	for name := range rawbson.Fields(b) {
		if !a.Has(name) {
			names = append(names, name)
		}
	}
	return names
}

func LongValue(n int64) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeInt64, Data: bsoncore.AppendInt64(nil, n)}
}

func TextValue(text string) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, text)}
}
