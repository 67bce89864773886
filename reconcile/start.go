package reconcile

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/selection"
	"pcsm/replicate/sharding"
	"pcsm/replicate/state"
)

// StartOptions shape a new replication.
type StartOptions struct {
	// Include and Exclude stand in for the Config's, unless they are nil.
	Include, Exclude []string
	// DropExisting lets it replace selected target collections that hold documents.
	DropExisting bool
	// KeepExisting takes those collections for copies, saves the documents that differ, and rewrites only them.
	KeepExisting bool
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

	uuid     change.UUID
	listedAt bson.Timestamp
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
	selected.Renames, selected.Where = in.selection.Renames, in.selection.Where
	generation := rand.Text()
	in = in.first()
	err = in.changeOwn(ctx, func(ctx context.Context, c *clusters, d *state.Replication, progress state.Progress) (err error) {
		if d.Plan.Generation == generation {
			return state.ErrUnchanged
		}
		if d.State != Idle && d.State != Finalized {
			return refuse(
				fmt.Sprintf("the target already has a replication, which is %s", d.State),
				"finalize it, or run `pcsm reset`, after which everything is copied again",
			)
		}
		switch dropped, err = in.start(ctx, c, d, progress, generation, selected, options); {
		case err != nil || !options.DropExisting && !options.DryRun:
			return err
		case options.DryRun:
			return state.ErrUnchanged
		case options.Agreed != nil:
			return c.store.SaveConsent(ctx, consentTo(options.Agreed, generation))
		}
		return c.store.SaveConsent(ctx, consentTo(dropped, generation))
	})
	if err != nil || options.DryRun {
		return dropped, err
	}
	if in.config.ProtectTarget {
		err = in.awaitProtection(ctx)
	}
	if err == nil {
		_, err = in.shares(ctx, true)
	}
	return dropped, err
}

func consentTo(dropped []Dropped, generation string) state.Consent {
	consent := state.Consent{Generation: generation}
	for _, d := range dropped {
		consent.Collections, consent.At = append(consent.Collections, d.uuid), d.listedAt
	}
	return consent
}

func (in *Instance) start(ctx context.Context, c *clusters, d *state.Replication, progress state.Progress, generation string, selected selection.Selection, options StartOptions) ([]Dropped, error) {
	if err := c.checkPair(ctx, selected); err != nil {
		return nil, err
	}
	s, err := in.surveyStart(ctx, c, *d, progress, selected, options)
	if err != nil {
		return nil, err
	}
	// What is at stake comes first: the way out of the later refusals is --force, which would also consent to its loss.
	for _, rule := range []func(context.Context) error{
		s.checkDirection, s.checkVersions, s.checkPrivileges, s.checkAbilities, s.checkNames, s.checkNeighbours, s.checkSparesFilteredOut, s.checkContents,
		s.checkSelection, s.checkCollections, s.checkLayout, s.checkUsers, s.checkBlock,
	} {
		if err := rule(ctx); err != nil {
			return nil, err
		}
	}
	sourceShards, targetShards, err := sharding.BothShards(ctx, c.source, c.target)
	if err != nil {
		return nil, err
	}
	firstShare, err := s.firstShare(ctx)
	if err != nil {
		return nil, err
	}
	source := c.source.Info()
	*d = state.Replication{
		State: Running, SourceID: source.ID, SourceName: source.Name, SourceSharded: source.Sharded, SourceIsCopy: s.upstream.suspends(s.listing),
		PauseOnInitialSync: options.PauseOnInitialSync,
		Plan: state.Plan{
			Generation: generation, Selection: firstShare, Layout: c.layout.NotingZonesByName(sourceShards, targetShards),
			DropExisting: options.DropExisting, Forced: options.Force, Earlier: s.earlier, WayBack: s.wayBack,
			Turns: s.turned.Generation, Resumes: s.resumes, KeepExisting: options.KeepExisting, CopyUsers: s.copyUsers, ProtectTarget: in.config.ProtectTarget,
			Delay: *cmp.Or(in.config.Delay, new(time.Duration)), VerifyEvery: in.config.VerifyEvery,
		},
	}
	if err := checkDelayFits(d.Plan); err != nil {
		return nil, err
	}
	if options.KeepExisting {
		d.Plan.Repair.ID = generation
		if d.Plan.Repair.At, err = c.store.Now(ctx); err != nil {
			return nil, err
		}
	}
	if options.DryRun {
		return s.dropped, nil
	}
	for _, note := range s.idle {
		in.log.Warn(note)
	}
	if err := s.settleBlocks(ctx, d); err != nil {
		return nil, err
	}
	return s.dropped, in.introduce(ctx, c)
}
