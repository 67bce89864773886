package stream

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/pace"
	"pcsm/replicate/rawbson"
)

// A stream is one connection. Where that is too slow for a backlog, a scout cuts the backlog into slices, and
// several streams read those at once. A slice counts only if it comes to the very event that the scout ended it with.

const (
	// Slices cost the source more than twice the work, so one stream must be this slow for them.
	slowReply          = 100 * time.Millisecond
	slowBytesPerSecond = 20 << 20

	cutsAhead = 16
)

var errSliceEnd = errors.New("a slice of the stream lacks its last event")

// slice is the events after one token, up to and with another.
type slice struct {
	from    change.Token
	cut     cut
	started time.Time
	parts   chan part
}

// part is one reply's share of a slice.
type part struct {
	docs       []bson.Raw
	last       bool
	sourceTime uint32
	received   time.Time
	err        error
}

func (r *reader) isSlow(docs []bson.Raw, took time.Duration) bool {
	return r.width != nil && r.source.Remote() && !r.unfiltered && r.lastEvent.T > r.unsliced.T &&
		took > slowReply && float64(rawbson.Size(docs)) < slowBytesPerSecond*took.Seconds()
}

// sliceBytes keeps the slices that are under way within four replies.
func (r *reader) sliceBytes() int { return 4 * r.size.Bytes() / max(8, r.width.Workers()) }

// readSlices delivers as much of a backlog as the scout finds, and then returns errReopen. It returns nil if that was nothing.
// What has failed a slice is left for the one stream to meet, and to explain.
func (r *reader) readSlices(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r.width.Guess(r.source.Connections(ctx) / 2)
	from, first, cuts := r.delivered, r.delivered, make(chan cut, cutsAhead)
	go r.scout(ctx, from, r.heard, cuts)
	var window []*slice
	for bytes := 0; cuts != nil || len(window) > 0; {
		var more <-chan cut
		var parts <-chan part
		if len(window) < r.width.Workers() && bytes < pace.MostBytes {
			more = cuts
		}
		if len(window) > 0 {
			parts = window[0].parts
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case next, found := <-more:
			if !found {
				cuts = nil
				continue
			}
			s := &slice{from: from, cut: next, started: time.Now(), parts: make(chan part, 1)}
			window, from, bytes = append(window, s), next.token, bytes+next.bytes
			go r.readSlice(ctx, s)
		case p := <-parts:
			if p.err != nil {
				r.interrupted.Store(true)
				r.unsliced = bson.Timestamp{T: math.MaxUint32}
				return errReopen
			}
			if err := r.deliverPart(ctx, p); err != nil {
				return err
			}
			if s := window[0]; p.last {
				r.width.Observe(s.cut.bytes, s.started, len(window))
				window, bytes = slices.Delete(window, 0, 1), bytes-s.cut.bytes
			}
		}
	}
	if r.unsliced = r.lastEvent; r.delivered == first {
		return nil
	}
	return errReopen
}

func (r *reader) deliverPart(ctx context.Context, p part) error {
	events, err := r.parse(p.docs)
	if err != nil {
		return err
	}
	r.heard = p.received
	return r.deliver(ctx, reply{events: events, sourceTime: p.sourceTime, received: p.received}, tokenOf(p.docs[len(p.docs)-1]))
}

// tokenOf keeps nothing of the event in memory.
func tokenOf(event bson.Raw) change.Token {
	id, _ := event.Lookup("_id").DocumentOK()
	return change.Token(strings.Clone(string(change.TokenOf(id))))
}

func (r *reader) readSlice(ctx context.Context, s *slice) {
	send := func(p part) {
		select {
		case s.parts <- p:
		case <-ctx.Done():
		}
	}
	if err := r.fetchSlice(ctx, s, send); err != nil {
		send(part{err: err})
	}
}

func (r *reader) fetchSlice(ctx context.Context, s *slice, send func(part)) error {
	session, err := r.source.Client.StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	// The count is an estimate, so a little more is asked for. What lies past the end comes as bare tokens, and
	// passes the selection's filter, or the server could scan any number of excluded events to fill its reply.
	count := 1 + s.cut.events*9/8*min(s.cut.bytes, r.size.Bytes())/s.cut.bytes
	pastEnd := bson.M{"$gt": bson.A{"$_id._data", s.cut.token.Data()}}
	command := r.aggregate(bson.M{"resumeAfter": s.from.Document()}, []bson.M{{"clusterTime": bson.M{"$gte": s.cut.at}}}, count,
		bson.M{"$replaceWith": bson.M{"$cond": bson.A{pastEnd, bson.M{"_id": "$_id"}, "$$ROOT"}}})
	step := r.size.Begin(r.size.Bytes())
	cursor, err := r.source.Open(mongo.NewSessionContext(ctx, session), "admin", command)
	if step.End(err); err != nil {
		return err
	}
	defer cursor.Close()
	for cursor.Limit(count); ; cursor.Limit(1 + count/3) {
		docs, err := cursor.Next(ctx)
		if err != nil {
			return err
		}
		r.activity.Alive()
		end, found := slices.BinarySearchFunc(docs, s.cut.token, func(doc bson.Raw, last change.Token) int {
			return strings.Compare(string(tokenOf(doc)), string(last))
		})
		switch scanned := change.TokenOf(cursor.ResumeToken()); {
		case found:
			docs = docs[:end+1]
		case end < len(docs) || scanned > s.cut.token || cursor.Exhausted():
			return errSliceEnd
		}
		if len(docs) > 0 {
			send(part{docs: docs, last: found, sourceTime: cluster.TimeOf(session.ClusterTime()).T, received: time.Now()})
		}
		if found {
			return nil
		}
	}
}
