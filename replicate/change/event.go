// Package change parses change events and folds them. It does no I/O, and its
// values point into the bytes that they were parsed from.
package change

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Kind is what an event does.
type Kind uint8

// Schema is every event that is not about one document.
const (
	Schema Kind = iota
	Insert
	Update
	Replace
	Delete
)

// UUID identifies a collection through renames. A view's is zero.
type UUID [16]byte

// Binary is the form in which commands take a UUID.
func (u UUID) Binary() bson.Binary { return bson.Binary{Subtype: bson.TypeBinaryUUID, Data: u[:]} }

// UUIDOf is zero unless the value is a UUID.
func UUIDOf(value bson.RawValue) (uuid UUID) {
	_, data, _ := value.BinaryOK()
	copy(uuid[:], data)
	return uuid
}

// Event is one change on the source.
type Event struct {
	Raw   bson.Raw
	Token Token
	Time  bson.Timestamp
	UUID  UUID
	Kind  Kind
	// Key is the documentKey.
	Key bson.Raw
	// Body is the whole document of an insert or replace, and the diff of an update.
	Body bson.Raw
	// Session and Transaction name the source's transaction. Outside one, Session is nil.
	Session     bson.Raw
	Transaction int64
	// Was is the event's own documentKey, where Waves has put another in Key.
	Was bson.Raw
	// Matches says that the source has found an inserted document to match its collection's query.
	Matches bool
}

// Parse reads an event of a stream opened with showRawUpdateDescription.
func Parse(raw bson.Raw) (Event, error) {
	e := Event{Raw: raw}
	var description bson.Raw
	for name, value := range rawbson.Fields(raw) {
		switch name {
		case "_id":
			e.Token = TokenOf(rawbson.Document(value))
		case "operationType":
			e.Kind = kindOf(rawbson.Text(value))
		case "clusterTime":
			e.Time.T, e.Time.I, _ = value.TimestampOK()
		case "collectionUUID":
			_, uuid, _ := value.BinaryOK()
			copy(e.UUID[:], uuid)
		case "lsid":
			e.Session = rawbson.Document(value)
		case "txnNumber":
			e.Transaction, _ = value.Int64OK()
		case "documentKey":
			e.Key = rawbson.Document(value)
		case "fullDocument":
			e.Body = rawbson.Document(value)
		case "rawUpdateDescription":
			description = rawbson.Document(value)
			e.Body = rawbson.Document(bsoncore.Document(description).Lookup("diff"))
		}
	}
	if rawbson.IDOf(description).Type != 0 {
		// 6.0 takes a replacement for a diff if the document has fields named $v and diff.
		e.Kind, e.Body = Replace, description
	}
	if e.Token == "" || e.Time.IsZero() {
		return e, errors.New("a change event has no token or no time")
	}
	if e.Kind != Schema && (e.ID().Type == 0 || e.Kind != Delete && e.Body == nil) {
		return e, fmt.Errorf("%s: an %s event has no _id, no document or no diff", e.Namespace(), e.Operation())
	}
	return e, nil
}

func kindOf(operation string) Kind {
	switch operation {
	case "insert":
		return Insert
	case "update":
		return Update
	case "replace":
		return Replace
	case "delete":
		return Delete
	}
	return Schema
}

// Size is the total of the events' bytes.
func Size(events []Event) int {
	size := 0
	for n := range events {
		size += len(events[n].Raw)
	}
	return size
}

// WithoutBody returns a copy of an event about a document that keeps only its key, its kind, its time and its namespace in memory.
func (e *Event) WithoutBody() *Event {
	raw := bsoncore.NewDocumentBuilder().AppendValue("ns", bsoncore.Document(e.Raw).Lookup("ns")).Build()
	return &Event{Raw: bson.Raw(raw), Time: e.Time, Kind: e.Kind, Key: bytes.Clone(e.Key)}
}

// ID is the document's _id.
func (e *Event) ID() bsoncore.Value { return rawbson.IDOf(e.Key) }

// Operation is the event's operationType.
func (e *Event) Operation() string {
	operation, _ := e.Raw.Lookup("operationType").StringValueOK()
	return operation
}

// Namespace is where the event happened.
func (e *Event) Namespace() Namespace { return e.namespaceAt("ns") }

// RenamedTo is the destination of a rename, and zero for other events.
func (e *Event) RenamedTo() Namespace { return e.namespaceAt("to") }

func (e *Event) namespaceAt(field string) Namespace {
	db, _ := e.Raw.Lookup(field, "db").StringValueOK()
	name, _ := e.Raw.Lookup(field, "coll").StringValueOK()
	return Namespace{DB: db, Name: name}
}

// Description holds the details of a schema event.
func (e *Event) Description() bson.Raw {
	description, _ := e.Raw.Lookup("operationDescription").DocumentOK()
	return description
}

// Namespace names a collection or view.
type Namespace struct {
	DB   string `bson:"db"`
	Name string `bson:"coll"`
}

// ParseNamespace cuts at the first dot, as only a collection's name can have more.
func ParseNamespace(text string) Namespace {
	db, name, _ := strings.Cut(text, ".")
	return Namespace{DB: db, Name: name}
}

// Compare orders by database, then by name.
func (n Namespace) Compare(other Namespace) int {
	return cmp.Or(strings.Compare(n.DB, other.DB), strings.Compare(n.Name, other.Name))
}

// IsZero lets a field of this type be omitted.
func (n Namespace) IsZero() bool { return n == Namespace{} }

func (n Namespace) String() string { return n.DB + "." + n.Name }
