package catalog

import (
	"fmt"
	"slices"
	"strings"

	"pcsm/replicate/change"
	"pcsm/replicate/selection"
)

// landings knows which collections have which names on the target, so that renames never give two the same.
type landings struct {
	// byName goes by the target's name in lower case, and then by the collection's key.
	byName map[string]map[string]landing
	names  map[string]string
}

type landing struct{ source, target change.Namespace }

func landingOf(c *Collection) landing {
	return landing{source: c.SourceName.Visible(), target: c.TargetName().Visible()}
}

func (l *landings) remove(key string) {
	name := l.names[key]
	if delete(l.byName[name], key); len(l.byName[name]) == 0 {
		delete(l.byName, name)
	}
	delete(l.names, key)
}

func (l *landings) add(key string, own landing) {
	if l.byName == nil {
		l.byName, l.names = map[string]map[string]landing{}, map[string]string{}
	}
	l.remove(key)
	name := strings.ToLower(own.target.String())
	if l.names[key] = name; l.byName[name] == nil {
		l.byName[name] = map[string]landing{}
	}
	l.byName[name][key] = own
}

func (l *landings) check(key string, own landing) error {
	for otherKey, other := range l.byName[strings.ToLower(own.target.String())] {
		switch {
		case otherKey == key || other.source == own.source:
		case other.target == own.target:
			return fmt.Errorf("%s and %s would both be %s on the target", other.source, own.source, own.target)
		case !strings.EqualFold(other.source.String(), own.source.String()):
			return fmt.Errorf("%s and %s would be %s and %s on the target, which differ only in case", other.source, own.source, other.target, own.target)
		}
	}
	return nil
}

// Occupy notes that a collection is about to have its name on the target, unless another has that, or has it in another case.
func (c *Catalog) Occupy(collection *Collection) error {
	if len(c.Selection.Renames) == 0 {
		return nil
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if err := c.landings.check(collection.Key, landingOf(collection)); err != nil {
		return Fault{Namespace: collection.SourceName.Visible(), Err: err}
	}
	c.landings.add(collection.Key, landingOf(collection))
	return nil
}

// CheckLandings is Occupy for all of a source's listing, and for the names of its databases.
func CheckLandings(source []Listed, selected selection.Selection) error {
	if len(selected.Renames) == 0 {
		return nil
	}
	known, databases := &Catalog{Selection: selected}, map[string]string{}
	for _, listed := range slices.DeleteFunc(slices.Clone(source), Listed.Skipped) {
		collection := NewCollection(selected, listed.Namespace, listed.UUID, nil)
		if err := known.Occupy(collection); err != nil {
			return err
		}
		db := collection.TargetName().DB
		if other := databases[strings.ToLower(db)]; other != "" && other != db {
			return Fault{Namespace: listed.Visible(), Err: fmt.Errorf("the target would have the databases %s and %s, which differ only in case", other, db)}
		}
		databases[strings.ToLower(db)] = db
	}
	return nil
}
