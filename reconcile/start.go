package reconcile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
)

const measuredAtOnce = 16

// StartOptions shape a new replication.
type StartOptions struct {
	// Include and Exclude stand in for the Config's, unless they are nil.
	Include, Exclude []string
	// DropExisting lets it replace selected target collections that hold documents.
	DropExisting bool
	// AllowEmpty allows a selection that matches nothing yet.
	AllowEmpty bool
	// Force is a person's consent, given for this start alone, to replace what the target's applications may have written.
	Force              bool
	PauseOnInitialSync bool
	// DryRun only says what would be dropped.
	DryRun bool

	// unasked says that an invocation begins it by itself.
	unasked bool
}

// Dropped is a collection or view of the target that a new replication drops.
type Dropped struct {
	Namespace string `json:"namespace"`
	// Documents is the server's estimate. Of a time series, it counts buckets.
	Documents int64 `json:"documents"`
	// Promoted says that it has been finalized, and so belongs to the target's applications.
	Promoted bool `json:"promoted"`
}

func (d Dropped) String() string {
	return fmt.Sprintf("%s (%s)", d.Namespace, english.Plural(int(d.Documents), "document", ""))
}

// Start asks for a new replication, on a target that is idle or finalized. It returns what that drops, in the order of the names.
func (in *Instance) Start(ctx context.Context, options StartOptions) (dropped []Dropped, err error) {
	if options.Include == nil {
		options.Include = in.config.Include
	}
	if options.Exclude == nil {
		options.Exclude = in.config.Exclude
	}
	selected, err := selection.Parse(options.Include, options.Exclude)
	if err != nil {
		return nil, misuse(err.Error())
	}
	// A script's unset variable must not widen the selection to everything.
	if len(options.Include) > 0 && len(selected.Include) == 0 {
		return nil, misuse("the namespaces to include name nothing; leave them out to replicate everything")
	}
	generation := rand.Text()
	err = in.change(ctx, func(ctx context.Context, c *clusters, d *desired, progress replicate.Progress) (err error) {
		if d.Plan.Generation == generation {
			return errUnchanged
		}
		if d.State != Idle && d.State != Finalized {
			return refusal{
				fmt.Sprintf("the target already has a replication, which is %s", d.State),
				"finalize it, or run `pcsm reset`, after which everything is copied again",
			}
		}
		if dropped, err = c.start(ctx, d, progress, generation, selected, options); err == nil && options.DryRun {
			return errUnchanged
		}
		return err
	})
	return dropped, err
}

func (c *clusters) start(ctx context.Context, d *desired, progress replicate.Progress, generation string, selected selection.Selection, options StartOptions) ([]Dropped, error) {
	if err := c.checkPair(ctx); err != nil {
		return nil, err
	}
	s, err := c.surveyStart(ctx, *d, progress, selected, options)
	if err != nil {
		return nil, err
	}
	for _, rule := range []func(context.Context) error{s.checkDirection, c.checkPrivileges, s.checkSelection, s.checkLayout, s.checkContents} {
		if err := rule(ctx); err != nil {
			return nil, err
		}
	}
	sourceShards, targetShards, err := sharding.BothShards(ctx, c.source, c.target)
	if err != nil {
		return nil, err
	}
	source := c.source.Info()
	*d = desired{
		State: Running, SourceID: source.ID, SourceName: source.Name, SourceSharded: source.Sharded, SourceIsCopy: s.upstream.suspends(s.listing),
		PauseOnInitialSync: options.PauseOnInitialSync,
		Plan: replicate.Plan{
			Generation: generation, Selection: s.selected, Wishes: c.wishes.NotingNamesakes(sourceShards, targetShards),
			DropExisting: options.DropExisting, Forced: options.Force, Earlier: s.earlier,
		},
	}
	return s.dropped, nil
}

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
		return refusal{
			"the target has been finalized, and a new replication would destroy all that its applications have written since, in " + some(promoted),
			"for the way back, swap source and target; otherwise exclude these, or if nothing in them is needed, agree to their loss with " +
				"--force beside --drop-existing on the command line",
		}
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
	if objection, larger := errors.AsType[refusal](suspicion); larger {
		cause = objection.cause + ", and " + cause
	}
	return refusal{cause, "check that source and target are not swapped; then exclude these, or run `pcsm start --drop-existing`, which deletes their documents for good"}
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
			s.dropped[n] = Dropped{Namespace: listed.Visible().String(), Promoted: owners.Promoted(listed)}
			s.dropped[n].Documents, err = listed.Documents(ctx, s.target)
			return err
		})
	}
	return doomed, group.Wait()
}
