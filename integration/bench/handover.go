package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

// ending is a way for the ACTIVE to stop. With no signal and no command, it reaches its deadline.
type ending struct {
	name    string
	within  time.Duration
	signal  syscall.Signal
	command string
}

const leaseTTL = "--lease-ttl=2s"

var endings = []ending{
	{name: "deadline", within: 250 * time.Millisecond},
	{name: "SIGTERM", within: 250 * time.Millisecond, signal: syscall.SIGTERM},
	{name: "stepdown", within: 250 * time.Millisecond, command: "stepdown"},
	{name: "kill -9", within: 2300 * time.Millisecond, signal: syscall.SIGKILL},
	{name: "freeze", within: 2300 * time.Millisecond, signal: syscall.SIGSTOP},
}

// handovers are the rounds of every ending, in turn.
type handovers struct {
	rows       []*row
	done, owed int
}

func (s *stage) newHandovers() *handovers {
	h := &handovers{owed: s.rounds * len(endings)}
	for _, e := range endings {
		h.rows = append(h.rows, &row{name: e.name, goal: goal{within: e.within}})
	}
	return h
}

// run makes the handovers that are still owed. In a clone it returns when that has ended.
func (h *handovers) run(ctx context.Context, t *track, inClone bool) error {
	for ; h.done < h.owed; h.done++ {
		turn := h.done % len(endings)
		gap, cloned, err := t.handOver(ctx, endings[turn])
		if err != nil {
			return fmt.Errorf("%s: %w", endings[turn].name, err)
		}
		if inClone && cloned {
			return nil
		}
		h.rows[turn].add(sample{elapsed: gap}, nil)
	}
	return nil
}

func (s *stage) handoverInStream(ctx context.Context) ([]*row, error) {
	h, live := s.newHandovers(), workload.Workload{Database: database}
	if err := live.Load(ctx, s.source.Client); err != nil {
		return nil, err
	}
	return h.rows, s.onFreshTrack(ctx, func(ctx context.Context, t *track) error {
		if err := t.command(ctx, nil, untilCaughtUp...); err != nil {
			return err
		}
		writer := live.Start(ctx, s.source.Client)
		if err := errors.Join(h.run(ctx, t, false), writer.Stop()); err != nil {
			return err
		}
		return t.finish(ctx)
	})
}

// handoverInClone takes as many targets as it needs: one clone lasts for only a few handovers.
func (s *stage) handoverInClone(ctx context.Context) ([]*row, error) {
	h := s.newHandovers()
	for h.done < h.owed {
		before := h.done
		err := s.onFreshTrack(ctx, func(ctx context.Context, t *track) error {
			if err := h.run(ctx, t, true); err != nil {
				return err
			}
			return t.finish(ctx)
		})
		if err != nil {
			return nil, err
		}
		if h.done == before {
			return nil, errors.New("a whole clone is too short for one handover; raise --scale")
		}
	}
	return h.rows, nil
}

func (t *track) finish(ctx context.Context) error {
	if err := t.command(ctx, nil, untilCaughtUp...); err != nil {
		return err
	}
	return t.check(ctx, t.target, false)
}

// handOver starts an ACTIVE and a STANDBY, ends the first, and returns the time from its stop to
// the other's first commit. The stop is the signal if there is one, and otherwise its last commit.
func (t *track) handOver(ctx context.Context, e ending) (gap time.Duration, cloned bool, err error) {
	log, err := openCommitLog(ctx, t.target.Client)
	if err != nil {
		return 0, false, err
	}
	waiting := []string{"once", leaseTTL, "--run-for", t.patience.String()}
	arguments := waiting
	if e.signal == 0 && e.command == "" {
		arguments = []string{"once", leaseTTL}
	}
	active, err := t.start(arguments...)
	if err != nil {
		return 0, false, err
	}
	defer active.Kill()
	oldTerm, err := log.awaitCommit(ctx, active, log.firstTerm)
	if err != nil {
		return 0, false, err
	}
	standby, err := t.startStandby(ctx, waiting, oldTerm)
	if err != nil {
		return 0, false, err
	}

	stopped := time.Now()
	if e.signal != 0 {
		err = active.Signal(e.signal)
	} else if e.command != "" {
		err = t.command(ctx, nil, e.command)
	}
	if err != nil {
		return 0, false, err
	}
	if _, err := log.awaitCommit(ctx, standby, oldTerm); err != nil {
		return 0, false, err
	}
	active.Kill() // After a stepdown it would take the lease back.
	if err := standby.Signal(syscall.SIGTERM); err != nil {
		return 0, false, err
	}
	if _, err := standby.Wait(ctx); err != nil {
		return 0, false, err
	}

	lastOld, firstNew, err := log.around(ctx, oldTerm)
	if err != nil {
		return 0, false, err
	}
	if e.signal == 0 {
		stopped = lastOld
	}
	status, err := t.pcsm().Status(ctx)
	return firstNew.Sub(stopped), status.InitialSync.CloneCompleted, err
}

// startStandby returns once the new instance is a member, and so connected.
func (t *track) startStandby(ctx context.Context, arguments []string, term int64) (*invoke.Invocation, error) {
	id := fmt.Sprint("standby-", term)
	standby, err := t.start(slices.Concat(arguments, []string{"--instance-id", id})...)
	if err != nil {
		return nil, err
	}
	return standby, await(ctx, func() (bool, error) {
		status, err := t.pcsm().Status(ctx)
		isMember := slices.ContainsFunc(status.Members, func(m invoke.Member) bool { return m.InstanceID == id })
		return isMember, errors.Join(err, stillRunning(standby))
	})
}

func stillRunning(invocation *invoke.Invocation) error {
	if invocation.Running() {
		return nil
	}
	return fmt.Errorf("pcsm ended early:\n%s", invocation.Log())
}
