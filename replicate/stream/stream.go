// Package stream reads the source's change stream and cuts it into batches.
package stream

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/activity"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/pace"
	"pcsm/replicate/selection"
)

// Position is a place in the stream.
type Position struct {
	// Token is where to resume. Without one, or if it is older than Through, the stream starts just after Through.
	Token change.Token `bson:"token"`
	// Through is a cluster time up to which every event lies before this place.
	Through bson.Timestamp `bson:"through"`
	// BetweenTransactions says that no later event lies before it.
	BetweenTransactions bool `bson:"level"`
}

// After is the position that follows everything up to a cluster time.
func After(t bson.Timestamp) Position { return Position{Through: t, BetweenTransactions: true} }

// Covers says that every event up to t lies before the position.
func (p Position) Covers(t bson.Timestamp) bool { return !t.After(p.Through) }

// AtEntry is the position itself or, if a hold has moved that on in time alone, one at or just before an entry of the oplog.
func (p Position) AtEntry() Position {
	if at, err := p.Token.Time(); err == nil && at.Before(p.Through) {
		p.Through = clock.JustBefore(at)
	}
	return p
}

func (p Position) String() string {
	return fmt.Sprintf("%s (%s)", clock.Text(p.Through), clock.Date(p.Through).Format(time.RFC3339))
}

// Batch is one schema event, or any number of events about documents.
type Batch struct {
	Events []change.Event
	End    Position
	// Behind is how many seconds End was behind the source.
	Behind int64
	// Quiet is for the caller to set: the source had no transaction under way at End.
	Quiet bool
	// Held says that the limit allows nothing later yet.
	Held bool
}

const fewEvents, fewBytes = 1000, 2 << 20

// AreFew says that events are not worth more than one transaction.
func AreFew(events []change.Event) bool {
	return len(events) <= fewEvents && change.Size(events) < fewBytes
}

// AtOneTime says that the batch has events, and that they share a cluster time, as those of a transaction do.
func (b Batch) AtOneTime() bool {
	return len(b.Events) > 0 && b.Events[0].Time.Equal(b.Events[len(b.Events)-1].Time)
}

// IsSchema says that the batch is one schema event.
func (b Batch) IsSchema() bool { return len(b.Events) > 0 && b.Events[0].Kind == change.Schema }

// Limit bounds a batch.
type Limit struct {
	// These give way to keep a transaction whole. The last two may be zero for no limit.
	Events, Commands, WholeBytes int
	// Bytes does not give way.
	Bytes int
	// Split, if it is not nil, says that the part of a transaction that has come is better than nothing.
	Split func() bool
	// MustInclude, if set, overrides all: the batch ends no earlier than this event.
	MustInclude change.Token
	Hold        Hold
	// Patience is how long a backlog's batch may wait to be full.
	Patience time.Duration
}

// Stream is an open change stream.
type Stream struct {
	reader  *reader
	close   context.CancelFunc
	pending []change.Event
	latest  reply
	// at is where the latest batch ended.
	at Position
	// failure is the reader's, which ends the stream.
	failure error
}

// Open starts to read after from. It returns at once; errors come from Next.
func Open(ctx context.Context, source *cluster.Cluster, selected selection.Selection, queries Queries, from Position,
	steps *pace.Pace, monitor *activity.Monitor, log *slog.Logger,
) *Stream {
	return open(ctx, steps.RepliesAhead(), &reader{
		source: source, selection: selected, queries: queries, complete: from, activity: monitor, log: log,
		size: steps.Reply, width: &steps.Readers, slicing: &steps.Slicing, timeLeft: steps.TimeLeft,
	})
}

// Queries are those that it was opened with.
func (s *Stream) Queries() Queries { return s.reader.queries }

func open(ctx context.Context, repliesAhead int, r *reader) *Stream {
	ctx, cancel := context.WithCancel(ctx)
	r.heard, r.replies, r.taken = time.Now(), make(chan reply, repliesAhead), make(chan struct{}, 1)
	r.goal.Store(&goal{since: time.Now()})
	r.accepted.Store(new(change.Token))
	r.selected, r.matching = r.selection.Filter(), r.queries.filter()
	opened := &Stream{reader: r, close: cancel, at: r.complete}
	go r.run(ctx)
	return opened
}

// Close ends the stream.
func (s *Stream) Close() { s.close() }

// Interrupted says, once, that the source may have been restored since the stream was opened, without an error to show it.
func (s *Stream) Interrupted() bool { return s.reader.interrupted.Swap(false) }

// WaitingFor says that the caller is waiting for the stream to pass a time.
func (s *Stream) WaitingFor(at bson.Timestamp) {
	if at.After(s.reader.goal.Load().at) {
		s.reader.goal.Store(&goal{at: at, since: time.Now()})
	}
}

// Next returns what is ready, up to the limit. An idle stream gives empty batches.
// If ctx ends first, the stream stays usable.
func (s *Stream) Next(ctx context.Context, limit Limit) (Batch, error) {
	for fresh := false; ; fresh = true {
		if fresh = s.takeReady(limit) || fresh; s.latest.more && limit.Patience > 0 {
			patient, cancel := context.WithTimeout(ctx, limit.Patience)
			fresh = s.Fill(patient, limit) || fresh
			cancel()
			limit.Patience = 0
		}
		if s.failure != nil {
			return Batch{}, s.failure
		}
		// The event that the batch must include may be of a collection that is no longer selected.
		if end := s.latest.end; end != nil && end.Token >= limit.MustInclude && len(s.pending) > 0 {
			limit.MustInclude = min(limit.MustInclude, s.pending[len(s.pending)-1].Token)
		}
		if until, holds := s.heldAt(limit); holds {
			return s.cutHeld(ctx, until, limit), nil
		}
		if count, ok := cutPoint(s.pending, s.latest.end != nil, limit); ok && (fresh || count > 0) {
			return s.cut(count, s.latest.end, limit), nil
		}
		if !s.awaitReply(ctx) {
			return Batch{}, ctx.Err()
		}
	}
}

// Following is Next for a backlog. It returns only a batch that has more than a few events, ends between transactions,
// and needs no proof of the source. Anything else, an error too, is left for Next. It waits until ctx ends, and returns none after stop has.
func (s *Stream) Following(stop, ctx context.Context, limit Limit) (Batch, bool) {
	for {
		if s.takeReady(limit); s.failure != nil || s.reader.interrupted.Load() || stop.Err() != nil {
			return Batch{}, false
		}
		if _, holds := s.heldAt(limit); holds {
			return Batch{}, false
		}
		count, ok := cutPoint(s.pending, s.latest.end != nil, limit)
		if ok && !AreFew(s.pending[:count]) && s.pending[0].Kind != change.Schema && (count == len(s.pending) || !s.pending[count-1].Time.Equal(s.pending[count].Time)) {
			return s.cut(count, s.latest.end, limit), true
		}
		if len(s.pending) > 2*fewEvents || len(s.pending) > 1 && change.Size(s.pending) >= limit.Bytes/2 || !s.awaitReply(ctx) {
			return Batch{}, false
		}
	}
}

// Fill gathers a backlog's events for the next batch, until it is full or ctx ends. It says whether a reply came.
func (s *Stream) Fill(ctx context.Context, limit Limit) (took bool) {
	for s.latest.more && s.hasRoom(limit) && s.awaitReply(ctx) {
		took = true
	}
	return took
}

// takeReady accepts the replies that cost no waiting, so that a backlog makes large batches.
func (s *Stream) takeReady(limit Limit) (took bool) {
	for len(s.reader.replies) > 0 && s.hasRoom(limit) {
		s.accept(<-s.reader.replies)
		took = true
	}
	return took
}

func (s *Stream) hasRoom(limit Limit) bool {
	return s.failure == nil && len(s.pending) < limit.Events && change.Size(s.pending) < limit.Bytes
}

func (s *Stream) awaitReply(ctx context.Context) bool {
	select {
	case next := <-s.reader.replies:
		s.accept(next)
		return true
	case <-ctx.Done():
		return false
	}
}

func (s *Stream) accept(next reply) {
	select {
	case s.reader.taken <- struct{}{}:
	default:
	}
	if s.failure = next.err; s.failure == nil {
		s.reader.accepted.Store(new(next.token))
		s.pending = append(s.pending, next.events...)
		next.events = nil
		s.latest = next
	}
}

// cut takes the first events. The batch ends at end if it has all of them, or none.
func (s *Stream) cut(count int, end *Position, limit Limit) Batch {
	batch := Batch{Events: s.pending[:count:count]}
	if end != nil && (count == 0 || count == len(s.pending)) {
		batch.End = *end
	} else {
		last := s.pending[count-1]
		batch.End = Position{Token: change.Token(strings.Clone(string(last.Token))), Through: last.Time, BetweenTransactions: true}
		if count < len(s.pending) && last.Time.Equal(s.pending[count].Time) {
			batch.End.Through, batch.End.BetweenTransactions = clock.JustBefore(last.Time), false
		}
	}
	if s.pending = s.pending[count:]; len(s.pending) == 0 {
		s.pending = nil
	}
	s.at, batch.Behind = batch.End, max(0, int64(s.sourceTime().T)-int64(limit.Hold.Delay.Seconds())-int64(clock.JustAfter(batch.End.Through).T))
	return batch
}

func (s *Stream) sourceTime() bson.Timestamp {
	return bson.Timestamp{T: s.latest.sourceTime + uint32(time.Since(s.latest.received).Seconds())}
}

// cutPoint says how many events make the next batch, or that it must wait for more.
// complete says that no further event has the cluster time of the last.
func cutPoint(events []change.Event, complete bool, limit Limit) (count int, ok bool) {
	lastWholeCut, bytes, commands := 0, 0, change.Commands{}
	for n := range events {
		bytes += len(events[n].Raw)
		full := bytes > limit.Bytes
		enough := limit.Commands > 0 && commands.Add(&events[n]) > limit.Commands || n >= limit.Events || limit.WholeBytes > 0 && bytes > limit.WholeBytes
		if n > 0 {
			previous := &events[n-1]
			if previous.Kind == change.Schema || events[n].Kind == change.Schema {
				return n, true
			}
			if previous.Token >= limit.MustInclude {
				if !previous.Time.Equal(events[n].Time) {
					lastWholeCut = n
				}
				if lastWholeCut > 0 && (full || enough) {
					return lastWholeCut, true
				}
				if full {
					return n, true
				}
			}
		}
	}
	if complete && (len(events) == 0 || events[len(events)-1].Token >= limit.MustInclude) {
		return len(events), true
	}
	// The last event stays, as the one that shows where the batch ends.
	if last := len(events) - 1; lastWholeCut == 0 && last > 0 && events[last-1].Token >= limit.MustInclude && limit.Split != nil && limit.Split() {
		return last, true
	}
	return lastWholeCut, lastWholeCut > 0
}
