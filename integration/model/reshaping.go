package model

import (
	"cmp"
	"fmt"
	"strings"

	"pgregory.net/rapid"
)

// Reshaping is how a copy differs from a plain one. Its zero value is none.
type Reshaping struct {
	// Renames go by "db.*" or by a namespace, and Where by a namespace.
	Renames, Where map[string]string
	Name           string
	Shares         int
}

// Each of these matches a good part of the documents, and many updates change that.
var queries = []string{
	`{"a": {"$exists": true}}`, `{"a.b": {"$exists": false}, "z": {"$ne": 1}}`, `{"$or": [{"b": {"$gt": 0}}, {"a": {"$type": "array"}}, {"z": "S"}]}`,
	`{"b.0": {"$exists": false}}`, `{"$nor": [{"a": {"$elemMatch": {"$gte": 1}}}, {"b.a": null, "z": {"$type": "number"}}]}`,
	`{"$expr": {"$lt": ["$a", "$b"]}}`, `{"$expr": {"$eq": [0, {"$mod": [{"$bsonSize": "$$ROOT"}, 2]}]}}`,
	`{"$jsonSchema": {"required": ["b"]}}`, `{"_id": {"$type": "number"}}`,
}

func reshaping(t *rapid.T) Reshaping {
	r := Reshaping{
		Renames: pick(t, map[string]string{"one.*": "uno.*", "two.e": "two.f"}, map[string]string{"one.*": "two.*", "two.*": "one.*"},
			map[string]string{"one.c": "one.d", "one.d": "one.c", "one.series": "three.series"}, nil),
		Name: pick(t, "model", ""), Shares: pick(t, 2, 3, 0),
	}
	if pick(t, true, true, false) {
		shared := pick(t, queries...)
		r.Where = map[string]string{"one.c": shared, "one.e": shared, "two.c": pick(t, queries...), "one.d": pick(t, queries...), "one.series": `{"m": 1}`}
	}
	return r
}

func (r Reshaping) flags() (flags []string) {
	for from, to := range r.Renames {
		flags = append(flags, "--rename="+from+"="+to)
	}
	for namespace, query := range r.Where {
		flags = append(flags, "--where="+namespace+"="+query)
	}
	if r.Shares > 0 {
		flags = append(flags, fmt.Sprintf("--partition=0/%d", r.Shares))
	}
	return flags
}

// Renamed is the model of the renames.
func (r Reshaping) Renamed(namespace string) string {
	database, collection, _ := strings.Cut(namespace, ".")
	return cmp.Or(r.Renames[namespace], strings.Replace(r.Renames[database+".*"], "*", collection, 1), namespace)
}
