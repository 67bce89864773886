package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/sharding"
)

const (
	parallelAdvice = 4
	// The balancer leaves shards alone that differ by no more than this many chunks' worth.
	balancedChunks = 3
)

// adviseOnBalancer says when a sharded cluster's balancer runs.
func adviseOnBalancer(ctx context.Context, side *cluster.Cluster) (Advice, error) {
	settings, err := sharding.ReadSettings(ctx, side, "balancer")
	subject := "the " + side.Side + "'s balancer"
	switch {
	case settings.Stopped || settings.Mode == "off":
		return Advice{subject + " is off", "pcsm does not need it off, and will not start it: run sh.startBalancer()"}, err
	case settings.Window != nil:
		return Advice{
			fmt.Sprintf("%s runs only from %s to %s", subject, settings.Window.Start, settings.Window.Stop),
			"pcsm neither changes nor copies the window: see that it is long enough for the data to be spread",
		}, err
	}
	return Advice{Message: subject + " runs at all hours"}, err
}

// adviseOnCollections looks at how the source's collections are sharded. Each comes with the key proposed for it, or nil.
func adviseOnCollections(ctx context.Context, source *cluster.Cluster, proposed map[change.Namespace][]byte) ([]Advice, error) {
	entries, err := sharding.AllSharded(ctx, source)
	if err != nil {
		return nil, err
	}
	sharded := map[string]sharding.Sharded{}
	for _, entry := range entries {
		sharded[entry.Name] = entry
	}
	namespaces := slices.SortedFunc(maps.Keys(proposed), func(a, b change.Namespace) int { return strings.Compare(a.String(), b.String()) })
	found := make([][]Advice, len(namespaces))
	var group errgroup.Group
	group.SetLimit(parallelAdvice)
	for n, ns := range namespaces {
		group.Go(func() error {
			a := adviser{source: source, ns: ns, sharded: sharded[ns.String()]}
			err := a.advise(ctx, proposed[ns])
			if found[n] = a.found; err != nil {
				return fmt.Errorf("%s: %w", ns, err)
			}
			return nil
		})
	}
	err = group.Wait()
	return slices.Concat(found...), err
}

// adviser collects the advice on one collection.
type adviser struct {
	source  *cluster.Cluster
	ns      change.Namespace
	sharded sharding.Sharded
	found   []Advice
}

func (a *adviser) say(message, fix string) {
	a.found = append(a.found, Advice{a.ns.String() + ": " + message, fix})
}

func (a *adviser) advise(ctx context.Context, proposed []byte) error {
	if proposed != nil && !sharding.SameKey(proposed, a.sharded.Key) {
		if err := a.judgeKey(ctx, "proposed key", proposed); err != nil {
			return err
		}
	}
	if a.sharded.Key == nil {
		return nil
	}
	for _, judge := range []func(context.Context) error{a.judgeChunks, a.judgeSpread, a.judgeIndexes} {
		if err := judge(ctx); err != nil {
			return err
		}
	}
	return a.judgeKey(ctx, "shard key", a.sharded.Key)
}

func (a *adviser) judgeChunks(ctx context.Context) error {
	jumbo, err := sharding.JumboChunks(ctx, a.source, a.sharded)
	if len(jumbo) > 0 {
		a.say(fmt.Sprintf("jumbo chunks, which the balancer cannot move: %d, the first at %s", len(jumbo), describe(jumbo[0].Min)),
			"they are copied, but will be as large on the target: refine the key, or give a finer one with --shard-key")
	}
	return err
}

func (a *adviser) judgeSpread(ctx context.Context) error {
	zoned, err := sharding.ZoneRangesOf(ctx, a.source, a.ns.String())
	if err != nil || len(zoned) > 0 {
		return err // Zones are uneven by intent.
	}
	shards, err := sharding.Shards(ctx, a.source)
	if err != nil {
		return err
	}
	settings, err := sharding.ReadSettings(ctx, a.source, "chunksize")
	if err != nil {
		return err
	}
	stats, err := a.source.Run(ctx, a.ns.DB, cluster.Command("collStats", a.ns.Name))
	if err != nil || len(shards) == 0 {
		return err
	}
	megabytes := func(shard sharding.Shard) float64 {
		size, _ := stats.Lookup("shards", shard.Name, "size").AsFloat64OK()
		return size / (1 << 20)
	}
	slices.SortFunc(shards, func(x, y sharding.Shard) int { return int(megabytes(x)) - int(megabytes(y)) })
	least, most := shards[0], shards[len(shards)-1]
	if megabytes(most)-megabytes(least) > max(balancedChunks*settings.ChunkMB, megabytes(most)/3) {
		a.say(fmt.Sprintf("the shards are uneven: %s holds %.0f MB, and %s %.0f MB", most.Name, megabytes(most), least.Name, megabytes(least)),
			"let the balancer even them out first: a target with as many shards can start out as uneven")
	}
	return nil
}

func (a *adviser) judgeIndexes(ctx context.Context) error {
	indexes, err := sharding.Indexes(ctx, a.source, a.ns)
	var differing []string
	for _, index := range indexes {
		if index.OptionsDiffer || len(index.MissingOn) > 0 {
			differing = append(differing, index.Name)
		}
	}
	if len(differing) > 0 {
		a.say("indexes differ between shards: "+strings.Join(differing, ", "),
			"drop or create them through mongos: the target gets only one shard's indexes")
	}
	return err
}
