package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
)

const (
	// A server runs three builds at once by default. With all taken, even the index of an empty collection would wait, and the stream with it.
	mostBuilds = 2
	buildPoll  = 50 * time.Millisecond
)

// ErrBuilding means that a schema change must wait for an index build.
var ErrBuilding = errors.New("waiting for an index build")

// builds runs index builds beside the stream. Only the stream's goroutine starts and collects
// them, so none can start between a schema change's check and the change itself.
type builds struct {
	pending map[string]*Collection
	// running is how many builds each collection has.
	running  map[string]int
	finished chan build
}

type build struct {
	// of is the collection as it was when the build started.
	of  Collection
	err error
}

func newBuilds() builds {
	return builds{pending: map[string]*Collection{}, running: map[string]int{}, finished: make(chan build, mostBuilds)}
}

func (b *builds) track(collection *Collection) {
	if collection.IndexesPending {
		b.pending[collection.Key] = collection
	} else {
		delete(b.pending, collection.Key)
	}
}

// IndexesPending counts the collections that still lack indexes.
func (c *Catalog) IndexesPending() int { return len(c.builds.pending) }

// StartBuilds starts what it can. The stream stands at through, and copying says which collections still await documents.
func (c *Catalog) StartBuilds(ctx context.Context, through bson.Timestamp, copying func(key string) bool) {
	free := mostBuilds
	for _, count := range c.builds.running {
		free -= count
	}
	for key, collection := range c.builds.pending {
		if free == 0 {
			return
		}
		if c.builds.running[key] > 0 || copying(key) || collection.SettlesAt.After(through) {
			continue
		}
		started, share := *collection, max(1, min(len(collection.Indexes), free/len(c.builds.pending)))
		c.builds.running[key], free = share, free-share
		go func() { c.builds.finished <- build{of: started, err: c.BuildIndexes(ctx, &started, share)} }()
	}
}

// CollectBuilds returns the edit that records the builds that have finished, waiting up to patience for the first.
func (c *Catalog) CollectBuilds(patience time.Duration) (Edit, error) {
	var edit Edit
	for len(c.builds.running) > 0 {
		if len(c.builds.finished) == 0 && (patience == 0 || len(edit.Changed) > 0) {
			break
		}
		var done build
		select {
		case done = <-c.builds.finished:
		case <-time.After(max(patience, time.Millisecond)):
			return edit, nil
		}
		delete(c.builds.running, done.of.Key)
		current := c.Get(done.of.Key)
		if current == nil || !current.Created || current.Target != done.of.Target {
			continue // Dropped meanwhile, which is what aborted the build.
		}
		if done.err != nil {
			return edit, fmt.Errorf("build the indexes of %s: %w", current.Visible(), AsDrift(done.err))
		}
		if slices.EqualFunc(current.Indexes, done.of.Indexes, slices.Equal) {
			current.IndexesPending = false
			edit.Changed = append(edit.Changed, current)
		}
	}
	return edit, nil
}

// checkNoBuild returns ErrBuilding while this process, or an earlier one, has a build running on the twin.
func (c *Catalog) checkNoBuild(ctx context.Context, collection *Collection) error {
	if c.builds.running[collection.Key] > 0 {
		return ErrBuilding
	}
	if !collection.Created || !collection.IndexesPending {
		return nil
	}
	_, building, err := c.targetIndexes(ctx, collection)
	if building {
		return ErrBuilding
	}
	if cluster.HasCode(err, cluster.NamespaceNotFound) {
		return nil // Renamed by an attempt that was never committed.
	}
	return err
}

// targetIndexes is listIndexes, to which a build that waits for its turn does not show.
func (c *Catalog) targetIndexes(ctx context.Context, collection *Collection) (finished []Spec, building bool, err error) {
	// This goes first, so that a build that begins between the two is seen. It takes no privilege: all instances share a user.
	waiting, err := c.Target.All(ctx, "admin", cluster.Command("aggregate", 1).With(bson.M{"cursor": bson.M{}, "pipeline": []bson.M{
		{"$currentOp": bson.M{"localOps": true}},
		{"$match": bson.M{"command.createIndexes": collection.Name, "ns": bson.M{"$in": bson.A{collection.String(), collection.DB + ".$cmd"}}}},
	}}))
	if err != nil && !cluster.Denied(err) {
		return nil, false, err
	}
	finished, building, err = listIndexes(ctx, c.Target, collection.Namespace)
	return finished, building || len(waiting) > 0, err
}

// awaitBuilds returns the twin's indexes once an earlier invocation's builds are over. To ask for
// the same indexes would wait as well, but on the server, where each invocation would leave one more waiting.
func (c *Catalog) awaitBuilds(ctx context.Context, collection *Collection) ([]Spec, error) {
	for ; ; clock.Sleep(ctx, buildPoll) {
		if have, building, err := c.targetIndexes(ctx, collection); err != nil || !building {
			return have, err
		}
	}
}

// AsDrift explains the errors that mean that the twin is no longer there.
func AsDrift(err error) error {
	if cluster.HasCode(err, cluster.NamespaceNotFound, cluster.CollectionUUIDMismatch) {
		return ErrTargetGone
	}
	return err
}
