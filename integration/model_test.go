package integration

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/model"
)

// Every invocation has this id, so that none waits for a dead one's lease.
const modelInstance = "--instance-id=model"

// attempt runs a command that the server may refuse, and says whether it did not.
func (s side) attempt(ctx context.Context, database, command string) bool {
	s.t.Helper()
	err := s.Client.Database(database).RunCommand(ctx, document(s.t, command)).Err()
	if _, refused := errors.AsType[mongo.ServerError](err); !refused {
		require.NoError(s.t, err, command)
	}
	return err == nil
}

// modelRun plays a history.
type modelRun struct {
	*pair
	history model.History
	// background is the invocation that is running while the source is written, if any.
	background *invoke.Invocation
	begun      bool
	accepted   int
	played     []string
}

// testRandomHistory works on clusters of any shape. PCSM_TEST_SEED repeats the history, though not its timing.
func (p *pair) testRandomHistory(options model.Options) {
	options.Sharded = len(p.source.Shards) > 0
	history := model.Histories(options).Example(int(seed(p.t)))
	p = p.withEnv("PCSM_NAME=" + history.Name)
	r := &modelRun{pair: p, history: history}
	p.t.Cleanup(func() {
		if p.t.Failed() {
			p.t.Logf("%q; since the last comparison:\n%s", r.history.SelectionFlags(), strings.Join(r.played, "\n"))
		}
	})

	for _, step := range r.history.Steps {
		r.take(step)
	}
	r.take(model.Step{Action: model.Compare})
	p.run("verify", modelInstance)

	p.run("finalize", "--force", modelInstance)
	require.NoError(p.t, p.compare(r.expected(false)))
	require.Greater(p.t, r.accepted, options.Steps/3, "the source refused too much for the history to mean anything")
}

func (r *modelRun) expected(beforeFinalize bool) compare.Options {
	return compare.Options{BeforeFinalize: beforeFinalize, Selected: r.history.Selects, Renamed: r.history.Renamed, Where: queriesOf(r.t, r.history.Where)}
}

func (r *modelRun) take(step model.Step) {
	if len(step.Commands) > 0 {
		r.writeSource(step)
		return
	}
	r.played = append(r.played, fmt.Sprintf("-- %+v", step))
	if !r.begun {
		r.begun = true
		r.run(append([]string{"start", "--force"}, r.history.SelectionFlags()...)...)
	}
	r.endBackground(step.Kill)
	switch step.Action {
	case model.Idle:
	case model.Compare:
		r.requireModel()
	default:
		r.background = r.start(string(step.Action), "--run-for=1h", modelInstance, fmt.Sprint("--max-rate=", step.MaxRate))
		r.await("the run is active", func() bool { return !r.background.Running() || strings.Contains(r.background.Log(), "ACTIVE") })
	}
}

func (r *modelRun) endBackground(kill bool) {
	if r.background == nil {
		return
	}
	if kill {
		r.background.Kill()
	} else {
		_ = r.background.Signal(syscall.SIGTERM) // A verify or a repair may have ended by itself.
	}
	result := r.wait(r.background)
	r.background = nil
	require.Contains(r.t, []int{invoke.ExitDone, invoke.ExitGoalMissed, invoke.Killed}, result.ExitCode, "%s", result)
	// A repair would mend what went wrong unseen, so the log must show that nothing did.
	require.NotContains(r.t, result.Stderr, "pcsm repair`")
	require.Empty(r.t, r.status().Verification.Differences, "a false alarm")
}

func (r *modelRun) requireModel() {
	r.catchUp(modelInstance)
	require.NoError(r.t, r.compare(r.expected(true)))
	r.played = nil
}

func (r *modelRun) writeSource(step model.Step) {
	runAll := func(ctx context.Context) {
		for _, command := range step.Commands {
			if r.source.attempt(ctx, command.Database, command.Text) {
				r.accepted++
				r.played = append(r.played, fmt.Sprintf("%s %s %.200s", step.Action, command.Database, command.Text))
			}
		}
	}
	if step.Action == model.Run {
		runAll(r.t.Context())
		return
	}
	require.NoError(r.t, r.source.Client.UseSession(r.t.Context(), func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		if err := session.StartTransaction(); err != nil {
			return err
		}
		if runAll(ctx); step.Action == model.Commit {
			_ = session.CommitTransaction(ctx) // A refused command has aborted it, and the source is right either way.
		}
		return nil // The end of the session aborts the rest.
	}))
}

func TestARandomHistoryIsCopiedExactly(t *testing.T) {
	newPair(t).testRandomHistory(model.Options{Steps: 300})
}

func TestARandomHistoryIsRenamedFilteredAndSharedExactly(t *testing.T) {
	newPair(t).testRandomHistory(model.Options{Steps: 300, Reshaped: true})
}
