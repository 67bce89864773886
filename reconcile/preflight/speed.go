package preflight

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"

	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/selection"
	"pcsm/replicate/stream"
)

const sampleTime = time.Second

// RoundTrip is the shortest of a few.
func RoundTrip(ctx context.Context, side *cluster.Cluster) (shortest time.Duration, err error) {
	shortest = time.Hour
	for n := 0; n < 3 && err == nil; n++ {
		began := time.Now()
		_, err = side.Run(ctx, "admin", cluster.Command("ping", 1))
		shortest = min(shortest, time.Since(began))
	}
	return shortest, err
}

// CloneTime reads the largest collection for a moment. Nothing can be written, so the target's speed is assumed.
func CloneTime(ctx context.Context, source *cluster.Cluster, sized []Sized, toTarget time.Duration) (Advice, error) {
	const slowTarget, fastTarget, readers, sampleBytes = 10e6, 200e6, 8, 32 << 20
	total, read, began := sum(sized), 0, time.Now()
	if total.Bytes == 0 {
		return Advice{Message: "there are no documents to clone"}, nil
	}
	cursor, err := source.Open(cluster.Sparing(ctx, true), sized[0].DB, cluster.Command("find", sized[0].Name))
	if err != nil {
		return Advice{}, err
	}
	defer cursor.Close()
	for first := true; first || !cursor.Exhausted() && read < sampleBytes && time.Since(began) < sampleTime; first = false {
		docs, err := cursor.Next(ctx)
		if err != nil {
			return Advice{}, err
		}
		read += rawbson.Size(docs)
		cursor.Fit(docs, min(4*read, sampleBytes/4), math.MaxInt32)
	}
	rate := float64(read+1) / time.Since(began).Seconds()
	perCollection := time.Duration(len(sized)) * (20*time.Millisecond + toTarget)
	at := func(bytesPerSecond float64, overhead time.Duration) time.Duration {
		return (time.Duration(float64(total.Bytes)/bytesPerSecond*float64(time.Second)) + overhead + time.Second).Round(time.Second)
	}
	fastest := at(min(readers*rate, fastTarget), perCollection/readers)
	return Advice{Message: fmt.Sprintf(
		"the clone should take %s to %s of running time, and then the indexes are built. One cursor read %s/s; this assumes 1 to %d of those, and a target and link that take %s/s to %s/s",
		fastest, max(fastest+time.Second, at(min(rate, slowTarget), 4*perCollection)), size(int64(rate)), readers, size(slowTarget), size(fastTarget),
	)}, nil
}

// WriteRate counts the source's changes for a moment, and says how long its oplog lasts at that rate.
func WriteRate(ctx context.Context, source *cluster.Cluster) (Advice, error) {
	began := time.Now()
	since, err := source.LastWrite(ctx)
	if err != nil {
		return Advice{}, err
	}
	clock.Sleep(ctx, sampleTime)
	until, err := source.LastWrite(ctx)
	if err != nil {
		return Advice{}, err
	}
	seconds, changes, last := time.Since(began).Seconds(), 0, since
	// An idle shard can take ten seconds to show that it has nothing more.
	counting, cancel := context.WithTimeout(ctx, 2*sampleTime)
	defer cancel()
	err = stream.Skim(counting, source, selection.Selection{}, nil, since, until, func(event *change.Event) bool {
		changes, last = changes+1, event.Time
		return true
	})
	if err != nil && counting.Err() == nil {
		return Advice{}, err
	} else if changes == 0 {
		return Advice{Message: "the source took no write in a second"}, nil
	}
	rate, about := float64(changes)/seconds, "about"
	if err != nil && last.Before(until) {
		about = "at least"
	}
	message := fmt.Sprintf("the source takes %s %s writes a second", about, humanize.Comma(int64(math.Ceil(rate))))
	if !source.Info().HasOneOplog() {
		return Advice{Message: message}, nil
	}
	oplog := storageStats(ctx, source, change.Namespace{DB: "local", Name: "oplog.rs"})
	if oplog["avgObjSize"] == 0 {
		return Advice{Message: message}, nil
	}
	const longest = 1e8
	lasts := time.Duration(min(longest, float64(oplog["maxSize"]/oplog["avgObjSize"])/rate)) * time.Second
	advice := Advice{Message: fmt.Sprintf("%s, at which its oplog of %s lasts %s", message, size(oplog["maxSize"]), lasts)}
	if lasts < comfortableOplog {
		advice.Fix = "enlarge the oplog, or give it a minimum retention: it must cover the longest gap between two invocations"
	}
	return advice, nil
}
