package selection

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"pcsm/replicate/change"
)

// Rename gives a collection another name on the target. With the name * on both sides, it is about a database.
type Rename struct {
	From change.Namespace `bson:"from"`
	To   change.Namespace `bson:"to"`
}

func (r Rename) String() string { return r.From.String() + "=" + r.To.String() }

func (r Rename) ofDatabase() bool { return r.From.Name == "*" }

// Renames are sorted. A collection's own goes before its database's.
type Renames []Rename

// ParseRenames reads lists of old=new, in which "db" means "db.*".
func ParseRenames(entries []string) (Renames, error) {
	var all Renames
	for _, entry := range splitList(entries) {
		rename, err := parseRename(entry)
		for _, other := range all {
			switch {
			case other == rename || err != nil:
			case other.From == rename.From:
				err = fmt.Errorf("%s is also renamed to %s", rename.From, other.To)
			case other.To == rename.To && !rename.ofDatabase():
				err = fmt.Errorf("%s would land on %s too", other.From, rename.To)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("--rename %q: %w", entry, err)
		}
		all = append(all, rename)
	}
	return all.sorted(), nil
}

func (r Renames) sorted() Renames {
	slices.SortFunc(r, func(a, b Rename) int { return a.From.Compare(b.From) })
	return slices.Compact(r)
}

func parseRename(entry string) (Rename, error) {
	const longestDatabase = 63
	form := errors.New("expected 'old.*=new.*' for a database, or old.collection=new.collection")
	sides := strings.Split(entry, "=")
	if len(sides) != 2 {
		return Rename{}, form
	}
	var names [2]change.Namespace
	for n, side := range sides {
		pattern, ok := parsePattern(strings.TrimSpace(side))
		name := change.ParseNamespace(pattern)
		switch names[n] = name; {
		case !ok || strings.Contains(strings.TrimSuffix(pattern, ".*"), "*") || strings.Contains(name.DB, "*") || name.Name != "*" && strings.Contains(name.Name, "*"):
			return Rename{}, form
		case internal(name.DB):
			return Rename{}, fmt.Errorf("the database %s is never replicated, and takes no copies", name.DB)
		case len(name.DB) > longestDatabase || strings.Contains(name.Name, "$") || strings.HasPrefix(name.Name, "system."):
			return Rename{}, fmt.Errorf("MongoDB does not allow the name %s", name)
		}
	}
	if (names[0].Name == "*") != (names[1].Name == "*") {
		return Rename{}, form
	}
	return Rename{From: names[0], To: names[1]}, nil
}

// Apply returns the target's name for one of the source's. The buckets of a time series follow it.
func (r Renames) Apply(ns change.Namespace) change.Namespace {
	name, isBuckets := strings.CutPrefix(ns.Name, BucketsPrefix)
	at, found := slices.BinarySearchFunc(r, change.Namespace{DB: ns.DB, Name: name}, func(r Rename, ns change.Namespace) int { return r.From.Compare(ns) })
	if !found || r[at].ofDatabase() {
		return change.Namespace{DB: r.Database(ns.DB), Name: ns.Name}
	}
	if ns = r[at].To; isBuckets {
		ns.Name = BucketsPrefix + ns.Name
	}
	return ns
}

// Database returns where those of a database's collections go that have no rename of their own.
func (r Renames) Database(db string) string {
	if at, found := slices.BinarySearchFunc(r, change.Namespace{DB: db, Name: "*"}, func(r Rename, ns change.Namespace) int { return r.From.Compare(ns) }); found {
		return r[at].To.DB
	}
	return db
}

// Origins returns each name of the source that would land on a target's collection, as users know them.
func (r Renames) Origins(ns change.Namespace) []change.Namespace {
	ns.Name = strings.TrimPrefix(ns.Name, BucketsPrefix)
	origins := []change.Namespace{ns}
	for _, rename := range r {
		if rename.ofDatabase() && rename.To.DB == ns.DB {
			origins = append(origins, change.Namespace{DB: rename.From.DB, Name: ns.Name})
		} else if rename.To == ns {
			origins = append(origins, rename.From)
		}
	}
	return slices.DeleteFunc(origins, func(origin change.Namespace) bool { return r.Apply(origin) != ns })
}

// swapped undoes each rename. Of databases that were merged, the first takes all.
func (r Renames) swapped() (back Renames) {
	for _, rename := range r {
		if !slices.ContainsFunc(back, func(earlier Rename) bool { return earlier.From == rename.To }) {
			back = append(back, Rename{From: rename.To, To: rename.From})
		}
	}
	return back.sorted()
}

// undoing adds what it takes to send each of the names back from where the forward renames have put it.
func (r Renames) undoing(forward Renames, names []change.Namespace) Renames {
	back := map[change.Namespace]change.Namespace{}
	for _, rename := range r {
		back[rename.From] = rename.To
	}
	for _, name := range names {
		if copied := forward.Apply(name); r.Apply(copied) != name {
			back[copied] = name
		}
	}
	var all Renames
	for from, to := range back {
		all = append(all, Rename{From: from, To: to})
	}
	return all.sorted()
}
