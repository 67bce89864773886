package sweep

import (
	"context"
	"time"

	"pcsm/replicate/catalog"
	"pcsm/replicate/state"
)

const (
	remoteBundlers = 32
	// For each travelPerExtra that a step spends on round trips, it takes as many bytes again to keep the link busy. Memory sets the end.
	travelPerExtra, mostExtraInFlight = 100 * time.Millisecond, 2
	// These are the checkpoint, the documents and the commit.
	targetTripsPerStep = 3
)

// hire sets how many workers the pass has. Across a link, each of them mostly waits.
func (p *pass) hire(ctx context.Context) error {
	guess := max(p.target.Transactions(ctx), p.source.Connections(ctx))
	p.remote = p.source.Remote() || p.target.Remote()
	p.largeSteps = p.remote || p.target.CommitsSlowly()
	// A repair also holds what it displaces.
	if p.State.Tasks.Counts()[state.Repair] == 0 {
		travel := p.source.Info().RoundTrip + targetTripsPerStep*p.target.Info().RoundTrip
		p.extraInFlight = min(mostExtraInFlight, int(travel/travelPerExtra))
	}
	p.Pace.Walkers.Guess(guess * (1 + p.extraInFlight))
	workers := min(state.Slots, max(state.SchemaWorkers, 2*p.Pace.Walkers.Workers()))
	if p.bundlers = state.SchemaWorkers; p.remote {
		workers, p.bundlers = state.Slots, min(remoteBundlers, max(state.SchemaWorkers, p.Pace.MostWalkers()))
	}
	p.slots = make(chan int, workers)
	for slot := range workers {
		p.slots <- slot
	}
	return p.State.EnsureSlots(ctx, workers)
}

// walkers is how many large collections or ranges are worked on at once. Fewer take larger steps.
func (p *pass) walkers() int {
	if p.previewing {
		return state.SchemaWorkers
	}
	return min(cap(p.slots), p.Pace.Walkers.Workers(), p.Pace.MostWalkers())
}

// seat is a walker's share of the pass's memory.
type seat struct {
	*pass
	collection *catalog.Collection
	weight     int64
	// among is how many walkers the weight allows for.
	among int
}

// take waits for room, again if the number of walkers has changed. It is false if the pass is over first.
func (s *seat) take() bool {
	for walkers := s.walkers(); walkers != s.among; walkers = s.walkers() {
		weight := s.fairWeight(walkers)
		if weight <= s.weight {
			s.memory.Release(s.weight - weight)
		} else {
			s.leave()
			if s.memory.Acquire(s.pause, weight) != nil {
				return false
			}
			s.walking.Add(1)
		}
		s.weight, s.among = weight, walkers
		s.target.ExpectTransactions(walkers)
	}
	return true
}

// fairWeight lets more workers run on small collections, unless their unpaid steps would pass the user's rate.
// Fewer run on large documents: two on the largest, and one if the target has found that too much.
func (s *seat) fairWeight(walkers int) int64 {
	share := s.Pace.Sweep.Bytes() / walkers
	if !s.Pace.Limited() {
		share = min(share, max(s.bundleBytes(), int(s.collection.Size)))
	}
	return max(1, s.weigh(max(share, int(s.collection.Size/max(1, s.collection.Count)/2))))
}

func (s *seat) leave() {
	if s.weight > 0 {
		s.memory.Release(s.weight)
		s.walking.Add(-1)
		s.weight = 0
	}
}

// observe lets the number of walkers be judged by a read and its steps.
func (s *seat) observe(bytes int, started time.Time) {
	if bytes > 0 && !s.Pace.Held() {
		s.Pace.Walkers.Observe(bytes, started, int(s.walking.Load()))
	}
}

// goOnAfter rests after a step and pays for its documents. It says whether the pass is still on.
func (p *pass) goOnAfter(documents int, started time.Time) bool {
	took := time.Since(started)
	if p.Pace.Outlasts(p.noteStepTime(took)) {
		p.stop()
	}
	p.Pace.Rest(p.pause, took)
	return p.Pace.Wait(p.pause, documents) == nil && p.pause.Err() == nil
}

// noteStepTime returns the average of the walkers' latest steps, which is also how long all those in flight take to end.
func (p *pass) noteStepTime(took time.Duration) time.Duration {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.stepTime += (took - p.stepTime) / time.Duration(max(1, p.walking.Load()/2))
	return p.stepTime
}
