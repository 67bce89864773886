// Package selection decides which namespaces are replicated.
package selection

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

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

// Selection is two sorted lists of "db.collection" and "db.*". Its zero value selects everything.
type Selection struct {
	Include []string `bson:"include,omitempty"`
	Exclude []string `bson:"exclude,omitempty"`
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
	for _, entry := range strings.FieldsFunc(strings.Join(entries, ","), func(r rune) bool { return r == ',' || r == '\n' }) {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		db, collection, dotted := strings.Cut(entry, ".")
		if !dotted {
			collection = "*"
		}
		if db == "" || collection == "" || strings.ContainsAny(db, "*/\\ \"$\x00") ||
			collection != "*" && strings.ContainsAny(collection, "*\x00") {
			return nil, fmt.Errorf("%q is not of the form db.collection or db.*, separated by commas", entry)
		}
		patterns = append(patterns, db+"."+collection)
	}
	slices.Sort(patterns)
	return slices.Compact(patterns), nil
}

// Matches says whether one pattern covers a collection.
func Matches(pattern, db, collection string) bool {
	patternDB, name, _ := strings.Cut(pattern, ".")
	return patternDB == db && (name == "*" || name == strings.TrimPrefix(collection, BucketsPrefix))
}

// reshardingBuckets is where a server builds the new buckets of a time series that it moves or reshards.
var reshardingBuckets = regexp.MustCompile(`^system\.buckets\.resharding\.[0-9a-f-]{36}$`)

// Has says whether a collection or view is selected. Of the server's own collections,
// only the stores of time series and the stored functions can be.
func (s Selection) Has(db, collection string) bool {
	if strings.HasPrefix(collection, "system.") && !strings.HasPrefix(collection, BucketsPrefix) && collection != "system.js" {
		return false
	}
	if reshardingBuckets.MatchString(collection) {
		return false
	}
	matches := func(pattern string) bool { return Matches(pattern, db, collection) }
	return !internal(db) && !slices.ContainsFunc(s.Exclude, matches) &&
		(len(s.Include) == 0 || slices.ContainsFunc(s.Include, matches))
}

// Reaches says whether anything in a database can be selected.
func (s Selection) Reaches(db string) bool {
	inside := func(pattern string) bool { return strings.HasPrefix(pattern, db+".") }
	return !internal(db) && !slices.Contains(s.Exclude, db+".*") &&
		(len(s.Include) == 0 || slices.ContainsFunc(s.Include, inside))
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

// Equal says that both have the same patterns.
func (s Selection) Equal(other Selection) bool {
	return slices.Equal(s.Include, other.Include) && slices.Equal(s.Exclude, other.Exclude)
}

// Filter matches the change events of selected namespaces, and possibly others.
// It is nil if it would leave out next to nothing.
func (s Selection) Filter() bson.M {
	if len(s.Include) == 0 && len(s.Exclude) == 0 {
		return nil
	}
	filter := bson.M{}
	if len(s.Include) > 0 {
		filter["$or"] = clauses(s.Include)
	}
	if len(s.Exclude) > 0 {
		filter["$nor"] = clauses(s.Exclude)
	}
	return filter
}

func clauses(patterns []string) []bson.M {
	var all []bson.M
	for _, pattern := range patterns {
		db, collection, _ := strings.Cut(pattern, ".")
		if collection == "*" {
			all = append(all, bson.M{"ns.db": db})
			continue
		}
		// Whole namespaces are the form that the server turns into a plain match on the oplog.
		for _, name := range []string{collection, BucketsPrefix + collection} {
			all = append(all, bson.M{"ns": bson.D{{Key: "db", Value: db}, {Key: "coll", Value: name}}})
		}
	}
	return all
}
