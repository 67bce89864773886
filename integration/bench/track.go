package main

import (
	"context"
	"errors"
	"time"

	"pcsm/integration/cluster"
	"pcsm/integration/proxy"
)

// track is one contender's way from the stage's source to a fresh target of its own.
type track struct {
	*stage
	target *cluster.Cluster
	// sourceURI and targetURI lead through any added round trip.
	sourceURI, targetURI string
	// cleanups end what was started for this track.
	cleanups []func()
}

func (s *stage) newTrack(ctx context.Context) (*track, error) {
	target, err := s.startCluster(ctx, "target")
	if err != nil {
		return nil, err
	}
	t := &track{stage: s, target: target}
	var sourceErr, targetErr error
	t.sourceURI, sourceErr = t.route(s.source, s.sourceDelay)
	t.targetURI, targetErr = t.route(target, s.targetDelay)
	if err := errors.Join(sourceErr, targetErr); err != nil {
		return nil, errors.Join(err, t.close())
	}
	return t, nil
}

// route returns a connection string that reaches the cluster with a round trip added.
func (t *track) route(c *cluster.Cluster, roundTrip time.Duration) (string, error) {
	if roundTrip == 0 {
		return c.URI(), nil
	}
	network, err := proxy.Start(c.Members[0].Address())
	if err != nil {
		return "", err
	}
	t.cleanups = append(t.cleanups, network.Close)
	return network.URI(), network.Delay(roundTrip)
}

// close may be called twice, and on a nil track.
func (t *track) close() error {
	if t == nil {
		return nil
	}
	for _, cleanup := range t.cleanups {
		cleanup()
	}
	t.cleanups = nil
	return t.target.Close()
}

// onFreshTrack runs work on a track that lasts just as long.
func (s *stage) onFreshTrack(ctx context.Context, work func(context.Context, *track) error) error {
	t, err := s.newTrack(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	return errors.Join(work(ctx, t), t.close())
}

func (t *track) measure(work func(*meter) error) (*meter, error) {
	return measure(t.source, t.target, work)
}
