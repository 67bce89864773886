package pace

import (
	"sync"
	"time"
)

const (
	// The target is strained if most small reads in a brakeInterval take tolerableDelay more than the way there and back.
	brakeInterval  = 500 * time.Millisecond
	tolerableDelay = 100 * time.Millisecond
	// So it is if a secondary is more than tolerableLag behind. Heartbeats tell that only to a few seconds.
	tolerableLag = 5 * time.Second
	// After a step, a worker rests for between these multiples of the step's time. So work slows, but never stops.
	lightestBrake, hardestBrake = 0.25, 4
	longestBrake                = time.Second
)

// Brake slows the work while the target shows strain. It is safe for concurrent use.
type Brake struct {
	mutex         sync.Mutex
	force         float64
	since         time.Time
	samples, slow int
}

// Observe takes how long a small read of the target took, its round trip, and its secondaries' lag.
// It says whether that has put the brake on, or taken it off.
func (b *Brake) Observe(read, roundTrip, lag time.Duration) (changed bool) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.samples == 0 {
		b.since = time.Now()
	}
	// On a full link, the read also waits behind pcsm's own writes.
	if b.samples++; read > tolerableDelay+4*roundTrip || lag > tolerableLag {
		b.slow++
	}
	if time.Since(b.since) < brakeInterval {
		return false
	}
	wasOn := b.force > 0
	if 2*b.slow > b.samples {
		b.force = max(lightestBrake, min(hardestBrake, 2*b.force))
	} else if b.force *= 0.7; b.force < lightestBrake {
		b.force = 0
	}
	b.samples, b.slow = 0, 0
	return wasOn != (b.force > 0)
}

// On says that steps are followed by a rest.
func (b *Brake) On() bool { return b.restAfter(time.Second) > 0 }

func (b *Brake) restAfter(took time.Duration) time.Duration {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return min(longestBrake, time.Duration(b.force*float64(took)))
}
