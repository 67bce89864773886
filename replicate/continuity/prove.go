package continuity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/early"
	"pcsm/replicate/sharding"
	"pcsm/replicate/stream"
)

var (
	// ErrLost means that the target may hold what the source no longer has.
	ErrLost = errors.New("the source has lost history")
	// ErrGap means that the source has its data, but that no stream can bring all that happened to it.
	ErrGap = errors.New("the source's change stream has a gap")
)

// Prove returns nil if a stream that resumes at a position brings all that the target lacks, or else fails
// because the oplog has rolled. It waits for a source that cannot tell yet.
func (e Evidence) Prove(ctx context.Context, source *cluster.Cluster, at stream.Position) error {
	err := e.prove(ctx, source, at)
	if !errors.Is(err, ErrLost) {
		return err
	}
	// A primary that has been cut off from its successor is behind too, but cannot confirm a read.
	if err := source.ConfirmPrimary(ctx); err != nil {
		return err
	}
	if _, err := source.Identify(ctx); err != nil {
		return err
	}
	return e.prove(ctx, source, at)
}

func (e Evidence) prove(ctx context.Context, source *cluster.Cluster, at stream.Position) error {
	// The questions share a round trip. A source that is behind never ends the search for a marker, so its last write decides first.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	history := early.Check(func() error { return e.proveHistory(ctx, source, at) })
	newest, err := source.LastWrite(ctx)
	if err != nil {
		return err
	}
	if at.Through.After(newest) {
		return lost("its oplog ends before the checkpoint at %s, as after a restore from a backup", at)
	}
	return history()
}

func (e Evidence) proveHistory(ctx context.Context, source *cluster.Cluster, at stream.Position) error {
	if !source.Info().HasOneOplog() {
		return e.proveShards(ctx, source, at)
	}
	if now := source.Info().Primary; now.Term < e.Primary.Term || now.Term == e.Primary.Term && now != e.Primary {
		return lost("it was restored or initiated again since the checkpoint at %s, and repeats its election term %d", at, now.Term)
	}
	if decided, err := e.proveByOplog(ctx, source, at.AtEntry()); decided || err != nil {
		return err
	}
	if !e.LastEvent.At.IsZero() {
		return proveMarkers(ctx, source, at, e.lastApplied())
	}
	return proveMarkers(ctx, source, at, e.Markers...)
}

// Resumes says that a stream from a position brings all that has happened since: the history is whole, and the oplog has not rolled past it.
func (e Evidence) Resumes(ctx context.Context, source *cluster.Cluster, at stream.Position) (bool, error) {
	err := e.Prove(ctx, source, at)
	if err == nil {
		_, err = visitEvents(ctx, source, Marker{From: at.Through, To: at.Through}, 1, func(Sample) bool { return false })
	}
	if errors.Is(err, ErrLost) || errors.Is(err, ErrGap) || rolledPast(err) {
		return false, nil
	}
	return err == nil, err
}

func lost(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrLost, fmt.Sprintf(format, args...))
}

func (e Evidence) lastApplied() Marker {
	return Marker{From: e.LastEvent.At, To: e.LastEvent.At, Wall: e.LastEvent.Wall}
}

// proveByOplog decides where the user may read the oplog. Every position is at an entry or just before one.
func (e Evidence) proveByOplog(ctx context.Context, source *cluster.Cluster, at stream.Position) (decided bool, err error) {
	var entry, sampled, applied cluster.OplogEntry
	group, asking := errgroup.WithContext(ctx)
	for found, from := range map[*cluster.OplogEntry]bson.Timestamp{&entry: at.Through, &sampled: e.Entry.At, &applied: e.LastEvent.At} {
		group.Go(func() (err error) { *found, err = source.FirstOplogEntry(asking, from); return err })
	}
	switch err := group.Wait(); {
	case err != nil || entry.Time.IsZero():
		return false, err
	case sampled.Time.Equal(e.Entry.At) && sampled.Wall != e.Entry.Wall:
		return true, lost("its oplog has other entries than it had before the checkpoint at %s, as a copy that has taken its place would", at)
	case entry.Initiating && entry.Time.After(at.Through):
		return true, lost("it was initiated again after the checkpoint at %s, as in a restore from a backup", at)
	case !entry.Time.After(clock.JustAfter(at.Through)):
		// If the last event is not found as an entry, a change stream has the last word.
		return e.LastEvent.At.IsZero() || e.LastEvent == Sample{applied.Time, applied.Wall}, nil
	}
	oldest, err := source.FirstOplogEntry(ctx, bson.Timestamp{})
	if err == nil && !oldest.Time.IsZero() && oldest.Time.Before(at.Through) {
		err = lost("its oplog has a gap at the checkpoint, %s, as after a restore from a backup", at)
	}
	return true, err
}

func (e Evidence) proveShards(ctx context.Context, source *cluster.Cluster, at stream.Position) error {
	shards, err := sharding.AllShards(ctx, source)
	if err != nil {
		return err
	}
	markers := slices.DeleteFunc(slices.Clone(e.Markers), func(m Marker) bool {
		return !slices.ContainsFunc(shards, func(shard sharding.Shard) bool { return shard.Name == m.Shard })
	})
	reshaped := slices.ContainsFunc(shards, func(shard sharding.Shard) bool { return shard.TopologyTime.After(at.Through) })
	// The last event may be of a shard that has been removed.
	if len(markers) == len(e.Markers) && e.LastEvent.At.After(e.Through) && !reshaped {
		markers = append(markers, e.lastApplied())
	}
	if err := proveMarkers(ctx, source, at, markers...); err != nil || !reshaped {
		return err
	}
	return proveNoShardTookEvents(ctx, source, at)
}

func proveMarkers(ctx context.Context, source *cluster.Cluster, at stream.Position, markers ...Marker) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, marker := range markers {
		if marker.To.IsZero() {
			continue
		}
		group.Go(func() error {
			absent, err := visitEvents(ctx, source, marker, 1, func(event Sample) bool { return marker.Wall != 0 && event.Wall != marker.Wall })
			switch {
			case rolledPast(err):
				return nil // Then the oplog does not begin at an initiation, and the server guards the checkpoint itself.
			case !absent:
				return err
			case marker.Shard != "":
				return lost("its shard %s lacks writes from before the checkpoint at %s, as after a restore or a new initiation", marker.Shard, at)
			}
			return lost("it lacks writes from before the checkpoint at %s, as after a restore or a new initiation", at)
		})
	}
	return group.Wait()
}

// proveNoShardTookEvents looks for a shard that was emptied and removed after the position. Its oplog went with it.
func proveNoShardTookEvents(ctx context.Context, source *cluster.Cluster, at stream.Position) error {
	changes, err := source.All(ctx, "config", cluster.Command("find", "changelog").With(bson.M{
		"filter": bson.M{
			"time": bson.M{"$gte": time.Unix(int64(at.Through.T), 0)},
			"$or":  []bson.M{{"what": "removeShard"}, {"ns": bson.M{"$nin": bson.A{"", bson.Regex{Pattern: `^config(\.|$)`}}}}},
		},
		"projection": bson.M{"what": 1, "details.shard": 1}, "sort": bson.M{"time": 1},
	}))
	dataMoved := false
	for _, entry := range changes {
		if what, _ := entry.Lookup("what").StringValueOK(); what != "removeShard" {
			dataMoved = true
		} else if shard, _ := entry.Lookup("details", "shard").StringValueOK(); dataMoved {
			return fmt.Errorf("%w: its shard %s was drained and removed after the checkpoint at %s", ErrGap, shard, at)
		}
	}
	return err
}
