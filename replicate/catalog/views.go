package catalog

import (
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/change"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/selection"
)

// RenameInView gives a view's options, or the fields of its collMod, the names that its collections have after the renames.
// It fails if one of them would be in another database than the view.
func RenameInView(view change.Namespace, options Spec, renames selection.Renames) (Spec, error) {
	if len(renames) == 0 || !options.Has("viewOn") {
		return options, nil
	}
	r := &viewRenamer{view: view, renames: renames}
	options = r.at(options, "viewOn", r.name)
	return r.at(options, "pipeline", r.pipeline), r.crossing
}

// TargetOptions are those that the copy should have.
func (c *Catalog) TargetOptions(collection *Collection) Spec {
	options, _ := RenameInView(collection.SourceName.Namespace, collection.Options, c.Selection.Renames) // Objection reports that.
	return options
}

type viewRenamer struct {
	view     change.Namespace
	renames  selection.Renames
	crossing error
}

func (r *viewRenamer) at(doc Spec, field string, change func(bsoncore.Value) bsoncore.Value) Spec {
	if !doc.Has(field) {
		return doc
	}
	return doc.With(field, change(doc.Get(field)))
}

// each changes the fields of a document, or the elements of an array.
func each(value bsoncore.Value, change func(name string, inner bsoncore.Value) bsoncore.Value) bsoncore.Value {
	if value.Type != bsoncore.TypeEmbeddedDocument && value.Type != bsoncore.TypeArray {
		return value
	}
	changed := bsoncore.NewDocumentBuilder()
	for name, inner := range rawbson.Fields(value.Data) {
		changed.AppendValue(name, change(name, inner))
	}
	return bsoncore.Value{Type: value.Type, Data: changed.Build()}
}

func (r *viewRenamer) name(value bsoncore.Value) bsoncore.Value {
	name, isText := value.StringValueOK()
	if !isText {
		return value
	}
	read := change.Namespace{DB: r.view.DB, Name: name}
	to, view := r.renames.Apply(read), r.renames.Apply(r.view)
	if to.DB != view.DB {
		r.crossing = fmt.Errorf("--rename would make it %s and its %s %s, and a view cannot cross databases", view, read, to)
	}
	return TextValue(to.Name)
}

func (r *viewRenamer) pipeline(stages bsoncore.Value) bsoncore.Value {
	return each(stages, func(_ string, stage bsoncore.Value) bsoncore.Value { return each(stage, r.stage) })
}

func (r *viewRenamer) pipelines(named bsoncore.Value) bsoncore.Value {
	return each(named, func(_ string, stages bsoncore.Value) bsoncore.Value { return r.pipeline(stages) })
}

func (r *viewRenamer) stage(name string, body bsoncore.Value) bsoncore.Value {
	switch {
	case name == "$facet":
		return r.pipelines(body)
	case name == "$unionWith" && body.Type == bsoncore.TypeString:
		return r.name(body)
	case !slices.Contains([]string{"$lookup", "$graphLookup", "$unionWith", "$rankFusion", "$scoreFusion"}, name):
		return body
	}
	return each(body, func(field string, value bsoncore.Value) bsoncore.Value {
		switch field {
		case "from", "coll":
			return r.name(value)
		case "pipeline":
			return r.pipeline(value)
		case "input":
			return each(value, func(_ string, named bsoncore.Value) bsoncore.Value { return r.pipelines(named) })
		}
		return value
	})
}
