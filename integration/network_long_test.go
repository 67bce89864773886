//go:build long

package integration

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/invoke"
	"pcsm/integration/proxy"
)

func TestAnActiveCutOffFromEitherClusterIsReplaced(t *testing.T) {
	t.Parallel()
	refuse := func(link *proxy.Proxy) error { link.Cut(); return nil }
	t.Run("the target is silent", func(t *testing.T) { testIsolation(t, "target", (*proxy.Proxy).Hang) })
	t.Run("the target's answers are lost", func(t *testing.T) { testIsolation(t, "target", (*proxy.Proxy).LoseAnswers) })
	t.Run("the target refuses", func(t *testing.T) { testIsolation(t, "target", refuse) })
	t.Run("the source refuses", func(t *testing.T) { testIsolation(t, "source", refuse) })
}

func TestOneHungConnectionIsGivenUpForAnother(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"getMore", "insert", "commitTransaction"} {
		t.Run(command, func(t *testing.T) {
			r := newPair(t).beginTrial()
			active := r.launchActive("active", shortestTTL)
			r.awaitProgress(active)
			on := r.target
			if command == "getMore" {
				on = r.source
			}

			awaitHang, _ := on.failCommands(appName, bson.M{"times": 1}, blocking(int(2*patience.Milliseconds())), command)
			awaitHang()

			r.awaitProgress(active)
			r.requireIntact(active)
			// The failpoint cannot be cleared while it holds a command.
			for _, hung := range on.operations(`{"appName": "` + appName + `", "op": "getmore"}`) {
				on.do("admin", `{"killOp": 1, "op": `+hung.Lookup("opid").String()+`}`)
			}
		})
	}
}

func TestAWholeMigrationWorksOverSlowLinks(t *testing.T) {
	r := newPair(t).beginCloneTrial(1000)
	l := r.newLinks()
	require.NoError(t, l.source.Delay(50*time.Millisecond))
	require.NoError(t, l.target.Delay(50*time.Millisecond))
	distant := r.through(l, linkedApp)

	distant.catchUp()
	distant.run("once")
	r.requireLevel(r.workload)
	r.stopWriters()
	last := r.mark()
	distant.run("finalize")

	r.requireFinalCopy()
	r.requireExactlyOnce(last)
}

func TestClientsThatStayBrokenAreRebuilt(t *testing.T) {
	r := newPair(t).beginTrial()
	l := r.newLinks()
	active := r.through(l, linkedApp).launchActive("active", shortestTTL)

	require.NoError(t, l.target.Hang())
	r.await("new clients are made", func() bool { return strings.Contains(active.Log(), "making new clients") })
	require.NoError(t, l.target.Heal())

	r.awaitProgress(active)
	r.requireIntact(active)
}

func TestNoInvocationOutlivesItsTimeWhenAClusterHangs(t *testing.T) {
	t.Parallel()
	// Each has at most 5 s. The drain, the release and the farewell add 6 s, and the rest is for a busy machine.
	const limit = 15 * time.Second
	runs := map[string][]string{
		"one lease":    {"once", "--lease-ttl=5s"},
		"run-for":      {"once", "--run-for=5s", endlessTTL},
		"goal":         {"once", "--run-for=5s", "--until-caught-up", "--max-rate=1", endlessTTL},
		"SIGTERM":      {"once", "--run-for=1h", endlessTTL},
		"SIGTERM, API": {"--port=0", endlessTTL},
	}
	for _, hung := range []string{"source", "target"} {
		for name, args := range runs {
			for _, when := range []string{"from the start", "midway"} {
				t.Run(hung+" "+when+" "+name, func(t *testing.T) {
					r := newPair(t).beginCloneTrial(200)
					l := r.newLinks()
					if when != "midway" {
						require.NoError(t, l.to(hung).Hang())
					}
					run := instance{r.through(l, linkedApp).start(append(args[:len(args):len(args)], "--instance-id=hung")...), "hung"}
					if when == "midway" {
						r.awaitActive(run)
						require.NoError(t, l.to(hung).Hang())
					}
					since := time.Now()
					if strings.HasPrefix(name, "SIGTERM") {
						time.Sleep(2 * time.Second)
						r.signal(run, syscall.SIGTERM)
					}

					result := r.wait(run.Invocation)

					assert.Less(t, time.Since(since), limit, "%s", result)
					if when != "midway" && !strings.HasPrefix(name, "SIGTERM") {
						assert.Equal(t, invoke.ExitFailed, result.ExitCode, "%s", result)
					}
					r.requireIntact(r.launchActive("hung", endlessTTL))
				})
			}
		}
	}
}

func TestWritesToManyCollectionsReachADistantTargetThatHasNoBulkWrite(t *testing.T) {
	older := cluster.Options{Version: "7.0"}
	newOwnPair(t, older, older).testManyCollectionsAtADistance()
}
