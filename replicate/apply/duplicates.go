package apply

import (
	"errors"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

var errDuplicateField = errors.New("an update changed a field whose name the document has twice, and the source does not log which one; " +
	"run `pcsm repair`, which copies the document directly")

// explainDuplicates recognizes the failure of the check, and the server's own refusal to change two fields of one name.
func explainDuplicates(err error) error {
	const fieldNamedTwice = 7693400
	if cluster.HasCode(err, fieldNamedTwice) || strings.Contains(err.Error(), errDuplicateField.Error()) {
		return errDuplicateField
	}
	return err
}

// needsDuplicateCheck says that the server might change two fields of one name without refusing. It refuses only
// if both get a new value: not if they are removed, nor if several updates bring the first back to what it was.
func (d *Destination) needsDuplicateCheck(u update) bool {
	// Only the server names the fields of a bucket.
	return (u.merged || slices.ContainsFunc(u.diffs, change.RemovesField)) && !d.TimeSeries()
}

// failIfLarger fails by converting the error's text to a number. Other failures would quote the document.
var failIfLarger = setLimit(operator("$toInt", operator("$cond", array(
	operator("$gt", array(wrappedSize, text("$limit"))), text(errDuplicateField.Error()), integer(0)))))

var wrappedSize = operator("$bsonSize", text("$w"))

const duplicateCheckStages = 4

// checkDuplicates adds stages that fail if a wrapped document has a field twice that the diff is about to change.
// They set those fields to null, which takes no bytes, and then to true, which takes one.
// So the document grows by the number of fields that have those names.
func (p *pipeline) checkDuplicates(diff bson.Raw) {
	const largestStatement = 15 << 20
	nulls, places := change.Overwrite(diff, bsoncore.Value{Type: bsoncore.TypeNull})
	trues, _ := change.Overwrite(diff, bsoncore.Value{Type: bsoncore.TypeBoolean, Data: []byte{1}})
	// A diff of several megabytes of names leaves no room for the check.
	if places == 0 || len(nulls)+len(trues)+len(diff) > largestStatement {
		return
	}
	p.applyDiff(nulls)
	p.add(setLimit(operator("$add", array(wrappedSize, integer(places)))))
	p.applyDiff(trues)
	p.add(failIfLarger)
}

func setLimit(value bsoncore.Value) bson.Raw { return operator("$set", operator("limit", value)).Data }

func operator(name string, argument bsoncore.Value) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: bsoncore.BuildDocument(nil, bsoncore.AppendValueElement(nil, name, argument))}
}

func array(values ...bsoncore.Value) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeArray, Data: bsoncore.BuildArray(nil, values...)}
}

func text(s string) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, s)}
}

func integer(n int) bsoncore.Value {
	return bsoncore.Value{Type: bsoncore.TypeInt32, Data: bsoncore.AppendInt32(nil, int32(n))}
}
