package selection

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"pcsm/replicate/change"
	"pcsm/replicate/query"
)

// Where narrows the collections of a pattern to the documents that match a query.
type Where struct {
	Pattern string      `bson:"pattern"`
	Query   query.Query `bson:"query"`
}

func (w Where) String() string { return w.Pattern + "=" + w.Query.String() }

func (w Where) compare(other Where) int {
	return cmp.Or(strings.Compare(w.Pattern, other.Pattern), bytes.Compare(w.Query, other.Query))
}

func (w Where) equal(other Where) bool { return w.compare(other) == 0 }

var whereStart = regexp.MustCompile(`^([^{\n]*?)\s*=\s*\{`)

// ParseWhere reads entries of the form pattern={...}. A query may take several lines, and a comma or a semicolon may part two entries.
func ParseWhere(entries []string) ([]Where, error) {
	var all []Where
	for rest := strings.Join(entries, "\n"); ; {
		if rest = strings.TrimLeft(rest, ",; \t\r\n"); rest == "" {
			break
		}
		start := whereStart.FindStringSubmatch(rest)
		if start == nil {
			return nil, fmt.Errorf(`--where: expected db.collection={"field":"value"}, in quotes that keep the shell from it`)
		}
		pattern, ok := parsePattern(start[1])
		if !ok || strings.Contains(pattern, ",") {
			return nil, fmt.Errorf("--where: %q is not one pattern, such as db.collection or db.*", start[1])
		}
		rest = rest[len(start[0])-1:]
		text, err := jsontext.NewDecoder(strings.NewReader(rest)).ReadValue()
		if err != nil {
			return nil, fmt.Errorf("--where %s: the query is not JSON, in which names and strings take double quotes: %w", pattern, err)
		}
		parsed, err := query.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("--where %s: %w", pattern, err)
		}
		all, rest = append(all, Where{Pattern: pattern, Query: parsed}), rest[len(text):]
	}
	slices.SortFunc(all, Where.compare)
	return slices.CompactFunc(all, Where.equal), nil
}

// SameWhere says that two lists have the same queries.
func SameWhere(a, b []Where) bool { return slices.EqualFunc(a, b, Where.equal) }

// QueryOf is what a source's document must match, by all the patterns that cover its collection; or nil.
func (s Selection) QueryOf(ns change.Namespace) query.Query {
	if s.Turned {
		ns = s.Renames.Apply(ns)
	}
	var queries []query.Query
	for _, where := range s.Where {
		if Matches(where.Pattern, ns.DB, ns.Name) {
			queries = append(queries, where.Query)
		}
	}
	return query.All(queries)
}

// OwnPart is what a target's document must match to be the replication's, where the others are somebody else's; or nil.
func (s Selection) OwnPart(onTarget change.Namespace) query.Query {
	for _, origin := range s.Renames.Origins(onTarget) {
		if s.AmongOthers && s.Has(origin.DB, origin.Name) {
			return s.QueryOf(origin)
		}
	}
	return nil
}

// temporary is where a server builds a collection that it then renames. No query names that, so its copy would have every document.
var temporary = regexp.MustCompile(`^(system\.buckets\.)?(tmp\.agg_out\.|tmp\.mr\.|tmp\w{5}\.(rename|convertToCapped))`)
