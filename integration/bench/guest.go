package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// guest shows what a clone costs an application that writes to the target meanwhile.
func (s *stage) guest(ctx context.Context) (rows []*row, err error) {
	const aloneFor = 3 * time.Second
	idle := contender{"nothing", func(context.Context, *track) (runner, error) { return nil, nil }}
	for _, c := range append([]contender{idle}, s.replicators()...) {
		middle, tail := &row{name: "median write beside " + c.name}, &row{name: "99th percentile beside " + c.name}
		rows = append(rows, middle, tail)
		for range s.rounds {
			err := s.onFreshTrack(ctx, func(ctx context.Context, t *track) error {
				runner, err := c.enter(ctx, t)
				if err != nil {
					return err
				}
				delays, err := t.writeBeside(ctx, func() error {
					if runner == nil {
						return sleep(ctx, aloneFor)
					}
					return runner.clone(ctx, nil)
				})
				if err == nil {
					middle.add(sample{elapsed: delays[len(delays)/2]}, nil)
					tail.add(sample{elapsed: delays[len(delays)*99/100]}, nil)
				}
				return err
			})
			if err != nil {
				return nil, err
			}
		}
	}
	return rows, nil
}

// writeBeside sends majority writes to the target until work ends, and returns their delays in order.
func (t *track) writeBeside(ctx context.Context, work func() error) (delays []time.Duration, err error) {
	const pause = 10 * time.Millisecond
	own := t.target.Client.Database("application").Collection("writes", options.Collection().SetWriteConcern(writeconcern.Majority()))
	if _, err := own.InsertOne(ctx, bson.M{}); err != nil {
		return nil, err
	}
	worked := make(chan error, 1)
	go func() { worked <- work() }()
	for err == nil && (len(worked) == 0 || delays == nil) {
		started := time.Now()
		_, err = own.InsertOne(ctx, bson.M{})
		delays, err = append(delays, time.Since(started)), errors.Join(err, sleep(ctx, pause))
	}
	slices.Sort(delays)
	return delays, errors.Join(err, <-worked)
}
