// Package model draws random histories for a source. The server that runs them is the model:
// it refuses what does not fit, and a copy must equal whatever it makes of the rest.
//
// Everything is Extended JSON, so that a failed test can show commands that a person can run.
package model

import (
	"fmt"
	"strings"

	"pgregory.net/rapid"
)

// pick chooses about evenly, where rapid.SampledFrom would favour the first few.
func pick[V any](t *rapid.T, choices ...V) V {
	const spread = 0x9e3779b97f4a7c15
	return choices[(rapid.Uint64().Draw(t, "choice")*spread>>32)%uint64(len(choices))]
}

func several(t *rapid.T, most int, one func() string) string {
	parts := make([]string, rapid.IntRange(0, most).Draw(t, "count"))
	for n := range parts {
		parts[n] = one()
	}
	return strings.Join(parts, ", ")
}

// There are few names, so that updates meet each other's fields.
func plainName(t *rapid.T) string { return pick(t, "a", "a", "b", "b", "z", "0", "1", "10") }

func anyName(t *rapid.T) string {
	return pick(t, plainName(t), plainName(t), plainName(t), "a.b", "$a", "")
}

func path(t *rapid.T) string {
	parts := []string{plainName(t)}
	for range pick(t, 0, 0, 0, 1, 1, 2) {
		parts = append(parts, plainName(t))
	}
	return strings.Join(parts, ".")
}

func number(t *rapid.T) string {
	return pick(t, `0`, `1`, `2`, `-3`, `1.0`, `-0.0`, `2.5`, `{"$numberLong": "1"}`, `{"$numberDecimal": "1.00"}`, `2147483647`)
}

// A long value makes the server log a change beside it as a nested diff.
var long = `"` + strings.Repeat("x", 120) + `"`

func value(t *rapid.T, depth int) string {
	switch kind := pick(t, "number", "other", "array", "document"); {
	case kind == "array" && depth > 0:
		return "[" + several(t, 4, func() string { return value(t, depth-1) }) + "]"
	case kind == "document" && depth > 0:
		return "{" + strings.Join(fields(t, depth-1), ", ") + "}"
	case kind == "number":
		return number(t)
	}
	return pick(t, `null`, `true`, `"s"`, `"$a"`, long, long, `{"$date": "2020-01-01T00:00:00Z"}`, `{"$minKey": 1}`, `{"$numberDouble": "NaN"}`)
}

func fields(t *rapid.T, depth int) (drawn []string) {
	seen := map[string]bool{}
	for range pick(t, 0, 2, 3, 4, 5) {
		if name := anyName(t); !seen[name] {
			seen[name] = true
			drawn = append(drawn, fmt.Sprintf("%q: %s", name, value(t, depth)))
		}
	}
	return drawn
}

// ID draws from few values, many of which a server holds equal.
func ID(t *rapid.T) string {
	return pick(t, `1`, `1.0`, `2`, `{"$numberDecimal": "2.0"}`, `3`, `"a"`, `"A"`, `"b"`, `{"k": 1}`, `{"k": 1.0}`, `null`, `{"$maxKey": 1}`)
}

// Document draws a document with an _id. Most are large enough that their updates are logged as diffs.
func Document(t *rapid.T, id string) string {
	padding := strings.Repeat("x", pick(t, 0, 600, 600, 600))
	return "{" + strings.Join(append([]string{`"_id": ` + id, `"pad": "` + padding + `"`}, fields(t, 2)...), ", ") + "}"
}
