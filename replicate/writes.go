package replicate

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/selection"
	"pcsm/replicate/stream"
)

// FirstWrite returns a selected namespace that has been written on a cluster since a time, or "".
func FirstWrite(ctx context.Context, side *cluster.Cluster, selected selection.Selection, since bson.Timestamp) (string, error) {
	return firstWrite(ctx, side, selected, since, func(*change.Event) bool { return true })
}

// FirstWriteByAnApplication is FirstWrite without the deletes in collections that expire by themselves.
func FirstWriteByAnApplication(ctx context.Context, side *cluster.Cluster, selected selection.Selection, since bson.Timestamp) (string, error) {
	expiring := map[change.Namespace]bool{}
	return firstWrite(ctx, side, selected, since, func(event *change.Event) bool {
		ns := event.Namespace()
		if event.Kind == change.Delete && !expiring[ns] {
			// After an error, the delete counts.
			if listed, _ := catalog.Lookup(ctx, side, ns); listed != nil {
				expiring[ns], _ = listed.Expires(ctx, side)
			}
		}
		return event.Kind != change.Delete || !expiring[ns]
	})
}

func firstWrite(ctx context.Context, side *cluster.Cluster, selected selection.Selection, since bson.Timestamp, counts func(*change.Event) bool) (string, error) {
	now, err := side.Now(ctx)
	if err != nil {
		return "", err
	}
	written := ""
	err = stream.Scan(ctx, side, selected, nil, since, now, func(event *change.Event) bool {
		if ns := event.Namespace(); (event.Kind == change.Schema || selected.Has(ns.DB, ns.Name)) && counts(event) {
			written = catalog.Visible(ns).String()
		}
		return written == ""
	})
	return written, err
}
