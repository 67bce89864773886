// Package selection decides which namespaces and documents are replicated, and under which names.
package selection

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// BucketsPrefix turns a time series' name into that of the collection that stores it.
const BucketsPrefix = "system.buckets."

// internal says that a database is never replicated: it is the server's own, pcsm's, or another tool's.
func internal(db string) bool {
	return db == "admin" || db == "config" || db == "local" || strings.HasPrefix(db, cluster.StateDatabase) || Bookkeeping(db)
}

// Bookkeeping says that Atlas or mongosync keeps a database for itself, on each cluster apart.
func Bookkeeping(db string) bool {
	return strings.HasPrefix(db, "__mdb_internal_") || strings.HasPrefix(db, "mongosync_")
}

// Selection is what a replication copies, in the source's names. Its zero value is everything, as it is.
type Selection struct {
	// Include and Exclude are sorted lists of "db.collection", in either part of which * stands for any text.
	Include []string `bson:"include,omitempty"`
	Exclude []string `bson:"exclude,omitempty"`
	// Within, if it is not nil, narrows it to the copies that another selection makes.
	Within  *Selection `bson:"within,omitempty"`
	Share   Share      `bson:"share,omitempty"`
	Renames Renames    `bson:"renames,omitempty"`
	Where   []Where    `bson:"where,omitempty"`
	// Turned says that the data goes back to the first source, in whose names the patterns of Where are.
	Turned bool `bson:"turned,omitempty"`
	// AmongOthers says that the target's documents which match no query are not the replication's.
	AmongOthers bool `bson:"amongOthers,omitempty"`
}

// Visible gives the name of a time series for that of its buckets.
func Visible(ns change.Namespace) change.Namespace {
	ns.Name = strings.TrimPrefix(ns.Name, BucketsPrefix)
	return ns
}

// Parse reads lists as people type them: entries may hold commas and spaces, and "db" means "db.*".
func Parse(include, exclude []string) (Selection, error) {
	var s Selection
	var err error
	if s.Include, err = parseList(include); err != nil {
		return s, fmt.Errorf("include-namespaces: %w", err)
	}
	if s.Exclude, err = parseList(exclude); err != nil {
		return s, fmt.Errorf("exclude-namespaces: %w", err)
	}
	for _, pattern := range s.Include {
		if db, _, _ := strings.Cut(pattern, "."); internal(db) {
			return s, fmt.Errorf("include-namespaces: the database %s is never replicated", db)
		}
	}
	return s, nil
}

func parseList(entries []string) ([]string, error) {
	var patterns []string
	for _, entry := range splitList(entries) {
		pattern, ok := parsePattern(entry)
		if !ok {
			return nil, fmt.Errorf("%q is not of the form db.collection, db.* or tenant_*.log_*, separated by commas", entry)
		}
		patterns = append(patterns, pattern)
	}
	slices.Sort(patterns)
	return slices.Compact(patterns), nil
}

func splitList(entries []string) (list []string) {
	for entry := range strings.FieldsFuncSeq(strings.Join(entries, ","), func(r rune) bool { return r == ',' || r == '\n' }) {
		if entry = strings.TrimSpace(entry); entry != "" {
			list = append(list, entry)
		}
	}
	return list
}

func parsePattern(entry string) (pattern string, ok bool) {
	db, collection, dotted := strings.Cut(entry, ".")
	if !dotted {
		collection = "*"
	}
	return db + "." + collection, db != "" && collection != "" && !strings.ContainsAny(db, "/\\ \"$\x00") && !strings.Contains(collection, "\x00")
}

// Matches says whether one pattern covers a collection.
func Matches(pattern, db, collection string) bool {
	patternDB, name, _ := strings.Cut(pattern, ".")
	return matchesPart(patternDB, db) && matchesPart(name, strings.TrimPrefix(collection, BucketsPrefix))
}

func matchesPart(pattern, name string) bool {
	prefix, rest, wild := strings.Cut(pattern, "*")
	name, found := strings.CutPrefix(name, prefix)
	if !found || !wild {
		return found && name == ""
	}
	pieces := strings.Split(rest, "*")
	for _, piece := range pieces[:len(pieces)-1] {
		if _, name, found = strings.Cut(name, piece); !found {
			return false
		}
	}
	return strings.HasSuffix(name, pieces[len(pieces)-1])
}

// Excluding returns the selection without one more collection.
func (s Selection) Excluding(db, collection string) Selection {
	// A list has no way to spell these, nor a space at its end.
	name := strings.NewReplacer(",", "*", "\n", "*").Replace(collection)
	if trimmed := strings.TrimSpace(name); !strings.HasSuffix(name, trimmed) {
		name = strings.TrimRightFunc(name, unicode.IsSpace) + "*"
	}
	s.Exclude = slices.Compact(slices.Sorted(slices.Values(append(slices.Clone(s.Exclude), db+"."+name))))
	return s
}

// HasWildcards says that a * stands elsewhere than for all of a database's collections.
func (s Selection) HasWildcards() bool {
	return slices.ContainsFunc(slices.Concat(s.Include, s.Exclude), func(pattern string) bool { return strings.Contains(strings.TrimSuffix(pattern, ".*"), "*") })
}

// IsAll says that it leaves out no collection that can be replicated.
func (s Selection) IsAll() bool {
	return len(s.Exclude) == 0 && (len(s.Include) == 0 || slices.Contains(s.Include, "*.*")) && s.Within == nil && s.Share.Count == 0
}

// reshardingBuckets is where a server builds the new buckets of a time series that it moves or reshards.
var reshardingBuckets = regexp.MustCompile(`^system\.buckets\.resharding\.[0-9a-f-]{36}$`)

// Has says whether a collection or view is selected. Of the server's own collections,
// only the stores of time series and the stored functions can be.
func (s Selection) Has(db, collection string) bool {
	if strings.HasPrefix(collection, "system.") && !strings.HasPrefix(collection, BucketsPrefix) && collection != "system.js" {
		return false
	}
	if reshardingBuckets.MatchString(collection) || len(s.Where) > 0 && temporary.MatchString(collection) {
		return false
	}
	if ns := (change.Namespace{DB: db, Name: collection}); s.Within != nil && !s.Within.HasCopy(ns) || !s.Share.has(s.shareName(ns)) {
		return false
	}
	matches := func(pattern string) bool { return Matches(pattern, db, collection) }
	return !internal(db) && !slices.ContainsFunc(s.Exclude, matches) &&
		(len(s.Include) == 0 || slices.ContainsFunc(s.Include, matches))
}

// Reaches says whether anything in a database can be selected.
func (s Selection) Reaches(db string) bool {
	inside := func(pattern string) bool {
		patternDB, _, _ := strings.Cut(pattern, ".")
		return matchesPart(patternDB, db)
	}
	whole := func(pattern string) bool {
		_, name, _ := strings.Cut(pattern, ".")
		return name == "*" && inside(pattern)
	}
	if s.Within != nil && !s.Within.reachesCopies(db) {
		return false
	}
	return !internal(db) && !slices.ContainsFunc(s.Exclude, whole) && (len(s.Include) == 0 || slices.ContainsFunc(s.Include, inside))
}

// Or fills each list that is empty from another selection.
func (s Selection) Or(other Selection) Selection {
	if len(s.Include) == 0 {
		s.Include = other.Include
	}
	if len(s.Exclude) == 0 {
		s.Exclude = other.Exclude
	}
	return s
}

// SamePatterns says that both have the same lists.
func (s Selection) SamePatterns(other Selection) bool {
	return slices.Equal(s.Include, other.Include) && slices.Equal(s.Exclude, other.Exclude)
}

// Equal says that both select the same, as far as their texts show.
func (s Selection) Equal(other Selection) bool {
	sameWithin := s.Within == other.Within || s.Within != nil && other.Within != nil && s.Within.Equal(*other.Within)
	sameShare := s.Share.Index == other.Share.Index && s.Share.Count == other.Share.Count && slices.Equal(s.Share.Placed, other.Share.Placed)
	return s.SamePatterns(other) && sameWithin && sameShare &&
		slices.Equal(s.Renames, other.Renames) && SameWhere(s.Where, other.Where)
}

// Narrows says that it selects nothing that a former one left out, as far as the patterns' texts show.
func (s Selection) Narrows(former Selection) bool {
	among := func(some, all []string) bool {
		return !slices.ContainsFunc(some, func(pattern string) bool { return !slices.Contains(all, pattern) })
	}
	return among(former.Exclude, s.Exclude) && (len(former.Include) == 0 || len(s.Include) > 0 && among(s.Include, former.Include))
}
