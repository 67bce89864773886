//go:build long

package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/proxy"
)

var soakLength = flag.Int("faults", 1000, "about how many faults the soak has")

// The soak's group has two instances: one that discovers the replica sets, and one behind proxies.
const (
	direct = iota
	proxied
)

// soakApp is the appName of both.
const soakApp = "pcsm-soak"

type soak struct {
	*trial
	random    *rand.Rand
	links     links
	instances [2]instance
	// ways are how the instances reach the clusters, and flags what else they are given.
	ways  [2]*pair
	flags []string
	// serial makes names unique.
	serial int
}

// The seed fixes the order of the faults and their lengths, though not what the processes are doing when they strike.
func TestSoakOfMixedFaultsLosesNothing(t *testing.T) { runSoak(t, *soakLength, false) }

// Each of its faults strikes a backlog, and so they are fewer.
func TestSoakWithManyLanesLosesNothing(t *testing.T) { runSoak(t, *soakLength/20, true) }

func runSoak(t *testing.T, length int, manyLanes bool) {
	roomy, kinds := cluster.Options{Members: 3, OplogMB: 2048}, slices.Concat(soakFaults, soakElections)
	if manyLanes {
		roomy.Members, kinds = 1, soakFaults // Six servers on a small machine would take backlogs no faster than one lane.
	}
	r := newLonePair(t, roomy, roomy).beginCloneTrial(20_000)
	s := &soak{trial: r, random: rand.New(rand.NewPCG(r.workload.Seed, 0)), links: r.newLinks()}
	if manyLanes {
		uri := func(to *proxy.Proxy) string { return shapedLink(t, to.Address(), wideLink).URI("appName=" + soakApp) }
		unharmed := r.newLinks()
		s.ways = [2]*pair{r.withURIs(r.named(soakApp).pcsm.Source, uri(unharmed.target)), r.withURIs(uri(s.links.source), uri(s.links.target))}
		s.ways[direct].catchUp()
	} else {
		// The rate limit makes the clone last through the first dozens of faults.
		s.ways, s.flags = [2]*pair{r.named(soakApp), r.through(s.links, soakApp)}, []string{"--max-rate=1000"}
	}
	s.relaunch(direct, s.newName())
	s.relaunch(proxied, s.newName())
	s.awaitWork()

	started, faults := time.Now(), s.shuffledFaults(kinds, length)
	counts, spent := map[string]int{}, map[string]time.Duration{}
	for n, fault := range faults {
		t.Logf("%s fault %d: %s", time.Now().Format(time.TimeOnly), n+1, fault.name)
		struck := time.Now()
		if manyLanes {
			s.source.churn("shop.churn", 6000*n, 6000)
		}
		s.pause(50 * time.Millisecond)
		fault.strike(s)
		s.awaitWork()
		counts[fault.name]++
		spent[fault.name] += time.Since(struck)
	}

	s.requireIntact(s.instances[:]...)
	require.NoError(t, s.workload.CheckBalance(t.Context(), s.target.Client))
	require.True(t, !manyLanes || s.mostLanes() > 8, "no batch had many lanes")
	s.startWriters()
	s.run("cutover")
	s.stopWriters()
	s.requireFinalCopy()
	t.Logf("%d faults in %s", len(faults), time.Since(started).Round(time.Second))
	for _, fault := range kinds {
		t.Logf("%4d in %6s: %s", counts[fault.name], spent[fault.name].Round(time.Second), fault.name)
	}
}

func (s *soak) shuffledFaults(kinds []soakFault, length int) (faults []soakFault) {
	for _, fault := range kinds {
		faults = append(faults, slices.Repeat([]soakFault{fault}, max(1, fault.perThousand*length/1000))...)
	}
	s.random.Shuffle(len(faults), func(a, b int) { faults[a], faults[b] = faults[b], faults[a] })
	return faults
}

func (s *soak) newName() string {
	s.serial++
	return fmt.Sprint("n", s.serial)
}

func (s *soak) pause(atMost time.Duration) { time.Sleep(time.Duration(s.random.Int64N(int64(atMost)))) }

func (s *soak) relaunch(which int, id string) {
	s.instances[which] = s.ways[which].launch(id, append([]string{shortestTTL}, s.flags...)...)
}

// active waits until one of the two has the lease, and says which.
func (s *soak) active() (which int) {
	s.await("an instance is ACTIVE", func() bool {
		s.requireRunning(s.instances[:]...)
		current := s.leaseNow()
		which = slices.IndexFunc(s.instances[:], func(i instance) bool { return i.id == current.InstanceID })
		return which >= 0 && current.Unreleased
	})
	return which
}

// awaitWork is awaitProgress, except that more cloned documents will do: the stream stands still for a clone's batches.
func (s *soak) awaitWork() {
	marker, cloned := s.mark(), s.cloned()
	s.await("work goes on", func() bool {
		s.requireRunning(s.instances[:]...)
		return s.target.count(markers, marker) > 0 || s.cloned() > cloned
	})
}

func (s *soak) cloned() (total int64) {
	var slots []struct {
		Counts struct {
			Copied int64 `bson:"copiedDocuments"`
		}
	}
	cursor, err := s.target.collection(stateDatabase+".checkpoints").Find(s.t.Context(), bson.M{})
	require.NoError(s.t, err)
	require.NoError(s.t, cursor.All(s.t.Context(), &slots))
	for _, slot := range slots {
		total += slot.Counts.Copied
	}
	return total
}
