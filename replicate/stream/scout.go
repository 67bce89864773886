package stream

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
)

const (
	// One event is sampled for each 1/samplesPerReply of a reply's bytes, which tells a slice's size to within a quarter or better.
	samplesPerReply = 256
	// envelopeBytes is about what an event has besides its eventSize.
	envelopeBytes = 300
	leadPoll      = 20 * time.Millisecond
)

// cut is where a slice ends, with estimates of its size.
type cut struct {
	token         change.Token
	at            bson.Timestamp
	bytes, events int
}

// patience is how long a cut, or a filtered slice, may take.
func (r *reader) patience() time.Duration { return 3*longestScan + 4*r.source.Info().RoundTrip }

// repliesScouted is how many replies' worth of events the scout covers at a time. With one, a distant scout would mostly wait for the link.
func (r *reader) repliesScouted() int {
	const scanOfOne, most = 50 * time.Millisecond, 4
	return min(most, 1+int(r.source.Info().RoundTrip/scanOfOne))
}

// scout reads a sample of the events after from, each by a chance that follows its size, and so finds cuts at little cost to the link.
// It ends at the present, at an error, and where it finds no cut for a while, as in a large transaction or among excluded events.
// The source was last heard of at heard.
func (r *reader) scout(ctx context.Context, from change.Token, heard time.Time, cuts chan<- cut) error {
	previous, err := from.Time()
	if err != nil {
		return err
	}
	session, err := r.source.Client.StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	fruitless := time.AfterFunc(r.patience(), giveUp)
	defer fruitless.Stop()

	sampleBytes, wanted := r.size.Bytes()/samplesPerReply, samplesPerReply
	size := bson.M{"$add": bson.A{eventSize, envelopeBytes}}
	chance := bson.M{"$abs": bson.M{"$mod": bson.A{bson.M{"$toHashedIndexKey": "$_id._data"}, sampleBytes}}}
	// It starts at a time, because a stream cannot resume after an event that it would not show.
	cursor, err := r.source.Open(r.in(ctx, session), "admin", r.aggregate(bson.M{"startAtOperationTime": previous}, nil, wanted,
		bson.M{"$match": bson.M{"operationType": aboutDocuments, "$expr": bson.M{"$lt": bson.A{chance, size}}}}, bson.M{"$project": bson.M{"size": size}}))
	if err != nil {
		return err
	}
	defer cursor.Close()
	if time.Since(heard) > ShortestRestore {
		r.interrupted.Store(true)
	}
	cursor.Limit(wanted)
	cursor.Await(briefWait)
	found := lead{started: time.Now()}
	for next := (cut{}); ; {
		samples, err := cursor.Next(ctx)
		if err != nil {
			return err
		}
		for _, sample := range samples {
			token := tokenOf(sample)
			if token <= from {
				continue
			}
			// A cut waits for a later sample: a stream that resumed after the source's last event could not show that its time is over.
			// And a server unwinds a transaction from its start for each stream that resumes in it, so none gets two cuts.
			if next.bytes >= r.sliceBytes() && next.at.After(previous) {
				fruitless.Stop()
				for found.outlasts(*r.accepted.Load(), r.timeLeft()) && ctx.Err() == nil {
					clock.Sleep(ctx, leadPoll)
				}
				found.add(next)
				select {
				case cuts <- next:
				case <-ctx.Done():
					return ctx.Err()
				}
				fruitless.Reset(r.patience())
				previous, next = next.at, cut{}
			}
			bytes, _ := sample.Lookup("size").AsInt64OK()
			next.bytes, next.events = next.bytes+max(sampleBytes, int(bytes)), next.events+max(1, sampleBytes/max(1, int(bytes)))
			next.token = token
			next.at, _ = token.Time()
		}
		scanned, _ := change.TokenOf(cursor.ResumeToken()).Time()
		if len(samples) < wanted && (r.source.Info().HasOneOplog() || scanned.T >= cluster.TimeOf(session.ClusterTime()).T) {
			return nil
		}
		// The first replies are small, as the slices are waiting for them.
		wanted = min(2*wanted, samplesPerReply*r.repliesScouted())
		cursor.Limit(wanted)
	}
}
