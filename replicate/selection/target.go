package selection

import (
	"slices"
	"strings"

	"pcsm/replicate/change"
)

// This file has a selection as the target sees it.

// HasCopy says that a name of the target is one that the selection would copy to.
func (s Selection) HasCopy(onTarget change.Namespace) bool {
	// On the way back, another name that would land there can be another share's.
	for _, r := range s.Renames {
		if !r.ofDatabase() && r.To == Visible(onTarget) && s.Whole().Has(r.From.DB, r.From.Name) {
			return s.Has(r.From.DB, r.From.Name)
		}
	}
	return slices.ContainsFunc(s.Renames.Origins(onTarget), func(origin change.Namespace) bool { return s.Has(origin.DB, origin.Name) })
}

func (s Selection) reachesCopies(db string) bool {
	return s.Renames.Database(db) == db && s.Reaches(db) ||
		slices.ContainsFunc(s.Renames, func(r Rename) bool { return r.To.DB == db && s.Reaches(r.From.DB) })
}

// OnTarget selects the names that HasCopy does.
func (s Selection) OnTarget() Selection {
	if len(s.Renames) == 0 {
		return s
	}
	return Selection{Within: &s}
}

// Reversed is the selection of the way back. names are those of the selected collections that the old source has.
func (s Selection) Reversed(names []change.Namespace) Selection {
	back := s
	if len(s.Renames) > 0 {
		renames := s.Renames.swapped()
		if s.Turned {
			renames = s.Within.Renames // These are the user's own.
		}
		back.Include, back.Exclude, back.Within, back.Renames, back.Turned = nil, nil, new(s.Whole()), renames.undoing(s.Renames, names), !s.Turned
	}
	back.AmongOthers = len(s.Where) > 0
	return back
}

// Disjoint says that no copy can have a selected name, as source and target need in order to be one cluster.
func (s Selection) Disjoint() bool {
	stays := func(pattern string) bool {
		name := change.ParseNamespace(pattern)
		return s.Renames.Database(name.DB) == name.DB && (strings.Contains(pattern, "*") || s.Renames.Apply(name) == name)
	}
	landsInside := func(r Rename) bool {
		return r.ofDatabase() && s.Reaches(r.To.DB) || !r.ofDatabase() && s.Whole().Has(r.To.DB, r.To.Name)
	}
	return len(s.Include) > 0 && !slices.ContainsFunc(s.Include, stays) && !slices.ContainsFunc(s.Renames, landsInside)
}

// Unrenamed leaves out each database that a rename touches. Its users' privileges would name other data on the target.
func (s Selection) Unrenamed() Selection {
	for _, rename := range s.Renames {
		s.Exclude = append(slices.Clone(s.Exclude), rename.From.DB+".*", rename.To.DB+".*")
	}
	return s.Whole()
}
