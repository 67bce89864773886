package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

const measuredAtOnce = 16

// startRules is what both clusters have shown, for the rules that a start must pass.
type startRules struct {
	in       *Instance
	clusters *clusters
	options  StartOptions
	before   state.Replication
	earlier  []state.Past
	upstream upstream
	// selected is that of all shares, and shares is how the way back inherits them.
	selected selection.Selection
	shares   selection.Share
	// others are the desired states in the target's other stores.
	others  map[state.Address]state.Replication
	claimed state.Claimed
	owners  state.Owners
	// wayBack is what was copied from the target to the source, if anything, and inherited says that selected is just that.
	wayBack   *selection.Selection
	inherited bool
	// turned is that replication. resumes says that the target goes on from what it had at its end.
	turned             state.Past
	resumes, copyUsers bool
	// blocked says that the target refuses others' writes already, and mustUnblock that pcsm could not write through that.
	blocked, mustUnblock bool
	// listedAt is a time of the target before its listing, if anything may be dropped.
	listedAt bson.Timestamp
	// unprivileged is what the check of both users' privileges has returned.
	unprivileged error
	// listing is the source's, and present the target's.
	listing, present []catalog.Listed
	// idle describes the patterns that match nothing, once the selection is checked.
	idle []string
	// unable is what the check of the servers' commands has returned.
	unable error
	// dropped is known once the contents are checked.
	dropped []Dropped
}

func (in *Instance) surveyStart(ctx context.Context, c *clusters, d state.Replication, progress state.Progress, selected selection.Selection, options StartOptions) (*startRules, error) {
	up, err := c.readUpstream(ctx)
	if err != nil {
		return nil, err
	}
	s := &startRules{in: in, copyUsers: in.config.CopyUsers, clusters: c, options: options, before: d, earlier: progress.Ended(d.SourceID), upstream: up, selected: selected}
	if last, found := state.LastFrom(up.history, c.target.Info().ID); found {
		if err := s.turn(ctx, last); err != nil {
			return nil, err
		}
	}
	if options.DropExisting {
		if s.listedAt, err = c.target.LastWrite(ctx); err != nil {
			return nil, err
		}
	}
	// It is no failure of the group's, which would hide whether the direction is right.
	var asking sync.WaitGroup
	defer asking.Wait()
	asking.Go(func() { s.unprivileged = c.checkPrivileges(ctx) })
	asking.Go(func() { s.unable = c.checkAbilities(ctx) })
	group, listing := errgroup.WithContext(ctx)
	group.Go(func() (err error) { s.listing, err = catalog.List(listing, c.source, s.selected); return err })
	group.Go(func() error {
		blocked, err := c.target.BlocksWrites(listing)
		s.blocked = blocked == cluster.Yes || blocked == cluster.Unknown && s.recordedBlock() != nil
		return err
	})
	group.Go(func() (err error) {
		s.present, err = catalog.List(listing, c.target, s.selected.OnTarget())
		return err
	})
	group.Go(func() (err error) { s.owners, err = c.store.ReadOwners(listing, s.earlier); return err })
	group.Go(func() (err error) { s.claimed, err = c.store.ReadClaimed(listing); return err })
	group.Go(func() error {
		stores, err := c.store.Others(listing)
		if err == nil {
			s.others, err = readAll(listing, stores)
		}
		return err
	})
	err = group.Wait()
	s.present = catalog.WithoutOthers(s.present, s.listing, s.selected, s.claimed.ByOthers())
	return s, err
}

// firstShare is the selection to store: the whole one, unless the replication is partitioned.
func (s *startRules) firstShare(ctx context.Context) (selection.Selection, error) {
	switch count, first := s.in.partition.Count, s.selected; count {
	case 0, s.shares.Count:
		first.Share = s.shares
		return first, nil
	case 1:
		return first, nil
	default:
		return s.clusters.divide(ctx, first, s.listing, count)
	}
}

func (s *startRules) checkNames(ctx context.Context) error {
	return s.clusters.checkNames(ctx, s.selected, s.listing)
}

func (s *startRules) checkDirection(context.Context) error {
	tolerated := promotedCopy
	if s.options.unasked {
		tolerated = unrelated
	} else if s.options.Force {
		tolerated = abandonedCopy
	}
	return s.clusters.checkDirection(s.before, s.upstream, tolerated)
}

func (s *startRules) checkVersions(context.Context) error {
	return s.clusters.checkVersions(s.wayBack != nil)
}

func (s *startRules) checkUsers(ctx context.Context) error {
	if !s.copyUsers {
		return nil
	}
	err := s.clusters.checkMayCopyUsers(ctx)
	// The way back does not depend on a setting that it has only inherited.
	if errors.Is(err, ErrNeedsPerson) && !s.in.config.CopyUsers {
		s.in.log.Warn("users and roles are not copied back: " + err.Error())
		s.copyUsers, err = false, nil
	}
	return err
}

func (s *startRules) checkAbilities(context.Context) error { return s.unable }

func (s *startRules) checkCollections(ctx context.Context) error {
	return cmp.Or(s.clusters.checkQueries(ctx, s.selected), s.clusters.checkCollections(ctx, s.selected, s.listing))
}

func (s *startRules) checkPrivileges(context.Context) error { return s.unprivileged }

func (s *startRules) checkSelection(ctx context.Context) error {
	if s.inherited && len(s.listing) > 0 {
		return nil
	}
	var err error
	if s.idle, err = s.clusters.checkSelects(ctx, s.selected, s.listing, s.options.AllowEmpty); err != nil || s.wayBack != nil {
		return err
	}
	idle, err := checkApply(s.selected, s.listing, s.options.AllowEmpty)
	s.idle = append(s.idle, idle...)
	return err
}

func (s *startRules) checkLayout(ctx context.Context) error {
	return s.clusters.checkLayout(ctx, s.selected, s.listing, s.options.AllowEmpty)
}

// checkContents refuses to drop what nobody has agreed to lose.
func (s *startRules) checkContents(ctx context.Context) error {
	if s.selected.AmongOthers && s.options.DropExisting {
		return refuse("the target has the documents that --where left out, and --drop-existing would destroy them", "leave it out")
	}
	owners := s.owners
	doomed, err := s.listDropped(ctx, owners)
	if err != nil {
		return err
	}
	if s.resumes = !s.options.DropExisting && len(s.present) > 0 && s.turnsLatest(); s.resumes {
		s.dropped = nil
		return s.checkResumes(ctx, doomed)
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
	if s.options.KeepExisting {
		if s.dropped = nil; len(promoted) > 0 && !s.options.Force {
			return refuse("the target has been finalized, and a new replication would undo all that its applications have written since, in "+some(promoted),
				"for the way back, swap source and target; otherwise --force saves those documents in "+displaced.Namespace+", and replaces them")
		}
		return nil
	}
	if len(promoted) > 0 && (!s.options.Force || !s.options.DropExisting) {
		fix := "exclude these, or if nothing in them is needed, agree to their loss with --force beside --drop-existing on the command line"
		if s.wayBack == nil {
			fix = "for the way back, swap source and target; otherwise " + fix
		}
		return refuse(
			"the target has been finalized, and a new replication would destroy all that its applications have written since, in "+some(promoted),
			fix,
		)
	}
	if last, back := state.LastFrom(s.upstream.history, s.clusters.target.Info().ID); back && !s.options.Force {
		others := slices.DeleteFunc(doomed, func(l catalog.Listed) bool { return owners.CopiedFrom(l, s.clusters.source.Info().ID) })
		if err := s.clusters.checkWayBack(ctx, last, others); err != nil {
			return err
		}
	}
	var suspicion error
	if s.options.unasked || len(full) > 0 && !s.options.DropExisting {
		suspicion = s.clusters.checkSourceIsLarger(ctx, s.listing, s.present)
	}
	if len(full) == 0 || s.options.DropExisting {
		return suspicion
	}
	cause := "a new replication would overwrite documents on the target, in " + some(full)
	if objection, larger := errors.AsType[Verdict](suspicion); larger {
		cause = objection.Cause + ", and " + cause
	}
	return refuse(cause, "check that source and target are not swapped; then exclude these, or run `pcsm start --keep-existing`, which saves and rewrites what differs, "+
		"or `pcsm start --drop-existing`, which deletes their documents for good")
}

// listDropped fills in dropped, and returns the same as they are listed.
func (s *startRules) listDropped(ctx context.Context, owners state.Owners) ([]catalog.Listed, error) {
	coming := catalog.CopyNames(s.listing, s.selected)
	doomed := slices.DeleteFunc(slices.Clone(s.present), func(l catalog.Listed) bool {
		gone := s.options.DropExisting && state.Plan{WayBack: s.wayBack}.Mirrors(l, owners, s.clusters.source.Info().ID)
		return !coming[l.Visible()] && !gone
	})
	s.dropped = make([]Dropped, len(doomed))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(measuredAtOnce)
	for n, listed := range doomed {
		group.Go(func() (err error) {
			s.dropped[n] = Dropped{Namespace: listed.Visible().String(), Promoted: owners.Promoted(listed), uuid: listed.UUID, listedAt: s.listedAt}
			s.dropped[n].Documents, err = listed.Documents(ctx, s.clusters.target)
			restartTimeout(ctx)
			return err
		})
	}
	return doomed, group.Wait()
}
