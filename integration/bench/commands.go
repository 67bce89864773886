package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// timeCommand adds a sample of a command's whole process to the row, once the target has been flushed.
func (t *track) timeCommand(ctx context.Context, r *row, args ...string) error {
	if err := t.target.settle(ctx); err != nil {
		return err
	}
	m, err := t.measure(func(m *meter) error { return t.command(ctx, m, args...) })
	if err == nil {
		r.add(m.sample, nil)
	}
	return err
}

func (s *stage) idle(ctx context.Context) ([]*row, error) {
	r := &row{name: "once --until-caught-up", goal: s.goal}
	return []*row{r}, s.onFreshTrack(ctx, func(ctx context.Context, t *track) error {
		if err := t.command(ctx, nil, untilCaughtUp...); err != nil {
			return err
		}
		for range s.rounds {
			if err := t.timeCommand(ctx, r, untilCaughtUp...); err != nil {
				return err
			}
		}
		return s.check(ctx, t.target, false)
	})
}

func (s *stage) verify(ctx context.Context) ([]*row, error) {
	rows, err := s.afterClone(ctx, "verify")
	if err != nil {
		return nil, err
	}
	clone, verify := rows[0], rows[1]
	verify.count, verify.goal = clone.count, s.goal
	verify.compareWith(clone)
	return rows, nil
}

// sweeps are the three kinds, on a copy that is exact.
func (s *stage) sweeps(ctx context.Context) ([]*row, error) {
	rows, err := s.afterClone(ctx, "verify", "repair")
	for _, r := range rows {
		r.count, r.goal, r.linkLimit = s.data.documents, s.goal, s.linkLimit()
	}
	return rows, err
}

func (s *stage) commands(ctx context.Context) ([]*row, error) {
	return s.afterClone(ctx, "status", "verify", "finalize")
}

// afterClone times a clone and then each command, on a fresh target every round.
func (s *stage) afterClone(ctx context.Context, commands ...string) ([]*row, error) {
	rows := []*row{{name: "clone", count: s.data.documents}}
	for _, command := range commands {
		rows = append(rows, &row{name: command})
	}
	for range s.rounds {
		err := s.onFreshTrack(ctx, func(ctx context.Context, t *track) error {
			err := t.timeCommand(ctx, rows[0], untilCaughtUp...)
			for _, r := range rows[1:] {
				err = errors.Join(err, t.timeCommand(ctx, r, r.name))
			}
			return errors.Join(err, s.check(ctx, t.target, slices.Contains(commands, "finalize")))
		})
		if err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// firstDocument times a clone of a few documents from the start of the process. The link is so long that little but its round trips counts.
func (s *stage) firstDocument(ctx context.Context) ([]*row, error) {
	rows, err := s.alone(ctx)
	if err == nil && rows[0].samples != nil {
		// The commit itself takes half a round trip to arrive.
		trips := (rows[0].elapsed() - s.targetLink.RoundTrip/2) / max(s.sourceLink.RoundTrip, s.targetLink.RoundTrip)
		rows[0].name, rows[0].count = fmt.Sprintf("%d round trips", trips), 0
	}
	return rows, err
}
