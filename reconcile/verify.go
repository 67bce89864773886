package reconcile

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
	"pcsm/replicate/sweep"
)

// Verify asks for a comparison of both sides, or of some namespaces, unless that is under way.
func (in *Instance) Verify(ctx context.Context, namespaces ...string) error {
	return in.change(ctx, func(ctx context.Context, c *clusters, d *state.Replication, progress state.Progress) error {
		if d.State != Running && d.State != Finalized {
			return cannot("verify", d)
		}
		if err := checkMayCompare("verify", *d, false); err != nil {
			return err
		}
		if err := c.checkExisting(ctx, *d, progress); err != nil {
			return err
		}
		if err := c.checkReachedNotSwapped(ctx, *d); err != nil {
			return err
		}
		only, err := c.parseOnly(ctx, d.Plan, namespaces)
		if err != nil {
			return err
		}
		if under := d.Plan.Verify; !progress.Verified() && (under.Whole() || under.Only.Equal(only)) {
			return state.ErrUnchanged
		} else if !progress.Verified() {
			only = selection.Selection{} // Someone else is waiting for the other namespaces.
		}
		withdrawPeriodicVerify(d, progress)
		now, err := c.store.Now(ctx)
		d.AskToVerify(state.Request{ID: rand.Text(), At: now, Only: only})
		return err
	})
}

// parseOnly refuses a namespace that neither side has in the selection, as that would pass for equal.
func (c *clusters) parseOnly(ctx context.Context, plan state.Plan, namespaces []string) (selection.Selection, error) {
	only, err := selection.Parse(namespaces, nil)
	if err != nil {
		return only, misuse(err.Error())
	}
	unmatched := slices.Clone(only.Include)
	selected, renamed := plan.Selection.Whole(), selection.Selection{Include: only.Include, Renames: plan.Selection.Renames}
	for _, side := range []*cluster.Cluster{c.source, c.target} {
		if len(unmatched) == 0 {
			break
		}
		listed, namesOf := only, func(ns change.Namespace) []change.Namespace { return []change.Namespace{ns} }
		if side == c.target {
			listed, namesOf = renamed.OnTarget(), selected.Renames.Origins
		}
		listing, err := catalog.List(ctx, side, listed)
		if err != nil {
			return only, err
		}
		for _, l := range listing {
			for _, name := range namesOf(l.Namespace) {
				unmatched = slices.DeleteFunc(unmatched, func(pattern string) bool {
					return selected.Has(name.DB, name.Name) && selection.Matches(pattern, name.DB, name.Name)
				})
			}
		}
	}
	if len(unmatched) > 0 {
		return only, misuse(fmt.Sprintf("%q matches nothing that is replicated", unmatched[0]))
	}
	return only, nil
}

// ListDifferences compares the collections in which a verify has found documents to differ once more, and lists every one. It writes nothing.
func (in *Instance) ListDifferences(ctx context.Context, verified Sweep) (all []Difference, err error) {
	all = slices.DeleteFunc(slices.Clone(verified.Differences), func(d Difference) bool { return d.Kind != state.Catalog })
	if len(verified.Collections) == 0 {
		return all, nil
	}
	ofShares, err := fromShares(ctx, in, func(share *Instance) ([]Difference, error) { return share.listDocuments(ctx, verified) })
	return append(all, slices.Concat(ofShares...)...), err
}

func (in *Instance) listDocuments(ctx context.Context, verified Sweep) (all []Difference, err error) {
	err = in.longCommand(ctx, func(ctx context.Context, c *clusters) error {
		d, progress, err := c.store.ReadBoth(ctx)
		if err != nil {
			return err
		}
		preview := &sweep.Preview{Tally: state.Tally{ListsAll: true}}
		for _, collection := range verified.Collections {
			preview.Only.Include = append(preview.Only.Include, collection.Namespace)
		}
		if !progress.Checkpoint.Milestones.Sealed {
			preview.Since = progress.Checkpoint.Lanes.Position().Through
		}
		found, err := in.preview(ctx, c, d, preview)
		all = slices.DeleteFunc(found.Differences, func(d Difference) bool { return d.Kind == state.Catalog })
		return err
	})
	return all, err
}

func (p *pass) askForPeriodicVerify() error {
	now, err := p.clusters.store.Now(p.ctx)
	if err != nil {
		return err
	}
	return p.term.amend(p.ctx, func(d *state.Replication) error {
		if d.Revision != p.desired.Revision {
			return state.ErrUnchanged
		}
		d.AskToVerify(state.Request{ID: rand.Text(), At: now, Spread: d.Plan.VerifyPeriod()})
		return nil
	})
}

// withdrawPeriodicVerify leaves the next one to begin by the settings as they are now.
func withdrawPeriodicVerify(d *state.Replication, progress state.Progress) {
	if progress.Spreading() {
		d.Plan.Verify, d.Plan.VerifyAskedAt = state.Request{}, time.Time{}
	}
}

func describePeriodicVerify(d state.Replication, progress state.Progress) *PeriodicVerify {
	milestones, period := progress.Checkpoint.Milestones, d.Plan.VerifyPeriod()
	periodic := &PeriodicVerify{EverySeconds: int64(period.Seconds()), LastCompletedAt: milestones.VerifiedAt}
	switch {
	case !d.Plan.Comparable():
		periodic.Impossible = fmt.Sprintf("the delay is over %s, and the source keeps no snapshot of so early a time", state.LongestComparedDelay)
	case period > 0 && milestones.SyncCompleted && d.State == Running:
		periodic.OverdueAt = cmp.Or(milestones.VerifiedAt, clock.Date(milestones.ListedAt)).Add(2 * period)
	}
	return periodic
}
