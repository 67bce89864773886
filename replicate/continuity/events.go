package continuity

import (
	"context"
	"math"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/stream"
)

const (
	// A search takes a round trip for each reply, so a distant source sends more in one, unless they are padded.
	eventsPerReply, eventsPerDistantReply = 128, 2048
	distantRoundTrip                      = 50 * time.Millisecond
	// A shard sends its mongos 16 MB of a backlog, however few events were asked for. Padded ones fill that in a twentieth of the time.
	paddingBytes = 8 << 10
	// firstSpan is how many oplog entries back the search for a last event begins. Later spans are whole seconds.
	firstSpan  = 16
	spanGrowth = 8
	replyWait  = 5 * time.Millisecond
)

// oplogStart is before every entry. A stream opens there only if the oplog begins with the set's initiation.
var oplogStart = bson.Timestamp{T: 1, I: 1}

// lastingKinds are the events that every version shows, so that an upgrade of the source loses no marker.
var lastingKinds = bson.M{"$match": bson.M{"operationType": bson.M{"$in": bson.A{
	"insert", "update", "replace", "delete", "create", "drop", "rename", "createIndexes", "dropIndexes", "modify",
}}}}

func pads(source *cluster.Cluster) bool { return !source.Info().RunsCommandsItself() }

func rolledPast(err error) bool {
	const incompleteTransactionHistory = 217
	return cluster.HasCode(err, cluster.ChangeStreamHistoryLost, incompleteTransactionHistory)
}

// lastEvent returns a shard's last event from floor to through, or zero. It searches backwards in growing spans until one has
// events, and then bisects. So it asks an idle oplog few times, and reads little of a busy one, where one entry can be hundreds of events.
func lastEvent(ctx context.Context, source *cluster.Cluster, shard string, floor, through bson.Timestamp) (found Sample, err error) {
	from, seconds := bson.Timestamp{T: through.T, I: through.I - min(through.I, firstSpan)}, int64(1)
	most := eventsPerReply
	if source.Info().RoundTrip > distantRoundTrip && !pads(source) {
		most = eventsPerDistantReply
	}
	for !floor.After(through) {
		from = clock.Latest(from, floor)
		var last Sample
		read := 0
		complete, err := visitEvents(ctx, source, Marker{Shard: shard, From: from, To: through}, most, func(event Sample) bool {
			last, read = event, read+1
			return read < most
		}, lastingKinds)
		switch {
		case err != nil:
			return found, err
		case last.At.IsZero():
			through, seconds = clock.JustBefore(from), seconds*spanGrowth
		case complete:
			return last, nil
		default:
			found, floor = last, clock.JustAfter(last.At)
		}
		if from = (bson.Timestamp{T: uint32(max(0, int64(through.T)+1-seconds))}); !found.At.IsZero() {
			from = between(floor, through)
		}
	}
	return found, nil
}

// between returns a time about halfway through the entries from low to high.
func between(low, high bson.Timestamp) bson.Timestamp {
	switch {
	case low.T < high.T:
		return bson.Timestamp{T: high.T - (high.T-low.T)/2}
	case high.I == math.MaxUint32: // Nothing tells how many entries the second has.
		return bson.Timestamp{T: low.T, I: uint32(min(math.MaxUint32, spanGrowth*(int64(low.I)+firstSpan)))}
	}
	return bson.Timestamp{T: low.T, I: low.I + (max(low.I, high.I)-low.I)/2}
}

// visitEvents gives a shard's events within a span, until visit returns false. It says whether it
// reached the span's end, for which it waits.
func visitEvents(ctx context.Context, source *cluster.Cluster, span Marker, batchSize int, visit func(Sample) bool, stages ...bson.M) (bool, error) {
	options := stream.Options(source.Info())
	options["startAtOperationTime"] = span.From
	fields := bson.M{"clusterTime": 1, "wallTime": 1}
	if pads(source) {
		fields["padding"] = strings.Repeat(" ", paddingBytes)
	}
	pipeline := append(append([]bson.M{{"$changeStream": options}}, stages...), bson.M{"$project": fields})
	command := cluster.Command("aggregate", 1).With(bson.M{"pipeline": pipeline, "cursor": bson.M{"batchSize": batchSize}})
	if span.Shard != "" {
		command = command.With(bson.M{"$_passthroughToShard": bson.M{"shard": span.Shard}})
	}
	cursor, err := source.Open(ctx, "admin", command)
	if err != nil {
		return false, err
	}
	defer func() { go cursor.Close() }() // A search does not wait for that round trip.
	cursor.Await(replyWait)
	cursor.Limit(batchSize)
	for {
		events, err := cursor.Next(ctx)
		if err != nil {
			return false, err
		}
		for _, event := range events {
			sample := sampleOf(event)
			if sample.At.After(span.To) {
				return true, nil
			}
			if !visit(sample) {
				return false, nil
			}
		}
		if cursor.Exhausted() {
			return false, cluster.Unavailable("the source closed a change stream")
		}
		// A stream that has read nothing yet gives its starting time.
		scanned, err := change.TokenOf(cursor.ResumeToken()).Time()
		if err != nil || len(events) == 0 && scanned.After(span.From) && !span.To.After(scanned) {
			return err == nil, err
		}
	}
}
