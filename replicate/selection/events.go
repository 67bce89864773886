package selection

import (
	"regexp"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
)

// Filter matches the change events of selected namespaces, and possibly others.
// It is nil if it would leave out next to nothing.
func (s Selection) Filter() bson.M {
	filter := bson.M{}
	if len(s.Include) > 0 && !slices.Contains(s.Include, "*.*") {
		filter["$or"] = clauses(s.Include)
	}
	if len(s.Exclude) > 0 {
		filter["$nor"] = clauses(s.Exclude)
	}
	var also []bson.M
	if s.Within != nil && len(s.Within.Include) > 0 {
		patterns := slices.Clone(s.Within.Include)
		for _, rename := range s.Within.Renames {
			patterns = append(patterns, rename.To.String())
		}
		also = append(also, bson.M{"$or": clauses(patterns)})
	}
	if s.Share.Count > 0 {
		also = append(also, s.shareFilter())
	}
	if len(also) > 0 {
		filter["$and"] = also
	}
	if len(filter) == 0 {
		return nil
	}
	return filter
}

// shareFilter works out the hash where that is easy: not for buckets, nor for a collection with a rename of its own.
func (s Selection) shareFilter() bson.M {
	renames := s.Renames
	if s.Turned {
		renames = nil
	}
	passed, others := []change.Namespace{}, []change.Namespace{}
	for _, placed := range s.Share.Placed {
		for _, name := range renames.Origins(placed.Namespace) {
			if placed.Share == s.Share.Index {
				passed = append(passed, name)
			} else {
				others = append(others, name, change.Namespace{DB: name.DB, Name: BucketsPrefix + name.Name})
			}
		}
	}
	databases := []bson.M{{"case": false, "then": ""}} // A $switch needs a branch.
	for _, rename := range renames {
		if rename.ofDatabase() {
			databases = append(databases, bson.M{"case": bson.M{"$eq": bson.A{"$ns.db", rename.From.DB}}, "then": rename.To.DB})
		} else {
			passed = append(passed, rename.From)
		}
	}
	name := bson.M{"$concat": bson.A{bson.M{"$switch": bson.M{"branches": databases, "default": "$ns.db"}}, ".", "$ns.coll"}}
	share := bson.M{"$abs": bson.M{"$mod": bson.A{bson.M{"$toHashedIndexKey": name}, s.Share.Count}}}
	return bson.M{"ns": bson.M{"$nin": others}, "$or": []bson.M{
		{"ns": bson.M{"$in": passed}},
		{"ns.coll": bson.Regex{Pattern: "^" + regexp.QuoteMeta(BucketsPrefix)}},
		{"$expr": bson.M{"$eq": bson.A{share, s.Share.Index}}},
	}}
}

func clauses(patterns []string) []bson.M {
	var all []bson.M
	for _, pattern := range patterns {
		db, collection, _ := strings.Cut(pattern, ".")
		if collection == "*" {
			all = append(all, bson.M{"ns.db": bson.M{"$in": partFilter("", db)}})
			continue
		}
		if strings.Contains(pattern, "*") {
			// A name that begins with * must not match by the buckets' prefix alone.
			plain := bson.M{"$in": partFilter("", collection), "$not": bson.Regex{Pattern: "^" + regexp.QuoteMeta(BucketsPrefix)}}
			for _, name := range []bson.M{plain, {"$in": partFilter(BucketsPrefix, collection)}} {
				all = append(all, bson.M{"ns.db": bson.M{"$in": partFilter("", db)}, "ns.coll": name})
			}
			continue
		}
		// Whole namespaces are the form that the server turns into a plain match on the oplog.
		for _, name := range []string{collection, BucketsPrefix + collection} {
			all = append(all, bson.M{"ns": bson.D{{Key: "db", Value: db}, {Key: "coll", Value: name}}})
		}
	}
	return all
}

// partFilter is the argument of an $in that matches as matchesPart does.
func partFilter(prefix, pattern string) bson.A {
	if !strings.Contains(pattern, "*") {
		return bson.A{prefix + pattern}
	}
	return bson.A{bson.Regex{Pattern: `\A` + strings.ReplaceAll(regexp.QuoteMeta(prefix+pattern), `\*`, ".*") + `\z`, Options: "s"}}
}
