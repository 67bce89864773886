package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
)

// runner does a workload's work on one track. Its methods take a nil meter for work that is not timed.
type runner interface {
	// clone takes the empty target to a checkpoint that has all of the source, indexes too.
	clone(context.Context, *meter) error
	// catchUp takes the target from that checkpoint through the backlog.
	catchUp(context.Context, *meter) error
}

// replicator is a runner that makes a true copy.
type replicator interface {
	runner
	// follow begins to apply writes as they come, until the track is closed.
	follow(context.Context, *meter) (stopMetering func(), err error)
}

// contender makes a runner for each round.
type contender struct {
	name  string
	enter func(context.Context, *track) (runner, error)
}

func (s *stage) againstPeer() bool { return s.peer != "" && !s.beyondPeer }

// replicators are pcsm, and the peer if there is one.
func (s *stage) replicators() []contender {
	contenders := []contender{pcsmContender("pcsm")}
	if s.againstPeer() {
		for _, mode := range s.peerModes {
			contenders = append(contenders, peerContender(mode))
		}
	}
	return contenders
}

// race compares pcsm with the peer at its best, or else with the tighter of the servers' limits.
func (s *stage) race(ctx context.Context) ([]*row, error) {
	contenders := s.replicators()
	if !s.againstPeer() && s.withLimits {
		contenders = append(contenders, s.limits()...)
	}
	if !s.withBareLoops {
		return s.contest(ctx, contenders...)
	}
	rows, err := s.heats(ctx, append(contenders, s.bareLoops()...))
	s.judge(rows[:len(contenders)])
	return rows, err
}

func (s *stage) contest(ctx context.Context, contenders ...contender) ([]*row, error) {
	rows, err := s.heats(ctx, contenders)
	s.judge(rows)
	return rows, err
}

func (s *stage) shortRuns(ctx context.Context) ([]*row, error) {
	return s.contest(ctx, pcsmContender("pcsm, 2 s runs", "--run-for=2s"), pcsmContender("one long run"))
}

// defaultRuns are as long as a lease of the default TTL.
func (s *stage) defaultRuns(ctx context.Context) ([]*row, error) {
	return s.contest(ctx, pcsmContender("pcsm, 10 s runs", "--run-for=10s"), pcsmContender("one long run"))
}

// oneCore shows that a pod's one core does not hold the servers back.
func (s *stage) oneCore(ctx context.Context) ([]*row, error) {
	confined := contender{"pcsm, GOMAXPROCS=1", func(_ context.Context, t *track) (runner, error) {
		t.env = []string{"GOMAXPROCS=1"}
		return pcsmRunner{track: t}, nil
	}}
	return s.contest(ctx, confined, pcsmContender("pcsm"))
}

func (s *stage) alone(ctx context.Context) ([]*row, error) {
	return s.contest(ctx, pcsmContender("pcsm"))
}

// judge compares the first row with the others, and gives it the goal.
func (s *stage) judge(rows []*row) {
	ours := rows[0]
	ours.goal = s.goal
	if s.againstPeer() && s.peerGoal > 0 {
		ours.goal.speed = s.peerGoal
	}
	others := slices.DeleteFunc(slices.Clone(rows[1:]), func(r *row) bool { return r.samples == nil })
	slices.SortFunc(others, func(a, b *row) int { return cmp.Compare(a.elapsed(), b.elapsed()) })
	if !s.againstPeer() {
		slices.Reverse(others)
	}
	if len(others) > 0 && ours.samples != nil {
		ours.compareWith(others[0])
	}
}

// heat is one contender's round.
type heat struct {
	contender
	row    *row
	track  *track
	runner runner
	err    error
}

// heats runs the contenders in turn, round after round.
func (s *stage) heats(ctx context.Context, contenders []contender) (rows []*row, err error) {
	count := cmp.Or(s.backlog.count, s.data.documents)
	if s.perCollection {
		count = s.data.collections
	}
	for _, c := range contenders {
		rows = append(rows, &row{name: c.name, count: count, linkLimit: s.linkLimit()})
	}
	heats := make([]heat, s.rounds*len(contenders))
	for i := range heats {
		turn := (i + i/len(rows)) % len(rows) // Another goes first in each round.
		heats[i] = heat{contender: contenders[turn], row: rows[turn]}
		defer func() { err = errors.Join(err, heats[i].track.close()) }()
	}
	if s.backlog.count > 0 {
		if err := s.writeBacklog(ctx, heats); err != nil {
			return rows, err
		}
	}
	for i := range heats {
		heats[i].row.add(heats[i].run(ctx, s))
		if err := cmp.Or(ctx.Err(), heats[i].track.close()); err != nil {
			return rows, err
		}
	}
	return rows, nil
}

// writeBacklog first brings every heat to its checkpoint, where it waits idle, so that one backlog serves all.
func (s *stage) writeBacklog(ctx context.Context, heats []heat) error {
	progress("  bringing %d targets to their checkpoints", len(heats))
	err := inParallel(ctx, len(heats), func(ctx context.Context, i int) error {
		ctx, cancel := context.WithTimeout(ctx, s.patience)
		defer cancel()
		h := &heats[i]
		if h.err = h.open(ctx, s); h.err == nil {
			h.err = errors.Join(h.runner.clone(ctx, nil), h.track.target.settle(ctx))
		}
		return nil
	})
	if err != nil {
		return err
	}
	progress("  writing the backlog")
	if err := s.backlog.send(ctx, s.source.Client, s.data); err != nil {
		return err
	}
	_, err = s.mark(ctx)
	return err
}

func (h *heat) open(ctx context.Context, s *stage) (err error) {
	if h.track, err = s.newTrack(ctx); err == nil {
		h.runner, err = h.enter(ctx, h.track)
	}
	return err
}

// run times one span for every replicator: from the order to go, until the target's oplog shows
// the last document or index committed. For pcsm the order is the start of its process, so connecting
// and taking the lease count. For the peer, already running and connected, it is /start or /resume.
// Neither is charged for reporting that it is done.
func (h *heat) run(ctx context.Context, s *stage) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	work := runner.catchUp
	if s.backlog.count == 0 {
		work, h.err = runner.clone, h.open(ctx, s)
	}
	if h.err != nil {
		return sample{}, h.err
	}
	m, err := h.track.measure(func(m *meter) error { return work(h.runner, ctx, m) })
	if _, copies := h.runner.(replicator); !copies || err != nil {
		return m.sample, err
	}
	last, err := h.track.target.lastWrite(ctx)
	m.elapsed = last.Sub(m.started)
	return m.sample, errors.Join(err, s.check(ctx, h.track.target, false))
}
