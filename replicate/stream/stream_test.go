package stream

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"pgregory.net/rapid"

	"pcsm/replicate/change"
)

const eventBytes = 10

// eventsAt makes an event for each cluster time. A negative time stands for a schema event.
func eventsAt(times ...int) []change.Event {
	events := make([]change.Event, len(times))
	for n, at := range times {
		events[n] = change.Event{Kind: change.Insert, Raw: make(bson.Raw, eventBytes), Token: change.Token(fmt.Sprintf("%04d", n))}
		if at < 0 {
			events[n].Kind, at = change.Schema, -at
		}
		events[n].Time = bson.Timestamp{T: 1, I: uint32(at)}
	}
	return events
}

func TestCutPoint(t *testing.T) {
	const wait = -1
	roomy := Limit{Events: 100, Bytes: 1000}
	for name, c := range map[string]struct {
		times    []int
		complete bool
		limit    Limit
		want     int
	}{
		"all that is complete":                     {[]int{1, 2, 2}, true, roomy, 3},
		"not a transaction that may go on":         {[]int{1, 2, 2}, false, roomy, 1},
		"nothing but such a transaction":           {[]int{2, 2}, false, roomy, wait},
		"up to a schema event":                     {[]int{1, 2, -3, 4}, true, roomy, 2},
		"a schema event alone":                     {[]int{-1, 2}, true, roomy, 1},
		"the count gives way to a transaction":     {[]int{1, 1, 1, 2}, true, Limit{Events: 1, Bytes: 1000}, 3},
		"the bytes cut between transactions first": {[]int{1, 2, 2, 2}, true, Limit{Events: 100, Bytes: 30}, 1},
		"the bytes cut a transaction at last":      {[]int{1, 1, 1, 1}, true, Limit{Events: 100, Bytes: 30}, 3},
		"one event over the bytes":                 {[]int{1, 2}, true, Limit{Events: 100, Bytes: 1}, 1},
		"the reach overrides both":                 {[]int{1, 2, 3, 4}, true, Limit{Events: 1, Bytes: 1, MustInclude: "0002"}, 3},
		"a reach that has not come":                {[]int{1, 2}, true, Limit{Events: 100, Bytes: 1000, MustInclude: "0002"}, wait},
	} {
		count, ok := cutPoint(eventsAt(c.times...), c.complete, c.limit)
		if !ok {
			count = wait
		}

		assert.Equal(t, c.want, count, name)
	}
}

func TestCommandsCutOnlyBetweenTransactions(t *testing.T) {
	for want, times := range map[int][]int{4: {1, 2, 3, 4, 5, 6}, 3: {1, 2, 3, 4, 4, 4}, 5: {1, 1, 1, 1, 1, 2}} {
		events := eventsAt(times...)
		events[1].Kind, events[2].Kind, events[3].Kind, events[4].UUID = change.Update, change.Replace, change.Insert, change.UUID{1}

		count, ok := cutPoint(events, true, Limit{Events: 100, Bytes: 1000, Commands: 2})

		assert.True(t, ok)
		assert.Equal(t, want, count)
	}
}

func TestBatchesHoldEveryEventOnceAndCoverOnlyWhatTheyHold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		times := rapid.SliceOfN(rapid.IntRange(1, 12), 1, 40).Draw(t, "times")
		slices.Sort(times)
		for n := range times {
			if rapid.IntRange(0, 9).Draw(t, "schema") == 9 {
				times[n] = -times[n]
			}
		}
		events := eventsAt(times...)
		last := events[len(events)-1]
		s := &Stream{pending: events, latest: reply{end: &Position{Token: last.Token, Through: last.Time, BetweenTransactions: true}}}
		limit := Limit{Events: rapid.IntRange(1, 10).Draw(t, "events"), Bytes: eventBytes * rapid.IntRange(1, 10).Draw(t, "room")}

		for left := events; len(left) > 0; {
			count, ok := cutPoint(s.pending, true, limit)
			require.True(t, ok)
			batch := s.cut(count, s.latest.end, limit)
			require.NotEmpty(t, batch.Events)
			require.Equal(t, left[:len(batch.Events)], batch.Events)
			left = left[len(batch.Events):]
			end := batch.Events[len(batch.Events)-1]
			require.Equal(t, end.Token, batch.End.Token)
			require.LessOrEqual(t, change.Size(batch.Events), limit.Bytes)
			require.True(t, len(batch.Events) == 1 || !batch.IsSchema() && end.Kind != change.Schema, "a schema event is not alone")
			require.False(t, len(left) > 0 && batch.End.Covers(left[0].Time), "it covers an event that is still to come")
			require.Equal(t, batch.End.Covers(end.Time), batch.End.BetweenTransactions)
		}
	})
}

func TestATransactionThatHasNotComeWholeIsCutOnlyOnRequest(t *testing.T) {
	events := []change.Event{{Kind: change.Insert, Token: "a"}, {Kind: change.Insert, Token: "b"}, {Kind: change.Insert, Token: "c"}}
	for _, split := range []bool{false, true} {
		count, ok := cutPoint(events, false, Limit{Events: 1, Bytes: 100, Split: func() bool { return split }})

		assert.Equal(t, split, ok)
		assert.Equal(t, split, count == 2, "the last event stays")
	}
}

func TestFollowingLeavesAllButABacklogForNext(t *testing.T) {
	over, cancel := context.WithCancel(t.Context())
	cancel()
	const size = fewBytes/3 + 1
	limit := Limit{Events: 3, Bytes: 4 * size}
	for name, c := range map[string]struct {
		times       []int
		failure     error
		interrupted bool
		taken       int
	}{
		"a backlog":                    {times: []int{1, 2, 3, 4, 5}, taken: 3},
		"few events":                   {times: []int{1, 2}},
		"a schema event":               {times: []int{-1, 2, 3, 4, 5}},
		"a part of a transaction":      {times: []int{1, 1, 1, 1, 1, 1}},
		"an error":                     {times: []int{1, 2, 3, 4, 5}, failure: errSliceEnd},
		"a source that must be proven": {times: []int{1, 2, 3, 4, 5}, interrupted: true},
	} {
		s := &Stream{reader: &reader{}, pending: eventsAt(c.times...), failure: c.failure}
		s.reader.interrupted.Store(c.interrupted)
		for n := range s.pending {
			s.pending[n].Raw = make(bson.Raw, size)
		}

		batch, found := s.Following(t.Context(), over, limit)

		assert.Equal(t, c.taken > 0, found, name)
		assert.Len(t, batch.Events, c.taken, name)
		assert.Len(t, s.pending, len(c.times)-c.taken, name)
		assert.Equal(t, c.interrupted, s.Interrupted(), name)
	}
}

func TestOnlyABacklogWaitsForAFullBatchAndOnlySoLong(t *testing.T) {
	const gap = 100 * time.Millisecond
	for name, c := range map[string]struct {
		more     bool
		patience time.Duration
		taken    int
		waited   time.Duration
	}{
		"a full batch":           {more: true, patience: time.Hour, taken: 6, waited: 2 * gap},
		"the end of patience":    {more: true, patience: gap * 3 / 2, taken: 4, waited: gap * 3 / 2},
		"a stream that keeps up": {patience: time.Hour, taken: 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &Stream{reader: &reader{replies: make(chan reply, 4)}}
			go func() {
				for events := range slices.Chunk(eventsAt(1, 2, 3, 4, 5, 6, 7, 8), 2) {
					s.reader.replies <- reply{events: events, more: c.more, end: &Position{Token: events[1].Token}}
					time.Sleep(gap)
				}
			}()
			asked := time.Now()

			batch, err := s.Next(t.Context(), Limit{Events: 6, Bytes: 1000, Patience: c.patience})

			require.NoError(t, err)
			assert.Len(t, batch.Events, c.taken, name)
			assert.Equal(t, c.waited, time.Since(asked), name)
			time.Sleep(time.Minute) // The bubble must outlast its sender.
		})
	}
}
