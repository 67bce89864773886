package apply

import (
	"context"
	"time"

	"pcsm/replicate/change"
	"pcsm/replicate/pace"
	"pcsm/replicate/stream"
)

// travelPerLane is for the round trips of a lane's commands, which go one after the other. A drain must outlast it.
const travelPerLane = time.Second

const (
	// transactionRoundTrips are those of the slot, a write and the commit.
	transactionRoundTrips = 3
	// A lane with less than both would be all commit.
	eventsPerLane = 250
	bytesPerLane  = 256 << 10
	// lanesByCollection share a batch that has too many commands for one.
	lanesByCollection = 32
	// lanesForHuge are mostly idle. With so many, two batches in a row seldom need the same one.
	lanesForHuge = 8
)

// commandsPerLane is zero for no limit.
func (a *Applier) commandsPerLane() int {
	const ofOneCollection = 3
	if target := a.Target.Info(); target.Distant() && !target.GathersWrites() {
		return max(ofOneCollection, int(travelPerLane/target.RoundTrip))
	}
	return 0
}

// chooseLanes says how many lanes share a batch, and whether they take whole collections.
func (a *Applier) chooseLanes(ctx context.Context, batch stream.Batch, collections int) (count int, byCollection bool) {
	events := batch.Events
	if a.takesTwo(batch) {
		return lanesForHuge, false
	}
	if len(events) == 0 || batch.AtOneTime() && batch.End.BetweenTransactions {
		return 1, false // One source transaction stays one transaction.
	}
	if exceeds(events, a.commandsPerLane()) {
		return min(lanesByCollection, collections), true
	}
	if stream.AreFew(events) {
		return 1, false // So the target is consistent at every moment.
	}
	// A guess waits for the link's probes. Only they can show that a near link needs compression.
	if !a.Pace.Lanes.Known() || !a.Target.Remote() {
		a.Pace.Lanes.Guess(a.Target.Transactions(ctx))
	}
	count = min(a.Pace.Lanes.Workers(), len(events), max(len(events)/eventsPerLane, change.Size(events)/bytesPerLane))
	return count, collections > count && scattered(events, count)
}

// takesTwo says that a backlog's document fills a batch, so that only the next batch can keep a second core of the target busy.
// Across a link it could outlast the run, and the idle lanes would then be left ahead of it.
func (a *Applier) takesTwo(batch stream.Batch) bool {
	huge := len(batch.Events) == 1 && change.Size(batch.Events) > pace.HugeBytes
	return huge && batch.Behind > 0 && !a.Target.Remote() && !a.Pace.Batch.Reduced() && !a.Pace.Transaction.Reduced()
}

// dividesAlike says that the lanes of this epoch will do for a batch that would have so many of its own.
func (a *Applier) dividesAlike(count int, byCollection bool) bool {
	lanes := &a.State.Checkpoint.Lanes
	tooFew, tooMany := count >= len(lanes.At)*3/2, len(lanes.At) > max(count, a.Pace.Lanes.Workers())
	return count > 1 && byCollection == lanes.ByCollection && !tooFew && !tooMany
}

func exceeds(events []change.Event, mostCommands int) bool {
	commands := change.Commands{}
	for n := 0; mostCommands > 0 && n < len(events); n++ {
		if commands.Add(&events[n]) > mostCommands {
			return true
		}
	}
	return false
}

// scattered says that no collection has more than a lane's share of the batch. Each collection
// costs a lane commands of its own, so lanes had then better take whole ones.
func scattered(events []change.Event, lanes int) bool {
	counts := map[change.UUID]int{}
	for n := range events {
		uuid := events[n].UUID
		if counts[uuid]++; counts[uuid] > len(events)/lanes {
			return false
		}
	}
	return true
}

// travel is how long the busiest lane waits for round trips that a larger batch would not add to.
func (a *Applier) travel(perLane []work) time.Duration {
	target := a.Target.Info()
	if !target.Distant() {
		return 0
	}
	if target.GathersWrites() || !a.State.Checkpoint.Lanes.ByCollection {
		return transactionRoundTrips * target.RoundTrip
	}
	most := 0
	for _, lane := range perLane {
		commands := change.Commands{}
		for _, events := range lane.events {
			for _, event := range events {
				most = max(most, commands.Add(event))
			}
		}
	}
	return time.Duration(most) * target.RoundTrip
}
