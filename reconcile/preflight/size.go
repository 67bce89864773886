package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// Sized is a collection with the server's estimates: of its documents' bytes, and of what it and its indexes take on disk.
type Sized struct {
	catalog.Listed
	Bytes, Documents, Disk int64
}

// Measure returns the largest first. alive is called for each answer.
func Measure(ctx context.Context, source *cluster.Cluster, listing []catalog.Listed, alive func()) ([]Sized, error) {
	const atOnce = 16
	sized := make([]Sized, len(listing))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for n, listed := range listing {
		if sized[n].Listed = listed; listed.UUID == catalog.NoUUID {
			continue
		}
		group.Go(func() (err error) {
			defer alive()
			if sized[n].Bytes, sized[n].Documents, err = listed.Measure(ctx, source); err == nil {
				sized[n].Disk = storageStats(ctx, source, listed.Namespace)["totalSize"]
			}
			return err
		})
	}
	err := group.Wait()
	slices.SortStableFunc(sized, func(a, b Sized) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return sized, err
}

// storageStats adds up the numbers of all shards. It has none if the user may not ask.
func storageStats(ctx context.Context, side *cluster.Cluster, ns change.Namespace) map[string]int64 {
	shards, _ := side.All(ctx, ns.DB, cluster.Command("aggregate", ns.Name).With(bson.M{"cursor": bson.M{}, "pipeline": []bson.M{
		{"$collStats": bson.M{"storageStats": bson.M{}}},
		{"$project": bson.M{"_id": 0, "totalSize": "$storageStats.totalSize", "maxSize": "$storageStats.maxSize", "avgObjSize": "$storageStats.avgObjSize"}},
	}}))
	stats := map[string]int64{}
	for _, shard := range shards {
		for name, value := range rawbson.Fields(shard) {
			number, _ := value.AsInt64OK()
			stats[name] += number
		}
	}
	return stats
}

func sum(sized []Sized) (total Sized) {
	for _, s := range sized {
		total.Bytes, total.Documents, total.Disk = total.Bytes+s.Bytes, total.Documents+s.Documents, total.Disk+s.Disk
	}
	return total
}

func (s Sized) amount() string {
	return fmt.Sprintf("%s in %s %s", size(s.Bytes), humanize.Comma(s.Documents), english.PluralWord(int(s.Documents), "document", ""))
}

func size(bytes int64) string { return humanize.Bytes(uint64(max(0, bytes))) }

// Contents names the largest, and sums up the rest.
func Contents(sized []Sized) (all []Advice) {
	const mostNamed = 20
	for _, s := range sized[:min(len(sized), mostNamed)] {
		if s.UUID == catalog.NoUUID {
			all = append(all, Advice{Message: s.Visible().String() + ": a view"})
		} else {
			all = append(all, Advice{Message: s.Visible().String() + ": " + s.amount()})
		}
	}
	if len(sized) > mostNamed {
		all = append(all, Advice{Message: fmt.Sprintf("%d smaller: %s", len(sized)-mostNamed, sum(sized[mostNamed:]).amount())})
	}
	return append(all, Advice{Message: "in all: " + sum(sized).amount()})
}

// Room compares what the collections take on the source's disks with what is free on the target's.
func Room(ctx context.Context, target *cluster.Cluster, sized []Sized) Advice {
	// Index builds sort on disk, and every write passes through the oplog and the journal.
	needed := sum(sized).Disk * 3 / 2
	needs := fmt.Sprintf("the copy needs about %s, with its indexes and room to build them", size(needed))
	stats, _ := target.Run(ctx, "admin", cluster.Command("dbStats", 1))
	total, _ := stats.Lookup("fsTotalSize").AsInt64OK()
	used, _ := stats.Lookup("fsUsedSize").AsInt64OK()
	switch {
	case total == 0 || target.Info().Sharded:
		return Advice{Message: needs + "; the target does not show what it has free"}
	case total-used < needed:
		return Advice{needs + ", and the target has only " + size(total-used) + " free", "enlarge its disk, or leave something out"}
	}
	return Advice{Message: needs + ", and the target has " + size(total-used) + " free"}
}
