package reconcile

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"pcsm/replicate"
	"pcsm/replicate/change"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
)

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
	// Agreed, if it is not nil, is what a dry run has shown. Whatever else is in the way is saved before it is dropped.
	Agreed []Dropped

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

	uuid change.UUID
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
			return refuse(
				fmt.Sprintf("the target already has a replication, which is %s", d.State),
				"finalize it, or run `pcsm reset`, after which everything is copied again",
			)
		}
		switch dropped, err = c.start(ctx, d, progress, generation, selected, options); {
		case err != nil || !options.DropExisting && !options.DryRun:
			return err
		case options.DryRun:
			return errUnchanged
		case options.Agreed != nil:
			return replicate.SaveConsent(ctx, c.target, generation, consentTo(options.Agreed))
		}
		return replicate.SaveConsent(ctx, c.target, generation, consentTo(dropped))
	})
	return dropped, err
}

func consentTo(dropped []Dropped) []replicate.Consent {
	consents := make([]replicate.Consent, len(dropped))
	for n, d := range dropped {
		consents[n] = replicate.Consent{UUID: d.uuid, Documents: d.Documents}
	}
	return consents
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
			Generation: generation, Selection: s.selected, Layout: c.layout.NotingZonesByName(sourceShards, targetShards),
			DropExisting: options.DropExisting, Forced: options.Force, Earlier: s.earlier,
		},
	}
	return s.dropped, nil
}
