package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"pcsm/replicate/activity"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/pace"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/selection"
)

const (
	firstReplyEvents = 256
	// Few events may match a query, and the server is silent until it has them all.
	firstMatchingEvents = 32
	replyEvents         = 20_000
	// replyGrowth bounds the next reply by the last on a slow link, where a few large events among small ones could take a whole run.
	replyGrowth = 4
	// backlogSeconds is further behind than a stream that keeps up seems, by a clock of whole seconds.
	backlogSeconds = 2

	largestExcluded = 8 << 20

	idleWait  = 100 * time.Millisecond
	briefWait = time.Millisecond
	// longestScan leaves the shortest invocation time to get somewhere without the filter.
	longestScan = time.Second
	// A no-op is due this often while someone waits for a time, and this often otherwise.
	awaitedNoteGap = 100 * time.Millisecond
	idleNoteGap    = time.Second

	// ShortestRestore is less than any server takes to stop, be restored and win an election.
	ShortestRestore = time.Second
)

// errReopen asks for a new cursor, from where the last left off.
var errReopen = errors.New("reopen the stream")

// reply is one answer of the server.
type reply struct {
	events []change.Event
	token  change.Token
	// end is set if the events so far are known to be all that their cluster times have.
	end *Position
	// more says that a backlog seems to follow.
	more bool
	// sourceTime is the source's clock, in seconds, when the reply was received.
	sourceTime uint32
	received   time.Time
	err        error
}

// goal is a time that the caller has been waiting for the stream to pass.
type goal struct {
	at    bson.Timestamp
	since time.Time
}

// reader fetches and parses a few replies ahead of the batches.
type reader struct {
	source    *cluster.Cluster
	selection selection.Selection
	queries   Queries
	// selected and matching are the filters of those two, or nil. match is a scan's own.
	selected, matching, match bson.M
	skims                     bool
	replies                   chan reply
	// taken hears when one of the replies has been, and accepted is where that ends.
	taken    chan struct{}
	accepted atomic.Pointer[change.Token]
	timeLeft func() time.Duration
	// size bounds the replies, and activity hears of them.
	size     *pace.Size
	activity *activity.Monitor
	// width is how many slices of a backlog are read at once, or nil for none. None are tried before nextSlicing.
	width       *pace.Width
	nextSlicing time.Time
	slicing     *atomic.Bool
	log         *slog.Logger
	goal        atomic.Pointer[goal]
	// heard is when the server last answered. interrupted says that a cursor was opened after a longer silence than ShortestRestore.
	heard       time.Time
	interrupted atomic.Bool

	// complete is the latest position that a reply ended on.
	complete Position
	// lastEvent is the time of the latest event that this cursor has returned.
	lastEvent bson.Timestamp
	lastNote  time.Time
	// committed is a time up to which the oplog could be read before the latest reply was asked for.
	committed bson.Timestamp
	// delivered is the post-batch token of the latest reply.
	delivered change.Token
	// unfiltered says that excluded events are read too, because a server that filters
	// says nothing, and so gives no place to resume from, until it has scanned them all.
	unfiltered bool
	// askedForMore says that the latest reply was to be larger than a cursor's first, so that a new cursor may do without unfiltered.
	askedForMore bool
	// dodging says that the cursor begins at a time, and filters, to get past an excluded entry that the server cannot make an event of.
	// It then repeats the events up to seen.
	dodging bool
	seen    change.Token
	// onPrimary says that the user's chosen member has too short an oplog, as after an initial sync.
	onPrimary atomic.Bool
	// checked is the time up to which the oplog has been searched for applyOps, unless the user may not read it.
	checked     bson.Timestamp
	oplogDenied bool
}

// in is the context of one of the reader's cursors.
func (r *reader) in(ctx context.Context, session *mongo.Session) context.Context {
	return cluster.Sparing(mongo.NewSessionContext(ctx, session), !r.onPrimary.Load())
}

func (r *reader) filtering() bool { return !r.unfiltered && (r.selected != nil || r.matching != nil) }

// command opens the stream where the reader has got to.
func (r *reader) command(batchSize int, more ...bson.M) cluster.Doc {
	start := bson.M{"startAtOperationTime": clock.JustAfter(r.complete.Through)}
	from := max(r.complete.Token, r.delivered)
	if at, _ := from.Time(); from != "" && !r.dodging && !at.Before(r.complete.Through) {
		start = bson.M{"resumeAfter": from.Document()}
	}
	var also []bson.M
	if r.unfiltered {
		// An excluded event that is too large for a reply must not stop the stream.
		also = append(also, bson.M{"$expr": bson.M{"$lt": bson.A{eventSize, largestExcluded}}})
	}
	return r.aggregate(start, also, batchSize, more...)
}

var aboutDocuments = bson.M{"$in": bson.A{"insert", "update", "replace", "delete"}}

// aggregate asks for the selection's events, and for the excluded ones that match any of also.
func (r *reader) aggregate(start bson.M, also []bson.M, batchSize int, more ...bson.M) cluster.Doc {
	options := Options(r.source.Info())
	maps.Copy(options, start)
	pipeline := []bson.M{{"$changeStream": options}}
	for _, filter := range []bson.M{r.selected, r.matching} {
		if filter != nil {
			wanted := append([]bson.M{filter, {"operationType": bson.M{"$not": aboutDocuments}}}, also...)
			pipeline = append(pipeline, bson.M{"$match": bson.M{"$or": wanted}})
		}
	}
	if r.match != nil {
		pipeline = append(pipeline, bson.M{"$match": r.match})
	}
	if r.skims {
		pipeline = append(pipeline, bson.M{"$unset": bson.A{"fullDocument", "rawUpdateDescription"}}, bson.M{"$set": bson.M{"fullDocument": bson.M{"$literal": bson.M{}}}})
	}
	return cluster.Command("aggregate", 1).With(bson.M{"pipeline": append(pipeline, more...), "cursor": bson.M{"batchSize": batchSize}})
}

func (r *reader) run(ctx context.Context) {
	r.checked = r.complete.Through
	err := errReopen
	for errors.Is(err, errReopen) {
		filtering := r.filtering() && !r.dodging
		reading, abandon := context.WithCancelCause(ctx)
		silence := time.AfterFunc(longestScan, func() {
			if filtering {
				abandon(errReopen)
			}
		})
		err = r.read(reading, silence)
		silence.Stop()
		// A filtered stream cannot resume from an excluded event.
		if silent := errors.Is(context.Cause(reading), errReopen); silent || filtering && cluster.HasCode(err, cluster.ChangeStreamFatalError) {
			r.unfiltered, err = !silent || !r.askedForMore, errReopen
		}
		if cluster.HasCode(err, cluster.ChangeStreamHistoryLost) && r.source.SparesPrimary() && !r.onPrimary.Swap(true) {
			err = errReopen
		}
		if r.dodging = r.unfiltered && cluster.HasCode(err, takenForDiff); r.dodging {
			r.unfiltered, r.seen, err = false, max(r.complete.Token, r.delivered), errReopen
		}
		abandon(nil)
		r.noteUnfinished()
	}
	err = r.explain(ctx, err)
	select {
	case r.replies <- reply{err: fmt.Errorf("read the change stream: %w", err)}:
	case <-ctx.Done():
	}
}

// read keeps silence running while it waits for the server.
func (r *reader) read(ctx context.Context, silence *time.Timer) error {
	session, err := r.source.Client.StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	first := firstReplyEvents
	if r.askedForMore = false; r.size.Reduced() {
		first = 1
	} else if r.matching != nil {
		first = firstMatchingEvents
	}
	step, asked, wanted := r.size.Begin(r.size.Bytes()), time.Now(), first
	cursor, err := r.source.Open(r.in(ctx, session), "admin", r.command(first))
	if err != nil {
		step.End(err)
		return err
	}
	defer cursor.Close()
	cursor.Limit(first)
	if time.Since(r.heard) > ShortestRestore {
		r.interrupted.Store(true)
	}
	r.lastNote = time.Now()
	opened := r.complete
	for isFirst := true; ; isFirst, step, asked = false, r.size.Begin(r.size.Bytes()), time.Now() {
		docs, err := cursor.Next(ctx)
		if err == nil {
			step.Resize(rawbson.Size(docs))
			r.activity.Alive()
		}
		step.End(err)
		if !silence.Stop() && r.filtering() && !r.dodging {
			<-ctx.Done() // Were it to end later, the reader would resume after a reply that it has not handed on.
		}
		if err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		if cursor.Exhausted() {
			return fmt.Errorf("the source closed the cursor: %w", cluster.ErrUnavailable)
		}
		r.heard = time.Now()
		next := reply{received: r.heard, sourceTime: cluster.TimeOf(session.ClusterTime()).T}
		if next.events, err = r.parse(docs, r.filtering()); err != nil {
			return err
		}
		token := change.Token(strings.Clone(string(change.TokenOf(cursor.ResumeToken()))))
		if next.end, err = r.endOf(token, len(docs) == 0); err != nil {
			return err
		}
		// A mongos does not fill its replies, even in a backlog.
		next.more = len(docs) >= wanted || len(docs) > 0 && next.sourceTime > r.lastEvent.T+backlogSeconds
		heldUp := next.more && len(r.replies) == 0 && r.wantsSlices(docs, time.Since(asked), isFirst)
		if err := r.deliver(ctx, next, token); err != nil {
			return err
		}
		if heldUp {
			if err := r.readSlices(ctx); err != nil {
				return err
			}
		}
		if len(docs) == 0 {
			nudged, err := r.nudge(ctx)
			if err != nil {
				return err
			}
			// An open cursor hears of its shards' no-ops only once a second. One that has not moved yet may just be slow to start.
			if nudged && next.end != nil && r.complete != opened && r.awaited() && !r.source.Info().HasOneOplog() {
				return errReopen
			}
			if at, _ := token.Time(); r.unfiltered && at.After(r.lastEvent) && !r.lastEvent.IsZero() {
				r.unfiltered = false
				return errReopen
			}
		}
		silence.Reset(longestScan)
		most := replyEvents
		if r.size.Reduced() || r.source.Remote() && next.more {
			most = min(most, replyGrowth*len(docs))
		}
		if r.filtering() && len(docs) >= wanted {
			most = min(most, max(first, int(float64(len(docs))*longestScan.Seconds()/3/next.received.Sub(asked).Seconds())))
		}
		wanted = cmp.Or(cursor.Fit(docs, r.size.Bytes(), most), wanted)
		r.askedForMore = wanted > first
		cursor.Await(r.awaitTime(next.end == nil))
	}
}

// deliver hands on a reply, which ends at a token.
func (r *reader) deliver(ctx context.Context, next reply, token change.Token) error {
	if err := r.checkApplyOps(ctx); err != nil {
		return err
	}
	next.token = token
	select {
	case r.replies <- next:
		r.delivered = token
	case <-ctx.Done():
		return ctx.Err()
	}
	// One reply with a huge document is enough to have ahead.
	for huge := change.Size(next.events) > pace.HugeBytes; huge && len(r.replies) > 0; {
		select {
		case <-r.taken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// parse is told whether each event has passed the filters on its own merit.
func (r *reader) parse(docs []bson.Raw, filtered bool) ([]change.Event, error) {
	events := make([]change.Event, 0, len(docs))
	for _, doc := range docs {
		event, err := change.Parse(doc)
		if err != nil {
			return nil, catalog.Fault{Namespace: catalog.Visible(event.Namespace()), Err: err}
		}
		r.lastEvent, event.Matches = event.Time, filtered && r.queries.vouchesFor(&event)
		if event.Token > r.seen && (event.Kind != change.Schema || r.concernsSelection(&event)) {
			events = append(events, event)
		}
	}
	return events, nil
}

func (r *reader) concernsSelection(event *change.Event) bool {
	from, to := event.Namespace(), event.RenamedTo()
	switch event.Operation() {
	case "startIndexBuild", "abortIndexBuild":
		return false // createIndexes comes when a build commits.
	case "dropDatabase":
		return r.selection.Reaches(from.DB)
	case "drop":
		return r.affectsSelection(from)
	case "rename":
		return r.selection.Has(from.DB, from.Name) || r.selection.Has(to.DB, to.Name)
	}
	return r.selection.Has(from.DB, from.Name)
}

// affectsSelection says that a collection is selected, or holds the definitions of views that may be.
func (r *reader) affectsSelection(ns change.Namespace) bool {
	if ns.Name == "system.views" {
		return r.selection.Reaches(ns.DB)
	}
	return r.selection.Has(ns.DB, ns.Name)
}
