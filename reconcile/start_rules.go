package reconcile

import (
	"context"
	"errors"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/selection"
)

const measuredAtOnce = 16

// newReplication is what the rules for a start go by.
type newReplication struct {
	*clusters
	options  StartOptions
	before   desired
	earlier  []replicate.Past
	upstream upstream
	selected selection.Selection
	// listing is the source's, and present the target's.
	listing, present []catalog.Listed
	// dropped is known once the contents are checked.
	dropped []Dropped
}

func (c *clusters) surveyStart(ctx context.Context, d desired, progress replicate.Progress, selected selection.Selection, options StartOptions) (*newReplication, error) {
	up, err := c.readUpstream(ctx)
	if err != nil {
		return nil, err
	}
	// The way back takes only what was copied: the rest of the old source is not the new one's.
	if last, found := replicate.LastFrom(up.history, c.target.Info().ID); found {
		selected = selected.Or(last.Selection)
	}
	s := &newReplication{clusters: c, options: options, before: d, earlier: progress.Ended(d.SourceID), upstream: up, selected: selected}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { s.listing, err = catalog.List(ctx, c.source, selected); return err })
	group.Go(func() (err error) { s.present, err = catalog.List(ctx, c.target, selected); return err })
	return s, group.Wait()
}

func (s *newReplication) checkDirection(context.Context) error {
	switch {
	case s.options.unasked:
		return s.checkNeverCopied(s.before, s.upstream)
	case s.options.Force:
		return s.checkNotReversed(s.upstream)
	}
	return s.clusters.checkDirection(s.before, s.upstream)
}

func (s *newReplication) checkSelection(ctx context.Context) error {
	if s.options.AllowEmpty {
		return nil
	}
	return s.checkSelects(ctx, s.selected, s.listing)
}

func (s *newReplication) checkLayout(ctx context.Context) error {
	return s.clusters.checkLayout(ctx, s.selected, s.listing, s.options.AllowEmpty)
}

// checkContents refuses to drop what nobody has agreed to lose.
func (s *newReplication) checkContents(ctx context.Context) error {
	owners, err := replicate.LoadOwners(ctx, s.target, s.earlier)
	if err != nil {
		return err
	}
	doomed, err := s.listDropped(ctx, owners)
	if err != nil {
		return err
	}
	var promoted, full []string
	for _, dropped := range s.dropped {
		if dropped.Promoted {
			promoted = append(promoted, dropped.String())
		}
		if dropped.Documents > 0 {
			full = append(full, dropped.String())
		}
	}
	if len(promoted) > 0 && !(s.options.Force && s.options.DropExisting) {
		return refuse(
			"the target has been finalized, and a new replication would destroy all that its applications have written since, in "+some(promoted),
			"for the way back, swap source and target; otherwise exclude these, or if nothing in them is needed, agree to their loss with "+
				"--force beside --drop-existing on the command line",
		)
	}
	if last, back := replicate.LastFrom(s.upstream.history, s.target.Info().ID); back && !s.options.Force {
		others := slices.DeleteFunc(doomed, func(l catalog.Listed) bool { return owners.CopiedFrom(l, s.source.Info().ID) })
		if err := s.checkWayBack(ctx, last, others); err != nil {
			return err
		}
	}
	var suspicion error
	if s.options.unasked || len(full) > 0 && !s.options.DropExisting {
		suspicion = s.checkSourceIsLarger(ctx, s.listing, s.present)
	}
	if len(full) == 0 || s.options.DropExisting {
		return suspicion
	}
	cause := "a new replication would overwrite documents on the target, in " + some(full)
	if objection, larger := errors.AsType[Verdict](suspicion); larger {
		cause = objection.Cause + ", and " + cause
	}
	return refuse(cause, "check that source and target are not swapped; then exclude these, or run `pcsm start --drop-existing`, which deletes their documents for good")
}

// listDropped fills in dropped, and returns the same as they are listed.
func (s *newReplication) listDropped(ctx context.Context, owners replicate.Owners) ([]catalog.Listed, error) {
	coming := make(map[change.Namespace]bool, len(s.listing))
	for _, listed := range s.listing {
		coming[listed.Visible()] = listed.Collection(bson.Timestamp{}).Skipped == ""
	}
	doomed := slices.DeleteFunc(slices.Clone(s.present), func(l catalog.Listed) bool {
		return !coming[l.Visible()] && !(s.options.DropExisting && owners.CopiedFrom(l, s.source.Info().ID))
	})
	s.dropped = make([]Dropped, len(doomed))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(measuredAtOnce)
	for n, listed := range doomed {
		group.Go(func() (err error) {
			s.dropped[n] = Dropped{Namespace: listed.Visible().String(), Promoted: owners.Promoted(listed), uuid: listed.UUID}
			s.dropped[n].Documents, err = listed.Documents(ctx, s.target)
			noteStep(ctx)
			return err
		})
	}
	return doomed, group.Wait()
}
