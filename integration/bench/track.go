package main

import (
	"context"
	"errors"
)

// track is one contender's way from the stage's source to a fresh target of its own.
type track struct {
	*stage
	target *site
	// env is added to that of pcsm.
	env []string
	// cleanups end what was started for this track.
	cleanups []func()
}

func (s *stage) newTrack(ctx context.Context) (*track, error) {
	target, err := startSite(ctx, "target", s.benchmark, s.targetLink)
	if err != nil {
		return nil, err
	}
	return &track{stage: s, target: target}, nil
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
	return t.target.close()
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
