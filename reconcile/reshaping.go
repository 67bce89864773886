package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

// The rules in this file are for --rename and --where. They write nothing.

// checkNames refuses renames that would give two collections one name, or names that differ only in case.
func (c *clusters) checkNames(ctx context.Context, selected selection.Selection, listing []catalog.Listed) error {
	const fix = "correct --rename, or exclude one of them"
	if len(selected.Renames) == 0 {
		return nil
	}
	if err := catalog.CheckLandings(listing, selected); err != nil {
		return refuse(err.Error(), fix)
	}
	databases, err := catalog.Databases(ctx, c.target)
	for name := range catalog.CopyNames(listing, selected) {
		if at := slices.IndexFunc(databases, func(db string) bool { return db != name.DB && strings.EqualFold(db, name.DB) }); at >= 0 {
			return refuse(fmt.Sprintf("the target has the database %s, from which %s differs only in case", databases[at], name.DB), "correct --rename")
		}
	}
	return err
}

// checkApply refuses a rename or a query that applies to nothing, unless that is allowed: a slip would copy too much, or to the wrong name.
func checkApply(selected selection.Selection, listing []catalog.Listed, allowEmpty bool) (idle []string, err error) {
	note := func(flag, pattern string) {
		if !slices.ContainsFunc(listing, func(l catalog.Listed) bool { return selection.Matches(pattern, l.DB, l.Name) }) {
			idle = append(idle, fmt.Sprintf("%s %q matches nothing that is selected on the source", flag, pattern))
		}
	}
	for _, rename := range selected.Renames {
		note("--rename", rename.From.String())
	}
	for _, where := range selected.Where {
		note("--where", where.Pattern)
	}
	if len(idle) > 0 && !allowEmpty {
		return nil, refuse(idle[0], "correct it, or add --force to `pcsm start` if it is for what is created later")
	}
	return idle, nil
}

// checkQueries lets both servers object. The target is asked too, since the way back reads from there.
func (c *clusters) checkQueries(ctx context.Context, selected selection.Selection) error {
	for _, where := range selected.Where {
		for _, side := range []*cluster.Cluster{c.source, c.target} {
			err := where.Query.Check(ctx, side)
			if err != nil && !transient(err) && !errors.Is(err, context.Canceled) {
				return refuse(fmt.Sprintf("the query for %s is refused: %v", where.Pattern, err), "correct --where")
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// checkDelayFits refuses a delay under which no document could enter a query: that takes a snapshot of the time at which the target stands.
func checkDelayFits(plan state.Plan) error {
	if len(plan.Selection.Where) == 0 || plan.Comparable() {
		return nil
	}
	return refuse(fmt.Sprintf("--where allows a --delay of at most %s, as the source keeps no older snapshot", state.LongestComparedDelay), "shorten the delay")
}

// checkSparesFilteredOut keeps a way back within one cluster, which would be an ordinary replication, from replacing what a query left out.
func (s *startRules) checkSparesFilteredOut(context.Context) error {
	if !s.clusters.isOneCluster() || s.options.Force {
		return nil
	}
	var filtered []selection.Selection
	for _, past := range s.earlier {
		filtered = append(filtered, past.Selection)
	}
	for _, d := range s.others {
		filtered = append(filtered, d.Plan.Selection)
		for _, past := range d.Plan.Earlier {
			filtered = append(filtered, past.Selection)
		}
	}
	coming := catalog.CopyNames(s.listing, s.selected)
	for _, listed := range s.present {
		hasOthers := func(selected selection.Selection) bool {
			matches := func(where selection.Where) bool { return selection.Matches(where.Pattern, listed.DB, listed.Name) }
			return selected.Whole().Has(listed.DB, listed.Name) && slices.ContainsFunc(selected.Where, matches)
		}
		if coming[listed.Visible()] && slices.ContainsFunc(filtered, hasOthers) {
			return refuse(listed.Visible().String()+" has the documents that --where left out, and within one cluster there is no way back that spares them",
				"correct --rename; --force replaces them")
		}
	}
	return nil
}
