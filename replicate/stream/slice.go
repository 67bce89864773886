package stream

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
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

// sliceCommand asks for count events. What lies past the slice's end comes as bare tokens. It passes the
// selection's filter, or the server could scan any number of excluded events to fill its reply.
func (r *reader) sliceCommand(s *slice, count int) cluster.Doc {
	pastEnd := bson.M{"$gt": bson.A{"$_id._data", s.cut.token.Data()}}
	return r.aggregate(bson.M{"resumeAfter": s.from.Document()}, []bson.M{{"clusterTime": bson.M{"$gte": s.cut.at}}}, count,
		bson.M{"$replaceWith": bson.M{"$cond": bson.A{pastEnd, bson.M{"_id": "$_id"}, "$$ROOT"}}})
}

func (r *reader) fetchSlice(ctx context.Context, s *slice, send func(part)) error {
	session, err := r.source.Client.StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	// The count is an estimate, so an eighth more is asked for, unless that is too much for one reply.
	count := 1 + s.cut.events*9/8
	if s.cut.bytes > r.size.Bytes() {
		count = 1 + count*r.size.Bytes()/s.cut.bytes
	}
	step := r.size.Begin(r.size.Bytes())
	cursor, err := r.source.Open(r.in(ctx, session), "admin", r.sliceCommand(s, count))
	if err != nil {
		step.End(err)
		return err
	}
	defer cursor.Close()
	for cursor.Limit(count); ; step = r.size.Begin(r.size.Bytes()) {
		docs, err := cursor.Next(ctx)
		if err == nil {
			// A whole slice stands for a whole reply, since its size follows that.
			step.Resize(min(r.size.Bytes(), rawbson.Size(docs)*r.size.Bytes()/r.sliceBytes()))
		}
		if step.End(err); err != nil {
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
			cursor.Limit(1 + count/3)
		}
		if found {
			return nil
		}
	}
}
