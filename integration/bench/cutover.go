package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/workload"
)

func cutoverBenchmarks(n scaler) (all []benchmark) {
	for _, site := range []struct {
		name            string
		shards, members int
		within          time.Duration
	}{{"cutover", 0, 1, 250 * time.Millisecond}, {"cutover-members", 0, 3, 250 * time.Millisecond}, {"cutover-shards", 2, 1, time.Second}} {
		for _, times := range []int{1, 10} {
			data := dataset{collections: 4, documents: times * n(30_000), indexes: uniqueIndex, shards: site.shards}
			if site.shards > 0 {
				data.indexes = uniqueUnderHashedID
			}
			all = append(all, benchmark{
				name: fmt.Sprintf("%s-x%d", site.name, times), title: "From an application's last write on the source to its first on the target, with four unique indexes",
				data: data, members: site.members, method: (*stage).cutover, goal: goal{within: site.within},
			})
		}
	}
	return all
}

func (s *stage) cutover(ctx context.Context) ([]*row, error) {
	rows := []*row{{name: "with the lease free", goal: s.goal}, {name: "with another holder", goal: s.goal}}
	for turn := range s.rounds * len(rows) {
		var outage time.Duration
		err := s.onFreshTrack(ctx, func(ctx context.Context, t *track) (err error) {
			outage, err = t.cutOver(ctx, turn%len(rows) == 1)
			return err
		})
		if err != nil {
			return nil, err
		}
		rows[turn%len(rows)].add(sample{elapsed: outage}, nil)
	}
	return rows, nil
}

// cutOver leaves the source as it was.
func (t *track) cutOver(ctx context.Context, held bool) (time.Duration, error) {
	from, to := t.source.Client.Database(database), t.target.Client.Database(database)
	if err := errors.Join(t.command(ctx, nil, untilCaughtUp...), t.target.settle(ctx)); err != nil {
		return 0, err
	}
	if held {
		if _, err := t.startStandby(ctx, []string{"once", "--run-for", t.patience.String()}, 0); err != nil {
			return 0, err
		}
	}
	application, err := workload.StartApplication(ctx, from, to)
	if err != nil {
		return 0, err
	}
	if err = t.command(ctx, nil, "cutover", "--exec", application.MoveCommand()); err == nil {
		err = application.AwaitMove(ctx)
	}
	if err := errors.Join(err, application.Stop()); err != nil {
		return 0, err
	}
	if arrived, err := to.Collection(workload.Orders).CountDocuments(ctx, bson.M{}); err != nil || arrived != application.Acknowledged() {
		return 0, errors.Join(fmt.Errorf("the target has %d of %d orders", arrived, application.Acknowledged()), err)
	}
	if err := t.command(ctx, nil, "unblock", "--target", t.source.toolURI); err != nil {
		return 0, err
	}
	if err := errors.Join(from.Collection(workload.Orders).Drop(ctx), to.Collection(workload.Orders).Drop(ctx)); err != nil {
		return 0, err
	}
	return application.Outage(), t.check(ctx, t.target, true)
}
