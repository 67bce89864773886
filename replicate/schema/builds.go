package schema

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
)

const (
	// A server runs three builds at once by default. With all taken, even the index of an empty collection would wait, and the stream with it.
	mostBuilds = 2
	buildPoll  = 50 * time.Millisecond
	watchEvery = 250 * time.Millisecond
	// abortsPerFailure is how often a build may be aborted on the target before a person must look.
	abortsPerFailure = 3
)

var (
	// ErrBuilding means that a schema change must wait for an index build.
	ErrBuilding = errors.New("waiting for an index build")
	// ErrBuildAborted means that to start a build once more is of no use.
	ErrBuildAborted = errors.New("the target's log says why")

	errBuildVanished = errors.New("it ended while no run was watching")
)

// builds runs index builds beside the stream. Only the stream's goroutine starts and collects
// them, so none can start between a schema change's check and the change itself.
type builds struct {
	running  map[string]*build
	finished chan *build
}

// build is the work on one collection, which can be several of the server's builds.
type build struct {
	// of is the collection as it was at the start, and latest as the stream has it now.
	of     catalog.Collection
	latest atomic.Pointer[catalog.Collection]
	count  int
	// seen names the indexes that the server was last seen to be building.
	seen atomic.Pointer[[]string]
	// cancelled says that pcsm has aborted it.
	cancelled atomic.Bool
	err       error
}

func newBuilds() builds {
	return builds{running: map[string]*build{}, finished: make(chan *build, mostBuilds)}
}

// StartBuilds starts what it can. The stream stands at through, and copying says which collections still await documents.
func (e *Editor) StartBuilds(ctx context.Context, through bson.Timestamp, copying func(key string) bool) {
	free := mostBuilds
	for _, b := range e.builds.running {
		free -= b.count
	}
	pending := e.AwaitingIndexes()
	for key, collection := range pending {
		if free == 0 {
			return
		}
		if e.builds.running[key] != nil || copying(key) || collection.SettlesAt.After(through) {
			continue
		}
		b := &build{of: *collection, count: max(1, min(len(collection.Indexes), free/len(pending)))}
		b.latest.Store(new(*collection))
		e.builds.running[key], free = b, free-b.count
		go func() {
			watching, stop := context.WithCancel(ctx)
			var watcher sync.WaitGroup
			watcher.Go(func() { e.watch(watching, b) })
			b.err = e.BuildIndexes(ctx, &b.of, b.count)
			stop()
			watcher.Wait()
			e.builds.finished <- b
		}()
	}
}

// watch notes what the server is building, and aborts the builds of indexes that the source has dropped.
func (e *Editor) watch(ctx context.Context, b *build) {
	for clock.Sleep(ctx, watchEvery); ctx.Err() == nil; clock.Sleep(ctx, watchEvery) {
		collection := b.latest.Load()
		name := collection.TargetName()
		_, running, err := catalog.ListBuilds(ctx, e.Target, name.Namespace)
		var seen []string
		for _, indexes := range running {
			var names []string
			for _, index := range indexes {
				names = append(names, index.Name())
			}
			if !slices.ContainsFunc(indexes, collection.Unwanted) {
				seen = append(seen, names...)
				continue
			}
			// A server aborts a build only as a whole. Its other indexes are built again.
			e.log.Info("cancelling the build of an index that the source has dropped", "namespace", collection.String(), "indexes", names)
			b.cancelled.Store(true)
			err = errors.Join(err, e.alter(ctx, name.DB, pinned("dropIndexes", name, collection.Target).With(bson.M{"index": names})))
		}
		if slices.Sort(seen); err == nil {
			b.seen.Store(&seen)
		} else {
			e.log.Debug("could not look after an index build", "namespace", collection.String(), "error", err)
		}
	}
}

// current returns the catalog's entry, or nil if the copy has been dropped since, which aborts its build.
func (e *Editor) current(b *build) *catalog.Collection {
	if current := e.Get(b.of.Key); current != nil && current.OnTarget() && current.Target == b.of.Target {
		return current
	}
	return nil
}

// CollectBuilds returns the edit that records how the builds stand, waiting up to wait for one to finish.
// The edit is to be committed even with an error.
func (e *Editor) CollectBuilds(wait time.Duration) (edit catalog.Edit, err error) {
	if len(e.builds.running) == 0 {
		return edit, nil
	}
	if len(e.builds.finished) > 0 || wait > 0 {
		select {
		case b := <-e.builds.finished:
			delete(e.builds.running, b.of.Key)
			if current := e.current(b); current != nil {
				edit.Changed, err = append(edit.Changed, current), e.judge(b, current)
			}
		case <-time.After(max(wait, buildPoll)):
		}
	}
	for _, b := range e.builds.running {
		if current := e.current(b); current != nil {
			b.latest.Store(new(*current))
			if seen := b.seen.Load(); seen != nil && !slices.Equal(*seen, current.Building) {
				current.Building, edit.Changed = *seen, append(edit.Changed, current)
			}
		}
	}
	return edit, err
}

// judge notes in the catalog's entry how a build has ended.
func (e *Editor) judge(b *build, current *catalog.Collection) error {
	const interrupted = 11601
	overtaken := b.cancelled.Load() || !slices.EqualFunc(current.Indexes, b.of.Indexes, slices.Equal) || !reflect.DeepEqual(current.Deferred, b.of.Deferred)
	switch {
	case overtaken:
		current.Building = nil // The next build goes by the source's later changes.
	case b.err == nil:
		current.EndBuilds()
	case errors.Is(b.err, errBuildVanished) || cluster.HasCode(b.err, cluster.IndexBuildAborted, interrupted):
		current.Building, current.AbortedBuilds = nil, current.AbortedBuilds+1
		if current.AbortedBuilds%abortsPerFailure == 0 {
			return catalog.Fault{Namespace: current.SourceName.Visible(), Err: fmt.Errorf(
				"the build of the indexes of %s has been aborted %d times: %w", current, current.AbortedBuilds, ErrBuildAborted)}
		}
		e.log.Warn("an index build was aborted on the target, and starts again", "namespace", current.String(), "times", current.AbortedBuilds, "error", b.err)
	default:
		return catalog.Blame("build the indexes of", current.SourceName.Namespace, catalog.AsDrift(b.err))
	}
	return nil
}

// checkNoBuild returns ErrBuilding while this process, or an earlier one, has a build running on the copy.
func (e *Editor) checkNoBuild(ctx context.Context, collection *catalog.Collection) error {
	if e.builds.running[collection.Key] != nil {
		return ErrBuilding
	}
	if !collection.OnTarget() || !collection.IndexesPending {
		return nil
	}
	_, building, err := e.targetIndexes(ctx, collection)
	if building {
		return ErrBuilding
	}
	if cluster.HasCode(err, cluster.NamespaceNotFound) {
		return nil // Renamed by an attempt that was never committed.
	}
	return err
}

// targetIndexes is ListIndexes, to which a build that waits for its turn does not show.
func (e *Editor) targetIndexes(ctx context.Context, collection *catalog.Collection) (finished []catalog.Spec, building bool, err error) {
	name := collection.TargetName()
	// This goes first, so that a build that begins between the two is seen. It takes no privilege: all instances share a user.
	waiting, err := e.Target.All(ctx, "admin", cluster.Command("aggregate", 1).With(bson.M{"cursor": bson.M{}, "pipeline": []bson.M{
		{"$currentOp": bson.M{"localOps": true}},
		{"$match": bson.M{"command.createIndexes": name.Name, "ns": bson.M{"$in": bson.A{name.String(), name.DB + ".$cmd"}}}},
	}}))
	if err != nil && !cluster.Denied(err) {
		return nil, false, err
	}
	finished, building, err = catalog.ListIndexes(ctx, e.Target, collection.TargetName().Namespace)
	return collection.WithoutParking(finished), building || len(waiting) > 0, err
}

// awaitBuilds returns the copy's indexes once an earlier invocation's builds are over. To ask for
// the same indexes would wait as well, but on the server, where each invocation would leave one more waiting.
func (e *Editor) awaitBuilds(ctx context.Context, collection *catalog.Collection) ([]catalog.Spec, error) {
	for ; ; clock.Sleep(ctx, buildPoll) {
		if have, building, err := e.targetIndexes(ctx, collection); err != nil || !building {
			return have, err
		}
	}
}
