package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate"
	"pcsm/replicate/cluster"
	"pcsm/replicate/displaced"
	"pcsm/replicate/selection"
	"pcsm/replicate/state"
)

// This file is about what a source does once its target has been finalized.

const (
	// writesCountedFor bounds a count, which reads each write.
	writesCountedFor = 5 * time.Second
	lateWritesFix    = "stop whoever writes there, and copy what is needed to the target by hand; the way back, `pcsm start --keep-existing` with source and target swapped, " +
		"undoes those writes on the old source and keeps their documents only in its " + displaced.Namespace
)

// SourceWrites are those that an old source has taken, and that its target never got.
type SourceWrites struct {
	Count      int64            `json:"count"`
	Namespaces map[string]int64 `json:"namespaces"`
	// Partial says that there may be more than were counted.
	Partial bool `json:"partial,omitzero"`
}

func (w SourceWrites) String() string {
	return "the old source has taken " + w.describe() + " that the target never got"
}

func (w SourceWrites) describe() string {
	var places []string
	for _, namespace := range slices.Sorted(maps.Keys(w.Namespaces)) {
		places = append(places, fmt.Sprintf("%s in %s", humanize.Comma(w.Namespaces[namespace]), namespace))
	}
	text := fmt.Sprintf("%s %s (%s)", humanize.Comma(w.Count), english.PluralWord(int(w.Count), "write", ""), some(places))
	if w.Partial {
		return "at least " + text
	}
	return text
}

// watch is for writes to the source.
func (c *clusters) watch(selected selection.Selection) replicate.Watch {
	return replicate.Watch{Side: c.source, Copy: c.target, Selection: selected}
}

// countWrites returns nil if it has found none, with the error if it did not get to the end.
func countWrites(ctx context.Context, watch replicate.Watch, since bson.Timestamp, limit time.Duration) (*SourceWrites, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	written, err := watch.Count(ctx, since)
	if len(written) == 0 {
		return nil, err
	}
	found := &SourceWrites{Namespaces: written, Partial: err != nil}
	for _, count := range written {
		found.Count += count
	}
	return found, nil
}

// StatusWithSource is Status, with what the source shows of a finalized replication if it is given and answers. Without a name, it lists those that have one.
func (in *Instance) StatusWithSource(ctx context.Context) (Status, error) {
	status, err := in.Status(ctx)
	if err == nil && in.address.Name == "" {
		status.Replications, err = in.named(ctx)
	}
	if err == nil && (status.State == Finalized || status.WriteBlock != nil) {
		in.clusters.Load().describeSource(ctx, &status)
	}
	return status, err
}

func (c *clusters) describeSource(ctx context.Context, status *Status) {
	ctx, cancel := context.WithTimeout(ctx, 2*writesCountedFor)
	defer cancel()
	d, err := c.store.Read(ctx)
	if err != nil || c.reachSource(ctx, briefLook+cleanUpRoundTrips*c.target.Info().RoundTrip) != nil {
		return
	}
	if block := d.SourceBlock; block != nil && block.ClusterID == c.source.Info().ID {
		if blocked, _ := c.source.BlocksWrites(ctx); blocked == cluster.No {
			status.WriteBlock = describeBlock("target", d.TargetBlock)
		}
	}
	if d.State != Finalized || d.SourceID != c.source.Info().ID {
		return
	}
	// On the way back, the old source's writes are pcsm's own.
	up, err := c.readUpstream(ctx)
	if last, found := state.LastFrom(up.history, c.target.Info().ID); err != nil || up.Plan.Turns == d.Plan.Generation || found && last.Turns == d.Plan.Generation {
		return
	}
	for index := range max(1, shareOf(d).Count) {
		var written *SourceWrites
		share, progress, err := c.store.OfShare(index).ReadBoth(ctx)
		if err == nil {
			written, err = countWrites(ctx, c.watch(share.Plan.Selection), progress.Checkpoint.Lanes.Position().Through, writesCountedFor)
		}
		status.SourceWrites, status.SourceUnchecked = status.SourceWrites.with(written), status.SourceUnchecked || err != nil
	}
}

// with adds those of another share. Either may be nil.
func (w *SourceWrites) with(other *SourceWrites) *SourceWrites {
	if w == nil || other == nil {
		return cmp.Or(w, other)
	}
	maps.Copy(w.Namespaces, other.Namespaces)
	return &SourceWrites{Count: w.Count + other.Count, Namespaces: w.Namespaces, Partial: w.Partial || other.Partial}
}
