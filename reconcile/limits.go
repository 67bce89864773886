package reconcile

import (
	"time"

	"pcsm/replicate/activity"
	"pcsm/replicate/pace"
)

const (
	// A run with no time of its own gives up on servers that it has never reached after firstContact.
	// After longestStall it gives up on those that it has lost, and on work that gets nowhere.
	firstContact = 10 * time.Second
	longestStall = 2 * time.Minute
	// newClientsAfter is how long clients may stay broken before they are replaced.
	newClientsAfter = 10 * time.Second
	// shortestSilence keeps a short TTL from making a busy server look dead.
	shortestSilence = 3 * time.Second
	// An error that does not look transient gets this many tries before it counts as permanent.
	permanentAfter = 3
)

// limits are the times that a run goes by.
type limits struct {
	Options
	// leaseTime is the TTL without its margin.
	ttl, leaseTime, roundTrip time.Duration
}

// silence is how long a holder may go without a sign of life before it counts as hung.
func (l limits) silence() time.Duration { return max(l.ttl, shortestSilence) }

// half is half of the run's own time, if it has one, but no more than most.
func (l limits) half(most time.Duration) time.Duration {
	switch {
	case l.RunFor > 0:
		return min(most, l.RunFor/2)
	case !l.waits():
		return min(most, l.leaseTime/2)
	}
	return most
}

// stallThreshold is how long work must stand still before that is told. A short run has a lower one than longStallThreshold.
func (l limits) stallThreshold() time.Duration {
	const shortest = 600 * time.Millisecond
	return max(shortest, l.half(l.longStallThreshold()))
}

func (l limits) longStallThreshold() time.Duration {
	const roundTrips = 20
	return pace.DrainTime + roundTrips*l.roundTrip
}

// stalledTooLong says that a run without a time of its own should end, and say what it is waiting for.
func (l limits) stalledTooLong(r activity.Reading) bool {
	return l.RunFor == 0 && r.Lasted > longestStall && !r.Wait.OnServer
}

// outage is how long a run goes on with nothing but errors.
func (l limits) outage(joined bool) time.Duration {
	switch {
	case l.RunFor > 0:
		return l.RunFor + pace.DrainTime // Its own end comes first.
	case !l.waits():
		return max(l.leaseTime, shortestSilence)
	case !joined:
		return firstContact
	}
	return longestStall
}
