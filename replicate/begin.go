package replicate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/continuity"
	"pcsm/replicate/early"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
	"pcsm/replicate/stream"
)

var awaitingListings = activity.Wait{What: "both clusters to list their collections", NeedsTime: true}

// survey is the source's collections, listed at some time between two cluster times.
type survey struct {
	before, after bson.Timestamp
	source        []catalog.Listed
	// target goes by the names that users know there. It lacks what is another replication's.
	target map[change.Namespace]catalog.Listed
}

func (e *Engine) survey(ctx context.Context) (survey, error) {
	now, err := e.Source.Now(ctx)
	if err != nil {
		return survey{}, err
	}
	return e.surveyAfter(ctx, now)
}

func (e *Engine) surveyAfter(ctx context.Context, before bson.Timestamp) (survey, error) {
	var (
		s       = survey{before: before}
		present []catalog.Listed
		others  map[change.Namespace]bool
	)
	group, asking := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if s.source, err = catalog.List(asking, e.Source, e.plan.Selection); err == nil {
			s.after, err = e.Source.Settle(asking)
		}
		return err
	})
	group.Go(func() (err error) {
		if present, err = catalog.List(asking, e.Target, e.plan.Selection.OnTarget()); err == nil {
			others, err = e.claims.Others(asking)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return s, err
	}
	s.target = make(map[change.Namespace]catalog.Listed, len(present))
	for _, listed := range catalog.WithoutOthers(present, s.source, e.plan.Selection, others) {
		s.target[listed.Visible()] = listed
	}
	return s, nil
}

// surveyToCopy is survey before anything is dropped or adopted.
func (e *Engine) surveyToCopy(ctx context.Context) (survey, error) {
	s, err := e.survey(ctx)
	if err != nil {
		return s, err
	}
	return s, e.claimCopies(ctx, s)
}

func (e *Engine) claimCopies(ctx context.Context, s survey) error {
	err := catalog.CheckLandings(s.source, e.plan.Selection)
	if err == nil {
		err = e.claims.Take(ctx, slices.Collect(maps.Keys(catalog.CopyNames(s.source, e.plan.Selection)))...)
	}
	if taken, failed := errors.AsType[state.ClaimFault](err); failed {
		at := slices.IndexFunc(s.source, func(l catalog.Listed) bool { return e.plan.Selection.Renames.Apply(l.Visible()) == taken.Name })
		err = catalog.Blame("copy", s.source[at].Namespace, err)
	}
	return err
}

// begin starts the stream just before a listing, and plans the clone of all that is listed.
func (e *Engine) begin(ctx context.Context) error {
	var (
		s         survey
		evidence  awaitedEvidence
		databases []string
		asking    errgroup.Group
	)
	e.Activity.Await(awaitingListings)
	asking.Go(func() error { return e.load(ctx) })
	asking.Go(func() error { return e.State.Prepare(ctx) })
	asking.Go(func() (err error) { databases, err = catalog.Databases(ctx, e.Source); return err })
	asking.Go(func() error {
		now, err := e.Source.Now(ctx)
		if err != nil {
			return err
		}
		if !e.plan.Adopts() {
			evidence = e.seekEvidence(ctx, now)
		}
		if s, err = e.surveyAfter(ctx, now); err != nil {
			return err
		}
		return e.claimCopies(ctx, s)
	})
	err := asking.Wait()
	// An earlier replication, or an earlier attempt at this one, may have left something.
	if err == nil && (e.State.Checkpoint.Milestones.Generation != "" || len(e.schema.All()) > 0) {
		err = e.succeed(ctx)
	}
	first := beginning{from: s.before}
	if err == nil && e.plan.Adopts() {
		first, err = e.adopt(ctx, s)
	} else if err == nil {
		first.collections, err = e.makeRoom(ctx, s)
	}
	if err == nil && !first.adopting {
		err = e.describeFew(ctx, first.collections)
	}
	if err != nil {
		return fmt.Errorf("begin the replication: %w", err)
	}
	if e.plan.Adopts() {
		evidence = e.seekEvidence(ctx, first.from) // That time was not known before.
	}
	// The last of them commit with the milestones.
	cut := max(0, len(first.collections)-state.PerCommit)
	if err := e.addTasks(ctx, first.collections[:cut], firstAction); err != nil {
		return err
	}
	leftOut := LeftOut(databases)
	e.State.Checkpoint.Milestones = state.Milestones{
		Generation: e.plan.Generation, ListedAt: s.after, LeftOut: leftOut, Adopting: first.adopting, Amendments: len(e.plan.Former), Repair: state.Sweep{Request: first.repair},
	}
	e.Log.Info("beginning the replication", "collections", len(first.collections),
		"notCopied", strings.Join(NotCopied(e.plan, first.collections, leftOut), "; "))
	commit := withTasks(first.collections[cut:], firstAction)
	commit.Catalog.Foreign, commit.Unsettled = slices.Collect(maps.Keys(s.target)), first.unsettled
	e.State.Checkpoint.Unsettled = first.unsettled
	return e.restartAt(ctx, first.from, evidence, commit)
}

// beginning is a new replication's catalog, and where its stream starts.
type beginning struct {
	collections     []*catalog.Collection
	from, unsettled bson.Timestamp
	// adopting says that some copies go on as they are. repair names the request that the others answer, if there is one.
	adopting bool
	repair   string
}

// describeFew spares the first sweep a turn and its commits. Many collections are described in steps that a later run goes on from.
func (e *Engine) describeFew(ctx context.Context, collections []*catalog.Collection) error {
	const few = 32
	if len(collections) > few {
		return nil
	}
	group, asking := errgroup.WithContext(ctx)
	for _, collection := range collections {
		if collection.Phase != catalog.Skipped {
			group.Go(func() error { return e.schema.Describe(asking, collection) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	now, err := e.Source.Settle(ctx)
	for _, collection := range collections {
		collection.SettlesAt = now
	}
	if e.Source.WritesNotes() {
		e.fresh, e.freshSince = now, time.Now() // The first sweep needs no later time.
	}
	return err
}

// firstAction is none for a copy that goes on as it is.
func firstAction(collection *catalog.Collection) state.Action {
	return map[catalog.Phase]state.Action{catalog.Absent: state.Clone, catalog.Stale: state.Repair}[collection.Phase]
}

// succeed ends an earlier replication that no reset has ended.
func (e *Engine) succeed(ctx context.Context) error {
	faults, err := e.letGo(ctx, e.schema.All())
	for _, fault := range faults {
		e.Log.Warn("an earlier replication's copy stays without this", "fault", fault)
	}
	if err == nil {
		err = e.State.Forget(ctx, e.plan.Earlier)
	}
	if err == nil {
		err = e.load(ctx)
	}
	return err
}

// makeRoom returns the new catalog, and leaves in s.target only what is the target's own.
func (e *Engine) makeRoom(ctx context.Context, s survey) ([]*catalog.Collection, error) {
	// Applications may have made a collection since the start was asked for.
	mayDrop := func(occupant catalog.Listed) bool {
		return e.plan.DropExisting && (e.plan.Forced || !e.owners.Promoted(occupant))
	}
	if err := e.dropAgreed(ctx, s.target, mayDrop); err != nil {
		return nil, err
	}
	collections := make([]*catalog.Collection, len(s.source))
	for n, listed := range s.source {
		collections[n] = listed.Collection(e.plan.Selection, s.after)
		name := collections[n].TargetName()
		occupant := s.target[name.Visible()]
		occupant.Namespace = name.Namespace
		collections[n].Replaces = mayDrop(occupant)
		delete(s.target, name.Visible())
	}
	for name, occupant := range s.target {
		if !e.plan.Mirrors(occupant, e.owners, e.Source.Info().ID) {
			continue
		}
		// The source has dropped it since. If it stays, it is a difference.
		if mayDrop(occupant) {
			if err := e.schema.Displace(ctx, occupant); err != nil {
				return nil, err
			}
		}
		delete(s.target, name)
	}
	return collections, nil
}

// addTasks stores the collections, each with its task. The caller then commits the milestone that says it is done.
func (e *Engine) addTasks(ctx context.Context, collections []*catalog.Collection, action func(*catalog.Collection) state.Action) error {
	for some := range slices.Chunk(collections, state.PerCommit) {
		if err := e.State.Commit(ctx, lease.Control, withTasks(some, action)); err != nil {
			return fmt.Errorf("store what is to be swept: %w", err)
		}
	}
	return nil
}

func always(action state.Action) func(*catalog.Collection) state.Action {
	return func(*catalog.Collection) state.Action { return action }
}

func withTasks(collections []*catalog.Collection, actionOf func(*catalog.Collection) state.Action) state.Commit {
	commit := state.Commit{Catalog: catalog.Edit{Changed: collections}}
	for _, collection := range collections {
		if action := actionOf(collection); action != "" && collection.Phase != catalog.Skipped {
			commit.Tasks.Added = append(commit.Tasks.Added, state.NewTask(collection, action))
		}
	}
	return commit
}

type awaitedEvidence func() (continuity.Evidence, error)

// seekEvidence goes on in the background, as it can take a distant source ten round trips.
func (e *Engine) seekEvidence(ctx context.Context, through bson.Timestamp) awaitedEvidence {
	return early.Ask(func() (evidence continuity.Evidence, err error) {
		err = evidence.Renew(ctx, e.Source, through)
		return evidence, err
	})
}

// restartAt adds to a commit the milestones, and a stream that starts after a time.
func (e *Engine) restartAt(ctx context.Context, after bson.Timestamp, await awaitedEvidence, commit state.Commit) error {
	evidence, err := await()
	if err != nil {
		return fmt.Errorf("find the source's last events: %w", err)
	}
	checkpoint := e.State.Checkpoint
	commit.ClearLastEvent = !checkpoint.Evidence.LastEvent.At.IsZero()
	checkpoint.Control = state.Control{Milestones: checkpoint.Milestones, Users: checkpoint.Users, Evidence: evidence}
	start := stream.Batch{End: stream.After(after)}
	checkpoint.Lanes.Begin(start.End, 1, false)
	commit.Lane = checkpoint.Lanes.Advance(0, start).Lane
	return e.commit(ctx, commit)
}

// LeftOut names those of the databases that are taken for another tool's.
func LeftOut(databases []string) string {
	return strings.Join(slices.DeleteFunc(databases, func(db string) bool { return !selection.Bookkeeping(db) }), ", ")
}

// NotCopied names what no replication copies, and those of the collections and databases that this one does not.
func NotCopied(plan state.Plan, collections []*catalog.Collection, leftOut string) []string {
	names := []string{"search indexes", "server and cluster settings"}
	if !plan.CopyUsers {
		names = slices.Insert(names, 0, "users and roles")
	}
	if leftOut != "" {
		names = append(names, leftOut+" (the bookkeeping of Atlas or mongosync)")
	}
	for _, collection := range collections {
		if collection.Phase == catalog.Skipped {
			names = append(names, fmt.Sprintf("%s (%s)", collection.SourceName, collection.SkipReason))
		}
	}
	return names
}
