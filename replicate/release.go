package replicate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/schema"
	"pcsm/replicate/state"
)

// GiveBack ends what a replication has suspended on the target, and describes what the server refused.
// The holder must have fenced. Another call goes on where one was cut short, and tries those again.
func GiveBack(ctx context.Context, writer *state.Writer, target *cluster.Cluster, log *slog.Logger) (faults []string, err error) {
	e := &Engine{State: writer, Target: target, Activity: activity.New(), Log: log}
	e.claims = writer.Claims(e.plan)
	if err := e.load(ctx); state.Unreadable(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return e.letGo(ctx, e.schema.All())
}

func (e *Engine) letGo(ctx context.Context, collections []*catalog.Collection) (faults []string, err error) {
	// What a finalize has dealt with is no longer pcsm's to change.
	todo := slices.DeleteFunc(slices.Clone(collections), func(c *catalog.Collection) bool {
		return !c.Suspends() && c.Deferred.Empty() || c.RestoredBy != "" && (c.RestoredBy != schema.LetGo || len(c.Unrestored) == 0)
	})
	if _, err := e.restoreAll(ctx, ctx, todo, schema.LetGo, e.schema.GiveBack); err != nil || ctx.Err() != nil {
		return nil, errors.Join(err, ctx.Err())
	}
	for _, collection := range todo {
		for _, fault := range collection.Unrestored {
			faults = append(faults, fmt.Sprintf("%s on %s (%s)", fault.Name, collection, fault.Reason))
		}
	}
	slices.Sort(faults)
	return faults, nil
}
