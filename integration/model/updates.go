package model

import (
	"fmt"
	"slices"
	"strings"

	"pgregory.net/rapid"
)

// Update draws operators or a pipeline.
func Update(t *rapid.T) string {
	if pick(t, true, false) {
		return "[" + strings.Join([]string{stage(t), stage(t)}[:pick(t, 1, 2)], ", ") + "]"
	}
	var names, operators []string
	for range pick(t, 1, 1, 2) {
		if name, argument := operator(t); !slices.Contains(names, name) {
			names = append(names, name)
			operators = append(operators, fmt.Sprintf("%q: {%q: %s}", name, path(t)+pick(t, "", "", "", "", "", "", ".$[]"), argument))
		}
	}
	return "{" + strings.Join(operators, ", ") + "}"
}

func operator(t *rapid.T) (name, argument string) {
	name = pick(t, "$set", "$set", "$set", "$set", "$unset", "$unset", "$inc", "$mul", "$min", "$max", "$rename", "$currentDate",
		"$setOnInsert", "$bit", "$push", "$push", "$addToSet", "$pop", "$pull", "$pullAll")
	each := func() string { return "[" + several(t, 3, func() string { return value(t, 1) }) + "]" }
	switch name {
	case "$inc", "$mul", "$pull":
		return name, number(t)
	case "$rename":
		return name, `"` + path(t) + `"`
	case "$currentDate":
		return name, pick(t, `true`, `{"$type": "timestamp"}`)
	case "$bit":
		return name, pick(t, `{"xor": 5}`, `{"and": 1}`, `{"or": 2}`)
	case "$push":
		return name, `{"$each": ` + each() + pick(t, ``, ``, `, "$slice": 2`, `, "$slice": -2`, `, "$position": 0`, `, "$sort": -1`) + `}`
	case "$addToSet":
		return name, `{"$each": ` + each() + `}`
	case "$pop":
		return name, pick(t, `1`, `-1`)
	case "$pullAll":
		return name, each()
	}
	return name, value(t, 2)
}

func stage(t *rapid.T) string {
	field := path(t)
	switch pick(t, "set", "set", "set", "addFields", "unset", "project", "setField", "replaceRoot", "reverse") {
	case "set":
		return fmt.Sprintf(`{"$set": {%q: %s}}`, field, expression(t, `"$`+field+`"`))
	case "addFields":
		return fmt.Sprintf(`{"$addFields": {"z": %s, "b": "$a"}}`, expression(t, `"$z"`))
	case "unset":
		return fmt.Sprintf(`{"$unset": %q}`, field)
	case "project":
		return fmt.Sprintf(`{"$project": {"pad": 1, "a": 1, %q: 1}}`, "b."+field)
	case "setField":
		return `{"$replaceWith": ` + setField(t, `"$$ROOT"`) + `}`
	case "replaceRoot":
		return `{"$replaceRoot": {"newRoot": {"$mergeObjects": [{"_id": "$_id", "pad": "$pad", "z": 0}, "$$ROOT"]}}}`
	}
	return `{"$replaceWith": {"$arrayToObject": {"$reverseArray": {"$objectToArray": "$$ROOT"}}}}`
}

func literal(t *rapid.T) string { return `{"$literal": ` + value(t, 2) + `}` }

func setField(t *rapid.T, input string) string {
	return fmt.Sprintf(`{"$setField": {"field": {"$literal": %q}, "input": %s, "value": %s}}`, anyName(t), input, pick(t, literal(t), `"$$REMOVE"`))
}

// expression draws a new value for a field, mostly one that is close to the old.
func expression(t *rapid.T, old string) string {
	ifType := func(name, then string) string {
		return fmt.Sprintf(`{"$cond": [{"$eq": [{"$type": %s}, %q]}, %s, %s]}`, old, name, then, literal(t))
	}
	switch pick(t, "literal", "copy", "shorten", "shorten and append", "append", "setField") {
	case "copy":
		return `"$` + path(t) + `"`
	case "shorten":
		return ifType("array", `{"$slice": [`+old+`, `+pick(t, `1`, `2`, `-1`)+`]}`)
	case "shorten and append":
		return ifType("array", `{"$concatArrays": [{"$slice": [`+old+`, 1]}, [`+literal(t)+`]]}`)
	case "append":
		return ifType("array", `{"$concatArrays": [`+old+`, [`+literal(t)+`]]}`)
	case "setField":
		return ifType("object", setField(t, old))
	}
	return literal(t)
}

// Write draws a command that writes documents to a collection.
func Write(t *rapid.T, collection string) string {
	id := ID(t)
	update := func(filter, change, more string) string {
		return fmt.Sprintf(`{"update": %q, "updates": [{"q": %s, "u": %s%s}]}`, collection, filter, change, more)
	}
	byID := `{"_id": ` + id + `}`
	switch pick(t, "insert", "insert", "update", "update", "upsert", "update all", "update all", "replace", "findAndModify", "delete") {
	case "insert":
		return fmt.Sprintf(`{"insert": %q, "ordered": false, "documents": [%s, %s]}`, collection, Document(t, id), Document(t, ID(t)))
	case "update":
		return update(byID, Update(t), "")
	case "upsert":
		return update(byID, Update(t), `, "upsert": true`)
	case "update all":
		return update(`{}`, Update(t), `, "multi": true`)
	case "replace":
		replacement := Document(t, id)
		if strings.Contains(replacement, `"": `) { // As a plain replacement, it can crash a mongos.
			replacement = `[{"$replaceWith": {"$literal": ` + replacement + `}}]`
		}
		return update(byID, replacement, `, "upsert": true`)
	case "findAndModify":
		return fmt.Sprintf(`{"findAndModify": %q, "query": %s, "update": %s}`, collection, byID, Update(t))
	}
	return fmt.Sprintf(`{"delete": %q, "deletes": [{"q": %s, "limit": 0}]}`, collection, pick(t, byID, byID, byID, `{"_id": {"$type": "number"}}`))
}
