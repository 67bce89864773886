// Package preflight gives the advice of `pcsm check`, on what stops no replication but may hurt one.
package preflight

import (
	"context"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/sharding"
)

// Advice is about something that stops no replication. Without a Fix, all is well.
type Advice struct{ Message, Fix string }

// A scheduled job that is down for longer than the oplog lasts needs a repair.
const comfortableOplog = time.Hour

// Oplog says how far back the source's reaches. oldest is its first entry, or zero if it cannot be read.
func Oplog(source cluster.Info, oldest, newest bson.Timestamp) Advice {
	const grant = "grant the source's user the backup role"
	switch window := time.Duration(newest.T-oldest.T) * time.Second; {
	case source.Sharded:
		return Advice{"mongos does not show the shards' oplogs, so their window is unknown",
			"run rs.printReplicationInfo() on each shard and the config server: each must cover the longest gap between two invocations"}
	case oldest.IsZero() && !source.Version.AtLeast(cluster.Version{7}):
		return Advice{"the source's oplog cannot be read, so its window is unknown, and writes by applyOps would be missed, as 6.0 sends no event for them", grant}
	case oldest.IsZero():
		return Advice{"the source's oplog cannot be read, so its window is unknown, and catching up on an idle source can take ten seconds", grant}
	case window < comfortableOplog:
		return Advice{fmt.Sprintf("the source's oplog reaches back only %s", window),
			"unless the cluster is new, enlarge the oplog: it must cover the longest gap between two invocations"}
	default:
		return Advice{Message: fmt.Sprintf("the source's oplog reaches back %s", window)}
	}
}

// Sharding looks at the keys, the chunks and the balancers. Its own failures are advice too.
func Sharding(ctx context.Context, source, target *cluster.Cluster, layout sharding.LayoutOptions, listing []catalog.Listed) []Advice {
	proposed := map[change.Namespace][]byte{}
	for _, listed := range listing {
		proposed[listed.Namespace] = nil
		if key := layout.KeyOf(listed.Visible()); key != nil {
			proposed[listed.Namespace] = catalog.StoredKey(key, listed.Options)
		}
	}
	all, failure := adviseOnCollections(ctx, source, proposed)
	for _, side := range []*cluster.Cluster{source, target} {
		if !side.Info().Sharded {
			continue
		}
		if advice, err := adviseOnBalancer(ctx, side); err == nil {
			all = append(all, advice)
		} else {
			failure = err
		}
	}
	if failure != nil {
		all = append(all, Advice{"the advice is incomplete: " + failure.Error(), "remove the cause, or check fewer collections at a time with --include-namespaces"})
	}
	return all
}
