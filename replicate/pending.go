package replicate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/clock"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
	"pcsm/replicate/selection"
	"pcsm/replicate/stream"
)

// Loss is something that the source has done that destroys or reshapes data.
type Loss struct {
	At bson.Timestamp
	// Kind is the server's name of a schema change, or deletes or updates for a burst of Count.
	Kind, Namespace, Detail string
	Count                   int64
}

func (l Loss) String() string {
	return strings.Join(strings.Fields(fmt.Sprintf("%s %s %s at %s", l.Kind, l.Namespace, l.Detail, clock.Text(l.At))), " ")
}

// Drops says that it takes a collection away whole.
func (l Loss) Drops() bool {
	return l.Kind == "drop" || l.Kind == "dropDatabase" || l.Kind == "rename" && strings.HasSuffix(l.Detail, replacing)
}

const replacing = ", replacing it"

var (
	destructive = []string{"drop", "dropDatabase", "rename", "dropIndexes"}
	burstKinds  = map[string]string{"delete": "deletes", "update": "updates", "replace": "updates"}
)

func lossOf(event *change.Event) (Loss, bool) {
	loss := Loss{At: event.Time, Kind: strings.Clone(event.Operation()), Namespace: strings.TrimSuffix(catalog.Visible(event.Namespace()).String(), "."), Count: 1}
	switch description := catalog.Spec(event.Description()); loss.Kind {
	case "rename":
		if loss.Detail = "to " + catalog.Visible(event.RenamedTo()).String(); description.Has("dropTarget") {
			loss.Detail += replacing
		}
	case "dropIndexes":
		loss.Detail = strings.Clone(catalog.Spec(rawbson.Document(description.Get("indexes", "0"))).Name())
	}
	return loss, slices.Contains(destructive, loss.Kind)
}

// Pending lists the losses between two times, in their order. progress hears how far it has read.
func Pending(ctx context.Context, source *cluster.Cluster, selected selection.Selection, after, through bson.Timestamp, withBursts bool, progress func(bson.Timestamp)) ([]Loss, error) {
	operations, seconds := destructive, writesBySecond{}
	if withBursts {
		// A change stream cannot count, so only a source whose oplog is closed to pcsm sends each write.
		if counted, err := seconds.countInOplog(ctx, source, after, through, progress); err != nil {
			return nil, err
		} else if !counted {
			operations = slices.AppendSeq(slices.Clone(operations), maps.Keys(burstKinds))
		}
	}
	var losses []Loss
	err := stream.Skim(ctx, source, selected, bson.M{"operationType": bson.M{"$in": operations}}, after, through, func(event *change.Event) bool {
		if loss, destroys := lossOf(event); destroys {
			losses = append(losses, loss)
		} else {
			progress(event.Time)
			seconds.add(event.Namespace(), burstKinds[event.Operation()], event.Time, 1)
		}
		return true
	})
	for key, counted := range seconds {
		for _, burst := range bursts(counted, int(through.T-after.T)) {
			if burst.Kind, burst.Namespace = key.kind, catalog.Visible(key.Namespace).String(); selected.Has(key.DB, key.Name) {
				losses = append(losses, burst)
			}
		}
	}
	slices.SortStableFunc(losses, func(a, b Loss) int { return a.At.Compare(b.At) })
	return losses, err
}
