package stream

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/pace"
	"pcsm/replicate/rawbson"
)

// A stream is one connection. Where that is too slow for a backlog, a scout cuts the backlog into slices, and
// several streams read those at once. A slice counts only if it comes to the very event that the scout ended it with.

const (
	// Slices cost the source more than twice the work, so one stream must be this slow for them.
	slowReply          = 100 * time.Millisecond
	slowBytesPerSecond = 20 << 20
	// After an attempt that has brought nothing, or has failed, one stream reads on for this long.
	slicingPause = 10 * time.Second

	cutsAhead = 16
	// Slices that begin together end together, and late. So a few begin, and each that ends makes room for more.
	firstSlices, slicesPerEnded = 4, 3
)

var errSliceSilent = errors.New("the source is slow to get past excluded events")

// wantsSlices judges a backlog's reply. A cursor's first is small, and slow for other reasons, so it counts only whether the last run ended among slices.
func (r *reader) wantsSlices(docs []bson.Raw, took time.Duration, isFirst bool) bool {
	switch {
	case r.width == nil || !r.source.Remote() || r.unfiltered || time.Now().Before(r.nextSlicing):
		return false
	case isFirst:
		return r.slicing.Load()
	}
	return took > slowReply && float64(rawbson.Size(docs)) < slowBytesPerSecond*took.Seconds()
}

// sliceBytes keeps the slices that are under way within four replies.
func (r *reader) sliceBytes() int { return 4 * r.size.Bytes() / max(8, r.width.Workers()) }

// readSlices delivers as much of a backlog as the scout finds, and then returns errReopen. It returns nil if that was nothing.
// What has failed a slice is left for the one stream to meet, and to explain.
func (r *reader) readSlices(ctx context.Context) error {
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	if !r.width.Known() {
		r.width.Guess(max(firstSlices, r.source.Connections(ctx)/2)) // It waits for the link's probes.
	}
	from, heard, cuts := r.delivered, r.heard, make(chan cut, cutsAhead)
	go func() {
		defer close(cuts)
		err := r.scout(reading, from, heard, cuts)
		if err != nil && !errors.Is(err, context.Canceled) {
			r.interrupted.Store(true)
		}
		r.log.Debug("the scout has ended", "error", err)
	}()
	r.slicing.Store(true)
	err := (&window{reader: r, last: from, cuts: cuts, room: firstSlices}).run(reading)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	r.slicing.Store(false)
	if err != nil || r.delivered == from {
		r.nextSlicing = time.Now().Add(slicingPause)
	}
	if _, fatal := errors.AsType[undelivered](err); fatal {
		return err
	} else if err != nil {
		r.log.Info("one stream reads on, in place of several", "reason", err)
		r.interrupted.Store(true)
	} else if r.delivered == from {
		return nil
	}
	return errReopen
}

// undelivered is an error about events that have been read, which reading them again would not mend.
type undelivered struct{ error }

func (u undelivered) Unwrap() error { return u.error }

// window is the slices that are under way, in their order.
type window struct {
	*reader
	cuts <-chan cut
	// last is where the last slice ends.
	last        change.Token
	slices      []*slice
	bytes, room int
	// ready is what has come in order, and is yet to be delivered.
	ready part
}

func (w *window) run(ctx context.Context) error {
	for w.cuts != nil || len(w.slices) > 0 {
		var (
			cuts    <-chan cut
			parts   <-chan part
			silence <-chan time.Time
		)
		if len(w.slices) < min(w.room, w.width.Workers()) && w.bytes < pace.MostBytes {
			cuts = w.cuts
		}
		if len(w.slices) > 0 {
			parts = w.slices[0].parts
		}
		if w.filtering() {
			silence = time.After(w.patience())
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-silence:
			// Otherwise the scout may just be waiting for the target.
			if len(w.replies) == 0 {
				return errSliceSilent
			}
		case next, found := <-cuts:
			if found {
				w.begin(ctx, next)
			} else {
				w.cuts = nil
			}
		case p := <-parts:
			if err := w.accept(ctx, p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *window) begin(ctx context.Context, end cut) {
	s := &slice{from: w.last, cut: end, started: time.Now(), parts: make(chan part, 1)}
	w.slices, w.last, w.bytes = append(w.slices, s), end.token, w.bytes+end.bytes
	go w.readSlice(ctx, s)
}

// accept joins the parts that have come already, so that a backlog makes large batches.
func (w *window) accept(ctx context.Context, p part) error {
	if p.err != nil {
		return p.err
	}
	// On a sharded source, a slice's last event vouches only for its own shard.
	if p.received.Sub(w.heard) > ShortestRestore {
		w.interrupted.Store(true)
	}
	if p.received.After(w.heard) {
		w.heard = p.received
	}
	p.docs = append(w.ready.docs, p.docs...)
	w.ready = p
	if s := w.slices[0]; p.last {
		w.width.Observe(s.cut.bytes, s.started, len(w.slices))
		w.slices, w.bytes, w.room = slices.Delete(w.slices, 0, 1), w.bytes-s.cut.bytes, w.room+slicesPerEnded-1
	}
	if len(w.slices) > 0 && len(w.slices[0].parts) > 0 && rawbson.Size(p.docs) < w.size.Bytes()-w.sliceBytes() {
		return nil
	}
	w.ready = part{}
	events, err := w.parse(p.docs, false) // A slice passes all events of its last cluster time.
	if err == nil {
		err = w.deliver(ctx, reply{events: events, more: true, sourceTime: p.sourceTime, received: p.received}, tokenOf(p.docs[len(p.docs)-1]))
	}
	if err != nil {
		return undelivered{err}
	}
	return nil
}
