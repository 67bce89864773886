package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
)

// delay times single writes, from the source's acknowledgement to their event on the target.
func (s *stage) delay(ctx context.Context) ([]*row, error) {
	contenders := s.replicators()
	rows := make([]*row, len(contenders))
	for i, c := range contenders {
		rows[i] = &row{name: c.name}
	}
	for turn := range s.rounds * len(contenders) {
		var taken sample
		err := s.onFreshTrack(ctx, func(ctx context.Context, t *track) error {
			r, err := contenders[turn%len(rows)].enter(ctx, t)
			if err == nil {
				taken, err = t.delayOf(ctx, r.(replicator))
			}
			return err
		})
		rows[turn%len(rows)].add(taken, err)
	}
	s.judge(rows)
	return rows, nil
}

func (t *track) delayOf(ctx context.Context, r replicator) (sample, error) {
	if err := r.clone(ctx, nil); err != nil {
		return sample{}, err
	}
	var delays []time.Duration
	m, err := t.measure(func(m *meter) error {
		stop, err := r.follow(ctx, m)
		if err != nil {
			return err
		}
		defer stop()
		// The first write also waits for the start.
		if _, err = t.singleWrites(ctx, 1); err == nil {
			delays, err = t.singleWrites(ctx, t.backlog.count)
		}
		return err
	})
	if err != nil {
		return sample{}, err
	}
	m.elapsed = median(delays, func(delay time.Duration) time.Duration { return delay })
	return m.sample, t.check(ctx, t.target, false)
}

// delayBesideVerify compares the delay of single writes without a periodic verify, and with one that is far more hurried than the default.
func (s *stage) delayBesideVerify(ctx context.Context) (rows []*row, err error) {
	for _, period := range []string{"0", "10m", "30s"} {
		middle, tail := &row{name: "median, --verify-every " + period}, &row{name: "99th percentile, --verify-every " + period}
		rows = append(rows, middle, tail)
		for range s.rounds {
			err := s.onFreshTrack(ctx, func(ctx context.Context, t *track) error {
				delays, err := t.writeBesideVerify(ctx, period)
				if err == nil {
					slices.Sort(delays)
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

func (t *track) writeBesideVerify(ctx context.Context, period string) ([]time.Duration, error) {
	if err := errors.Join(t.command(ctx, nil, "once", "--until-caught-up", "--verify-every", period), t.target.settle(ctx)); err != nil {
		return nil, err
	}
	if _, err := t.startStandby(ctx, []string{"once", "--run-for", t.patience.String()}, 0); err != nil {
		return nil, err
	}
	err := await(ctx, func() (bool, error) {
		status, err := t.pcsm().Status(ctx)
		return period == "0" || status.Verification.Documents > 0, err
	})
	if err != nil {
		return nil, err
	}
	return t.singleWrites(ctx, t.backlog.count)
}

// singleWrites go out at random intervals and wait for no arrival, so that they keep step with no flush timer.
func (t *track) singleWrites(ctx context.Context, count int) ([]time.Duration, error) {
	source := t.source.Client.Database(database).Collection(collectionName(0))
	existing, err := source.CountDocuments(ctx, bson.M{})
	if err != nil {
		return nil, err
	}
	first := int(existing)
	stream, err := t.target.Client.Database(database).Collection(source.Name()).Watch(ctx, mongo.Pipeline{})
	if err != nil {
		return nil, err
	}
	defer stream.Close(ctx)

	sent, arrived := make([]time.Time, count), make([]time.Time, count)
	both, running := errgroup.WithContext(ctx)
	both.Go(func() error {
		for i := range sent {
			if err := sleep(running, rand.N(80*time.Millisecond)); err != nil {
				return err
			}
			if _, err := source.InsertOne(running, bson.Raw(t.data.document(first+i, 0))); err != nil {
				return err
			}
			sent[i] = time.Now()
		}
		return nil
	})
	both.Go(func() error {
		for range arrived {
			if !stream.Next(running) {
				return errors.Join(errors.New("a write did not arrive"), stream.Err())
			}
			arrived[int(stream.Current.Lookup("documentKey", "_id").AsInt64())-first] = time.Now()
		}
		return nil
	})
	err = both.Wait()
	delays := make([]time.Duration, count)
	for i := range delays {
		delays[i] = arrived[i].Sub(sent[i])
	}
	return delays, err
}
