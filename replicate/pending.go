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
	operations := destructive
	if withBursts {
		operations = slices.AppendSeq(slices.Clone(operations), maps.Keys(burstKinds))
	}
	type series struct {
		change.Namespace
		kind string
	}
	var losses []Loss
	seconds := map[series][]Loss{}
	err := stream.Skim(ctx, source, selected, bson.M{"operationType": bson.M{"$in": operations}}, after, through, func(event *change.Event) bool {
		progress(event.Time)
		key := series{event.Namespace(), burstKinds[event.Operation()]}
		switch counted := seconds[key]; {
		case key.kind == "":
			loss, _ := lossOf(event)
			losses = append(losses, loss)
		case !selected.Has(key.DB, key.Name):
		case len(counted) > 0 && counted[len(counted)-1].At.T == event.Time.T:
			counted[len(counted)-1].Count++
		default:
			key.DB, key.Name = strings.Clone(key.DB), strings.Clone(key.Name) // They would keep a whole reply.
			seconds[key] = append(counted, Loss{At: event.Time, Count: 1})
		}
		return true
	})
	for key, counted := range seconds {
		for _, burst := range bursts(counted, int(through.T-after.T)) {
			burst.Kind, burst.Namespace = key.kind, catalog.Visible(key.Namespace).String()
			losses = append(losses, burst)
		}
	}
	slices.SortStableFunc(losses, func(a, b Loss) int { return a.At.Compare(b.At) })
	return losses, err
}

// bursts finds the runs of seconds that stand out from a collection's usual one. It is given those of span that had writes.
func bursts(seconds []Loss, span int) (found []Loss) {
	const fewest, shortestSpan = 100, 60
	counts := make([]int64, max(span, shortestSpan, len(seconds)))
	for n, second := range seconds {
		counts[n] = second.Count
	}
	slices.Sort(counts)
	usual := counts[len(counts)/2]
	for n := 0; n < len(seconds); {
		run, peak := Loss{At: seconds[n].At}, int64(0)
		for next := run.At.T; n < len(seconds) && seconds[n].At.T == next && seconds[n].Count > 2*usual; n, next = n+1, next+1 {
			run.Count, peak = run.Count+seconds[n].Count, max(peak, seconds[n].Count)
		}
		if run.Count >= fewest && peak >= max(5*usual, fewest/2) {
			found = append(found, run)
		} else if run.Count == 0 {
			n++
		}
	}
	return found
}
