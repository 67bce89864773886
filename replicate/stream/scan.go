package stream

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/activity"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/pace"
	"pcsm/replicate/selection"
)

// Scan visits the events after one cluster time and up to another, until visit returns false.
func Scan(ctx context.Context, source *cluster.Cluster, selected selection.Selection, match bson.M,
	after, through bson.Timestamp, visit func(*change.Event) bool,
) error {
	return scan(ctx, &reader{source: source, selection: selected, match: match, complete: After(after)}, through, visit)
}

// Skim is Scan for events whose documents and diffs may stay on the server.
func Skim(ctx context.Context, source *cluster.Cluster, selected selection.Selection, match bson.M,
	after, through bson.Timestamp, visit func(*change.Event) bool,
) error {
	return scan(ctx, &reader{source: source, selection: selected, match: match, complete: After(after), skims: true}, through, visit)
}

func scan(ctx context.Context, r *reader, through bson.Timestamp, visit func(*change.Event) bool) error {
	if r.complete.Covers(through) {
		return nil
	}
	r.activity = activity.New()
	steps := pace.New(0, r.activity)
	r.size = steps.Reply
	events := open(ctx, steps.RepliesAhead(), r)
	defer events.Close()
	events.WaitingFor(through)
	for {
		batch, err := events.Next(ctx, Limit{Events: replyEvents, Bytes: pace.MostReplyBytes})
		if err != nil {
			return err
		}
		for n := range batch.Events {
			if event := &batch.Events[n]; event.Time.After(through) || !visit(event) {
				return nil
			}
		}
		if batch.End.Covers(through) {
			return nil
		}
	}
}
