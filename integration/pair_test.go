package integration

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/process"
	"pcsm/integration/workload"
)

const (
	stateDatabase = "percona_clustersync_mongodb"
	// appName is in the URIs that pcsm gets, so that a failCommand failpoint can spare the test's own clients.
	appName = "pcsm-under-test"
	// patience only turns a hang into a failure. No test measures speed.
	patience = time.Minute
)

// pair is a test's source and target, and a pcsm aimed at them. Its methods fail the test on any error.
type pair struct {
	t              *testing.T
	source, target side
	pcsm           invoke.PCSM
}

// newPair makes the test parallel, and lends it two empty one-member replica sets.
// The test must leave their servers running, and their users and parameters as they were.
func newPair(t *testing.T) *pair {
	t.Helper()
	t.Parallel()
	var clusters [2]*cluster.Cluster
	select {
	case clusters = <-idlePairs:
	default:
		var err error
		clusters[0], clusters[1], err = cluster.StartPair(t.Context(), cluster.Options{}, cluster.Options{})
		require.NoError(t, err)
	}
	source, target := clusters[0], clusters[1]
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if !t.Failed() && assert.NoError(t, errors.Join(source.Clean(ctx), target.Clean(ctx))) {
			idlePairs <- clusters
			return
		}
		assert.NoError(t, errors.Join(source.Close(), target.Close()))
	})
	return pairOf(t, source, target)
}

// newOwnPair makes the test parallel, and starts clusters for it alone.
func newOwnPair(t *testing.T, sourceOptions, targetOptions cluster.Options) *pair {
	t.Helper()
	t.Parallel()
	return newLonePair(t, sourceOptions, targetOptions)
}

// newLonePair is newOwnPair for a test that must not be parallel, because its servers take all the processors there are.
func newLonePair(t *testing.T, sourceOptions, targetOptions cluster.Options) *pair {
	t.Helper()
	source, target, err := cluster.StartPair(t.Context(), sourceOptions, targetOptions)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(source.Close(), target.Close())) })
	return pairOf(t, source, target)
}

// pairOf aims pcsm at running clusters. It also gives a subtest its parent's clusters.
func pairOf(t *testing.T, source, target *cluster.Cluster) *pair {
	return &pair{
		t: t, source: side{source, t}, target: side{target, t},
		pcsm: invoke.PCSM{Source: source.URI("appName=" + appName), Target: target.URI("appName=" + appName)},
	}
}

// withURIs returns a pair whose pcsm gets other connection strings. An empty one is not passed.
func (p *pair) withURIs(source, target string) *pair {
	other := *p
	other.pcsm.Source, other.pcsm.Target = source, target
	return &other
}

// withEnv returns a pair whose pcsm gets more variables, each as NAME=value.
func (p *pair) withEnv(variables ...string) *pair {
	other := *p
	other.pcsm.Env = slices.Concat(p.pcsm.Env, variables)
	return &other
}

// built returns pcsm with the path of its binary.
func (p *pair) built() invoke.PCSM {
	p.t.Helper()
	pcsm := p.pcsm
	var err error
	pcsm.Path, err = binary()
	require.NoError(p.t, err)
	return pcsm
}

// start runs pcsm in the background. A failed test shows the output of each invocation.
func (p *pair) start(args ...string) *invoke.Invocation {
	p.t.Helper()
	invocation, err := p.built().Start(args...)
	require.NoError(p.t, err)
	p.t.Cleanup(func() {
		invocation.Kill()
		result, err := invocation.Wait(context.Background())
		if assert.NoError(p.t, err) && p.t.Failed() {
			p.t.Log(result)
		}
	})
	return invocation
}

// wait returns an invocation's result, whatever its exit code.
func (p *pair) wait(invocation *invoke.Invocation) invoke.Result {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	result, err := invocation.Wait(ctx)
	require.NoError(p.t, err)
	return result
}

// waitFor requires an invocation to end with an exit code.
func (p *pair) waitFor(code int, invocation *invoke.Invocation) invoke.Result {
	p.t.Helper()
	result := p.wait(invocation)
	require.Equal(p.t, code, result.ExitCode, "%s", result)
	return result
}

// exits runs pcsm and requires an exit code.
func (p *pair) exits(code int, args ...string) invoke.Result {
	p.t.Helper()
	return p.waitFor(code, p.start(args...))
}

// run runs pcsm and requires success.
func (p *pair) run(args ...string) invoke.Result {
	p.t.Helper()
	return p.exits(invoke.ExitDone, args...)
}

// catchUp runs `pcsm once --until-caught-up`.
func (p *pair) catchUp(args ...string) invoke.Result {
	p.t.Helper()
	return p.run(append([]string{"once", "--until-caught-up"}, args...)...)
}

func (p *pair) status() invoke.Status {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	status, err := p.built().Status(ctx)
	require.NoError(p.t, err)
	return status
}

// await polls until a condition holds.
func (p *pair) await(what string, holds func() bool) {
	p.t.Helper()
	require.NoError(p.t, process.Poll(p.t.Context(), func() error {
		if holds() {
			return nil
		}
		return errors.New("gave up waiting until " + what)
	}))
}

// compare is the shared comparison of the two clusters.
func (p *pair) compare(o compare.Options) error {
	return compare.Clusters(p.t.Context(), p.source.Client, p.target.Client, o)
}

// requireCopy requires an exact copy, with unique and TTL behaviour suspended.
func (p *pair) requireCopy() {
	p.t.Helper()
	require.NoError(p.t, p.compare(compare.Options{BeforeFinalize: true}))
}

// requireFinalCopy requires an exact copy, as finalize leaves it.
func (p *pair) requireFinalCopy() {
	p.t.Helper()
	require.NoError(p.t, p.compare(compare.Options{}))
}

// load fills the source, and returns the workload with the seed that it drew.
func (p *pair) load(w workload.Workload) workload.Workload {
	p.t.Helper()
	w.Seed = seed(p.t)
	require.NoError(p.t, w.Load(p.t.Context(), p.source.Client))
	return w
}

// keepWriting writes a loaded workload to the source until stop is called.
func (p *pair) keepWriting(w workload.Workload) (stop func()) {
	writer := w.Start(p.t.Context(), p.source.Client)
	p.t.Cleanup(func() { _ = writer.Stop() }) // The end of the test cancels its writes.
	return func() {
		p.t.Helper()
		p.await("the workload has written", func() bool { return writer.Operations() > 0 })
		require.NoError(p.t, writer.Stop())
	}
}

// write does a number of a loaded workload's operations, as fast as they go.
func (p *pair) write(w workload.Workload, operations int) {
	p.t.Helper()
	w.Seed, w.MaxOperations, w.Rate = seed(p.t), operations, 100_000
	require.NoError(p.t, w.Start(p.t.Context(), p.source.Client).Wait())
}

// nextSeeds has an *atomic.Uint64 for each test that has drawn a seed.
var nextSeeds sync.Map

// seed counts up from PCSM_TEST_SEED, or from a random number that a failed test shows.
func seed(t *testing.T) uint64 {
	t.Helper()
	first, err := strconv.ParseUint(os.Getenv("PCSM_TEST_SEED"), 10, 64)
	if err != nil {
		first = rand.Uint64()
	}
	next := new(atomic.Uint64)
	next.Store(first)
	if earlier, drawn := nextSeeds.LoadOrStore(t, next); drawn {
		next, _ = earlier.(*atomic.Uint64)
	} else {
		t.Logf("PCSM_TEST_SEED=%d", first)
	}
	return next.Add(1) - 1
}
