package replicate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
	"pcsm/replicate/stream"
	"pcsm/replicate/sweep"
)

// enlistedPerCommit keeps a large catalog within what a transaction can hold.
const enlistedPerCommit = 5000

// survey is the source's collections, listed at some time between two cluster times.
type survey struct {
	before, after bson.Timestamp
	source        []catalog.Listed
	target        map[change.Namespace]catalog.Listed
}

func (e *Engine) survey(ctx context.Context) (s survey, err error) {
	if s.before, err = e.Source.Now(ctx); err != nil {
		return s, err
	}
	if s.source, err = catalog.List(ctx, e.Source, e.plan.Selection); err != nil {
		return s, err
	}
	if s.after, err = e.Source.Now(ctx); err != nil {
		return s, err
	}
	twins, err := catalog.List(ctx, e.Target, e.plan.Selection)
	s.target = make(map[change.Namespace]catalog.Listed, len(twins))
	for _, twin := range twins {
		s.target[catalog.Visible(twin.Namespace)] = twin
	}
	return s, err
}

// Forget removes all that a replication has stored. The holder must have fenced.
func Forget(ctx context.Context, held *lease.Held, state *mongo.Database) error {
	return held.Commit(ctx, checkpoint.Control, lease.Update{}, func(ctx context.Context) error {
		for _, store := range []string{catalog.Store, sweep.Store} {
			if _, err := state.Collection(store).DeleteMany(ctx, bson.M{}); err != nil {
				return err
			}
		}
		return checkpoint.Clear(ctx, state)
	})
}

// begin starts the stream just before a listing, and plans the clone of all that is listed.
func (e *Engine) begin(ctx context.Context) error {
	// A transaction cannot always create a collection.
	var creations errgroup.Group
	for _, store := range []string{catalog.Store, sweep.Store} {
		creations.Go(func() error {
			_, err := e.Target.Run(ctx, cluster.StateDatabase, cluster.Command("create", store).Durable())
			if cluster.HasCode(err, cluster.NamespaceExists) {
				return nil
			}
			return err
		})
	}
	s, err := e.survey(ctx)
	if created := creations.Wait(); err == nil {
		err = created
	}
	// An earlier replication, or an earlier attempt at this one, may have left something.
	if err == nil && (e.checkpoint.Progress.Generation != "" || len(e.catalog.All()) > 0) {
		if err = Forget(ctx, e.Held, e.Target.State()); err == nil {
			err = e.load(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("begin the replication: %w", err)
	}
	collections := make([]*catalog.Collection, len(s.source))
	for n, listed := range s.source {
		collections[n] = listed.Collection(s.after)
		collections[n].Replaces = e.plan.DropExisting
		delete(s.target, collections[n].Visible())
	}
	if err := e.enlist(ctx, collections, sweep.Clone); err != nil {
		return err
	}
	e.checkpoint.Progress = checkpoint.Progress{Generation: e.plan.Generation, ListedAt: s.after}
	e.Log.Info("beginning the replication", "collections", len(collections), "notCopied", strings.Join(NotCopied(collections), "; "))
	return e.restartAt(ctx, s.before, func(ctx context.Context) error { return e.catalog.SaveForeign(ctx, s.target) })
}

// enlist stores the collections, each with a task. The caller then commits the milestone that says it is done.
func (e *Engine) enlist(ctx context.Context, collections []*catalog.Collection, action sweep.Action) error {
	for some := range slices.Chunk(collections, enlistedPerCommit) {
		var tasks []*sweep.Task
		for _, collection := range some {
			if collection.Skipped == "" {
				tasks = append(tasks, sweep.NewTask(collection, action))
			}
		}
		err := e.Held.Commit(ctx, checkpoint.Control, lease.Update{}, func(ctx context.Context) error {
			if err := e.catalog.Save(ctx, catalog.Edit{Changed: some}); err != nil {
				return err
			}
			return e.tasks.Add(ctx, tasks...)
		})
		if err != nil {
			return fmt.Errorf("plan the %s: %w", action, err)
		}
	}
	return nil
}

// restartAt commits the milestones, and a stream that starts after a time.
func (e *Engine) restartAt(ctx context.Context, after bson.Timestamp, also func(context.Context) error) error {
	start := stream.Batch{End: stream.After(after)}
	e.checkpoint.Lanes.Begin(start.End, 1, false)
	e.checkpoint.Capped, e.checkpoint.Reach = checkpoint.Capped{}, ""
	return e.Held.Commit(ctx, 0, e.checkpoint.Lanes.Advance(0, start, 0, 0), func(ctx context.Context) error {
		if err := checkpoint.Unset(ctx, e.Target.State(), "capped", "reach"); err != nil {
			return err
		}
		if err := checkpoint.SetProgress(ctx, e.Target.State(), e.checkpoint.Progress); err != nil {
			return err
		}
		return also(ctx)
	})
}

// NotCopied names what no replication copies, and those of the collections that this one does not.
func NotCopied(collections []*catalog.Collection) []string {
	names := []string{"users and roles", "search indexes", "server and cluster settings"}
	for _, collection := range collections {
		if collection.Skipped != "" {
			names = append(names, fmt.Sprintf("%s (%s)", collection.Namespace, collection.Skipped))
		}
	}
	return names
}
