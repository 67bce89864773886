package main

import (
	"context"
	"errors"
	"strings"

	"pcsm/integration/invoke"
)

// pcsmRunner runs pcsm at its default settings, as a scheduler would.
type pcsmRunner struct {
	*track
	// flags are added to `once`.
	flags []string
}

func pcsmContender(name string, flags ...string) contender {
	return contender{name, func(_ context.Context, t *track) (runner, error) { return pcsmRunner{t, flags}, nil }}
}

func (t *track) pcsm() invoke.PCSM {
	return invoke.PCSM{
		Path: t.binary, Source: t.source.toolURI, Target: t.target.toolURI,
		Env: append([]string{"PCSM_INCLUDE_NAMESPACES=" + strings.Join(t.included(), ",")}, t.env...),
	}
}

// start starts a pcsm that ends with the track at the latest.
func (t *track) start(args ...string) (*invoke.Invocation, error) {
	invocation, err := t.pcsm().Start(args...)
	if err == nil {
		t.cleanups = append(t.cleanups, invocation.Kill)
	}
	return invocation, err
}

// command runs pcsm until it succeeds: again if it ends short of its goal.
func (t *track) command(ctx context.Context, m *meter, args ...string) error {
	for {
		invocation, err := t.start(args...)
		if err != nil {
			return err
		}
		stop := m.track(invocation.Process)
		result, err := invocation.Wait(ctx)
		stop()
		if err != nil || result.ExitCode == invoke.ExitDone {
			return err
		}
		if result.ExitCode != invoke.ExitGoalMissed {
			return errors.New(result.String())
		}
	}
}

var untilCaughtUp = []string{"once", "--until-caught-up"}

func (p pcsmRunner) clone(ctx context.Context, m *meter) error {
	return p.catchUp(ctx, m)
}

func (p pcsmRunner) catchUp(ctx context.Context, m *meter) error {
	return p.command(ctx, m, append(untilCaughtUp, p.flags...)...)
}

func (p pcsmRunner) follow(_ context.Context, m *meter) (func(), error) {
	invocation, err := p.start("once", "--run-for", p.patience.String())
	if err != nil {
		return nil, err
	}
	return m.track(invocation.Process), nil
}
