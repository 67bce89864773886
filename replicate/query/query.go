// Package query holds the queries of --where. It rewrites them and asks servers about them, and never judges a match itself.
package query

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/rawbson"
)

// Query is a filter of a find command. It is stored as binary, because it is full of operators. Nil matches everything.
type Query []byte

// Parse reads Extended JSON, and refuses a query whose answer depends on more than the document.
func Parse(text []byte) (Query, error) {
	var raw bson.Raw
	if err := bson.UnmarshalExtJSON(text, false, &raw); err != nil {
		return nil, fmt.Errorf("the query is not a document in Extended JSON: %w", err)
	}
	if fields, _ := raw.Elements(); len(fields) == 0 {
		return nil, errors.New("the query is empty, and so would leave nothing out")
	}
	return Query(raw), checkConditions(raw)
}

// All matches what each of the queries does.
func All(queries []Query) Query {
	switch len(queries) {
	case 0:
		return nil
	case 1:
		return queries[0]
	}
	list := bsoncore.NewArrayBuilder()
	for _, q := range queries {
		list.AppendDocument(q)
	}
	return Query(bsoncore.NewDocumentBuilder().AppendArray("$and", list.Build()).Build())
}

// Conditions is the query for use in an $and: none if it is nil.
func (q Query) Conditions() []bson.M {
	if q == nil {
		return nil
	}
	return []bson.M{{"$and": []bson.Raw{bson.Raw(q)}}}
}

func (q Query) String() string {
	text, _ := bson.MarshalExtJSON(bson.Raw(q), false, false) // Parse has made it.
	return string(text)
}

func isLogical(name string) bool { return name == "$and" || name == "$or" || name == "$nor" }

func isLiteral(name string) bool { return name == "$literal" || name == "$const" }

func isNested(value bsoncore.Value) bool {
	return value.Type == bsoncore.TypeEmbeddedDocument || value.Type == bsoncore.TypeArray
}

const (
	runsJavaScript = "runs JavaScript"
	byChance       = "depends on chance"
	byTime         = "depends on the time"
	needsMore      = "needs more than the document"
)

var refused = map[string]string{
	"$where": runsJavaScript, "$function": runsJavaScript, "$accumulator": runsJavaScript,
	"$rand": byChance, "$sampleRate": byChance, "$createUUID": byChance, "$createObjectId": byChance,
	"$currentDate": byTime, "$$NOW": byTime, "$$CLUSTER_TIME": byTime,
	"$text": needsMore, "$near": needsMore, "$nearSphere": needsMore, "$geoNear": needsMore, "$meta": needsMore,
}

func refusal(name, reason string) error {
	return fmt.Errorf("%s %s, so the copy could not be kept exact", name, reason)
}

func checkConditions(doc []byte) error {
	for name, value := range rawbson.Fields(doc) {
		var err error
		switch {
		case isLogical(name) && value.Type == bsoncore.TypeArray:
			for _, branch := range rawbson.Fields(value.Data) {
				err = errors.Join(err, checkConditions(rawbson.Document(branch)))
			}
		case refused[name] != "":
			err = refusal(name, refused[name])
		case isLogical(name):
			err = fmt.Errorf("%s takes an array of queries", name)
		case strings.HasPrefix(name, "$") && !slices.Contains([]string{"$expr", "$jsonSchema", "$comment", "$alwaysTrue", "$alwaysFalse"}, name):
			err = fmt.Errorf("%s is no operator of a query", name)
		default:
			err = checkOperand(value, name == "$expr")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func checkOperand(value bsoncore.Value, inExpression bool) error {
	// A user's own variables begin in lower case.
	if variable, _, _ := strings.Cut(rawbson.Text(value), "."); inExpression && len(variable) > 2 && strings.HasPrefix(variable, "$$") &&
		unicode.IsUpper(rune(variable[2])) && !slices.Contains([]string{"$$ROOT", "$$CURRENT", "$$REMOVE"}, variable) {
		if refused[variable] == "" {
			return refusal(variable, needsMore)
		}
		return refusal(variable, refused[variable])
	}
	if !isNested(value) {
		return nil
	}
	for name, inner := range rawbson.Fields(value.Data) {
		if refused[name] != "" {
			return refusal(name, refused[name])
		}
		if strings.HasPrefix(name, "$_internal") {
			return fmt.Errorf("%s is the server's own operator", name)
		}
		if err := checkOperand(inner, inExpression); err != nil && (!inExpression || !isLiteral(name)) {
			return err
		}
	}
	return nil
}
