package change

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"

	"pcsm/replicate/rawbson"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// The server's diff of a document has the sections d (delete), u (update in
// place), i (remove if present, then append) and one s<field> for each nested
// diff. That of an array is {a: true}, then u<index> and s<index>, ascending.
// Array resizes (l) and binary patches (b) are never interpreted here.
const (
	deleteField = 'd'
	updateField = 'u'
	insertField = 'i'
	nestedDiff  = 's'
)

type diff struct {
	array bool
	edits []edit
}

type edit struct {
	action byte
	name   string
	index  int
	value  bsoncore.Value
	nested *diff
}

func parseDiff(raw []byte) (*diff, bool) {
	d := &diff{}
	for section, value := range rawbson.Fields(raw) {
		switch {
		case section == "":
			return nil, false
		case section == "a" && len(d.edits) == 0:
			d.array = true
		case section[0] == nestedDiff && value.Type == bsoncore.TypeEmbeddedDocument:
			nested, ok := parseDiff(value.Data)
			if !ok || !d.add(edit{action: nestedDiff, name: section[1:], nested: nested}) {
				return nil, false
			}
		case d.array && section[0] == updateField:
			if !d.add(edit{action: updateField, name: section[1:], value: value}) {
				return nil, false
			}
		case !d.array && (section == "d" || section == "u" || section == "i") && value.Type == bsoncore.TypeEmbeddedDocument:
			for name, field := range rawbson.Fields(value.Data) {
				d.add(edit{action: section[0], name: name, value: field})
			}
		default:
			return nil, false
		}
	}
	return d, true
}

func (d *diff) add(e edit) bool {
	if d.array {
		index, err := strconv.Atoi(e.name)
		if err != nil || index < 0 || len(d.edits) > 0 && index <= d.edits[len(d.edits)-1].index {
			return false
		}
		e.index = index
	}
	d.edits = append(d.edits, e)
	return true
}

// find returns where the edit of the same field is, or where it would go.
func (d *diff) find(e edit) (int, bool) {
	if d.array {
		return slices.BinarySearchFunc(d.edits, e.index, func(have edit, index int) int { return cmp.Compare(have.index, index) })
	}
	if at := slices.IndexFunc(d.edits, func(have edit) bool { return have.name == e.name }); at >= 0 {
		return at, true
	}
	return len(d.edits), false
}

// mostFieldEdits bounds the linear search for a field; past it the server does better.
const mostFieldEdits = 512

// merge makes d do what d and then next did. After false, d is useless.
func (d *diff) merge(next *diff) bool {
	if d.array != next.array || !d.array && len(d.edits)+len(next.edits) > mostFieldEdits {
		return false
	}
	for _, later := range next.edits {
		at, found := d.find(later)
		switch {
		case !found:
			d.edits = slices.Insert(d.edits, at, later)
		case later.action == deleteField || later.action == insertField:
			d.edits = append(slices.Delete(d.edits, at, at+1), later)
		case !d.edits[at].absorb(later):
			return false
		}
	}
	return true
}

// absorb takes in a later update or nested diff, neither of which moves the field.
func (e *edit) absorb(later edit) (ok bool) {
	switch {
	case e.action == deleteField:
		return false
	case e.action == nestedDiff && later.action == nestedDiff:
		return e.nested.merge(later.nested)
	case e.action == nestedDiff:
		*e = later
		return true
	}
	e.value, ok = later.result(e.value)
	return ok
}

// result is what an update or a nested diff makes of a value.
func (e *edit) result(old bsoncore.Value) (bsoncore.Value, bool) {
	if e.action != nestedDiff {
		return e.value, true
	}
	if old.Type != bsoncore.TypeArray && old.Type != bsoncore.TypeEmbeddedDocument || e.nested.array != (old.Type == bsoncore.TypeArray) {
		return old, false
	}
	data, ok := e.nested.applyTo(nil, old.Data)
	return bsoncore.Value{Type: old.Type, Data: data}, ok
}

// applyTo appends the changed document or array. It fails wherever the diff does not fit it exactly.
func (d *diff) applyTo(dst, doc []byte) ([]byte, bool) {
	if !d.array && len(d.edits) > mostFieldEdits {
		return nil, false
	}
	start, dst := bsoncore.AppendDocumentStart(slices.Grow(dst, len(doc)+64))
	used := make([]bool, len(d.edits))
	length := 0
	for name, value := range rawbson.Fields(doc) {
		at, found := d.find(edit{name: name, index: length})
		length++
		if found {
			if used[at] {
				return nil, false // The document has this field twice.
			}
			used[at] = true
			if action := d.edits[at].action; action == deleteField || action == insertField {
				continue
			}
			var ok bool
			if value, ok = d.edits[at].result(value); !ok {
				return nil, false
			}
		}
		dst = bsoncore.AppendValueElement(dst, name, value)
	}
	for at, e := range d.edits {
		switch {
		case e.action == insertField:
			dst = bsoncore.AppendValueElement(dst, e.name, e.value)
		case used[at] || e.action == deleteField:
		case d.array && e.action == updateField && e.index == length:
			dst = bsoncore.AppendValueElement(dst, strconv.Itoa(length), e.value)
			length++
		default:
			return nil, false
		}
	}
	return rawbson.EndDocument(dst, start), true
}

func (d *diff) encode(dst []byte) []byte {
	start, dst := bsoncore.AppendDocumentStart(dst)
	if d.array {
		dst = bsoncore.AppendBooleanElement(dst, "a", true)
	} else {
		for _, action := range []byte{deleteField, updateField, insertField} {
			dst = d.encodeSection(dst, action)
		}
	}
	for _, e := range d.edits {
		if e.action == nestedDiff {
			dst = e.nested.encode(bsoncore.AppendHeader(dst, bsoncore.TypeEmbeddedDocument, "s"+e.name))
		} else if d.array {
			dst = bsoncore.AppendValueElement(dst, "u"+e.name, e.value)
		}
	}
	return rawbson.EndDocument(dst, start)
}

func (d *diff) encodeSection(dst []byte, action byte) []byte {
	if !slices.ContainsFunc(d.edits, func(e edit) bool { return e.action == action }) {
		return dst
	}
	start, dst := bsoncore.AppendDocumentElementStart(dst, string(rune(action)))
	for _, e := range d.edits {
		if e.action == action {
			dst = bsoncore.AppendValueElement(dst, e.name, e.value)
		}
	}
	return rawbson.EndDocument(dst, start)
}

// KeyAfter is the document's key once the event has happened. It differs from Key
// where a replacement or a pipeline gives the _id another type of the same value.
func (e *Event) KeyAfter() bson.Raw {
	var id bsoncore.Value
	switch {
	case e.Kind == Replace:
		id = rawbson.IDOf(e.Body)
	case e.Kind == Update && bytes.Contains(e.Body, []byte("_id")):
		id = idAfter(e.ID(), e.Body)
	}
	if id.Type == 0 || id.Equal(e.ID()) {
		return e.Key
	}
	key, _ := (&diff{edits: []edit{{action: updateField, name: "_id", value: id}}}).applyTo(nil, e.Key)
	return key
}

// idAfter is what a diff makes of an _id, or zero if it leaves that alone.
func idAfter(id bsoncore.Value, diff bson.Raw) bsoncore.Value {
	for section, value := range rawbson.Fields(diff) {
		if set := rawbson.IDOf(rawbson.Document(value)); (section == "u" || section == "i") && set.Type != 0 {
			return set
		}
		if section != "s_id" {
			continue
		}
		if nested, ok := parseDiff(rawbson.Document(value)); ok {
			if changed, ok := (&edit{action: nestedDiff, nested: nested}).result(id); ok {
				return changed
			}
		}
	}
	return bsoncore.Value{}
}
