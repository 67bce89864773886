package sharding

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

const (
	parallelAdvice = 4
	defaultChunkMB = 128
	// The balancer leaves shards alone that differ by no more than this many chunks' worth.
	balancedChunks = 3
)

// Advice is something about a cluster's sharding that stops no replication. Without a Fix, it is no fault.
type Advice struct{ Message, Fix string }

// Settings are those of a cluster's balancer.
type Settings struct {
	Stopped bool   `bson:"stopped"`
	Mode    string `bson:"mode"`
	Window  *struct {
		Start string `bson:"start"`
		Stop  string `bson:"stop"`
	} `bson:"activeWindow"`
	ChunkMB float64 `bson:"value"`
}

func readSettings(ctx context.Context, side *cluster.Cluster, name string) (Settings, error) {
	found, err := readConfig[Settings](ctx, side, "settings", bson.M{"_id": name}, "_id")
	if len(found) == 0 {
		return Settings{ChunkMB: defaultChunkMB}, err
	}
	return found[0], err
}

// AdviseOnBalancer says when a sharded cluster's balancer runs.
func AdviseOnBalancer(ctx context.Context, side *cluster.Cluster) (Advice, error) {
	settings, err := readSettings(ctx, side, "balancer")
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

// Advise looks at how the source's collections are sharded. Each comes with the key proposed for it, or nil.
func Advise(ctx context.Context, source *cluster.Cluster, proposed map[change.Namespace][]byte) ([]Advice, error) {
	entries, err := readConfig[Sharded](ctx, source, "collections", bson.M{"unsplittable": bson.M{"$ne": true}}, "_id")
	if err != nil {
		return nil, err
	}
	sharded := map[string]Sharded{}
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
	sharded Sharded
	found   []Advice
}

func (a *adviser) say(message, fix string) {
	a.found = append(a.found, Advice{a.ns.String() + ": " + message, fix})
}

func (a *adviser) advise(ctx context.Context, proposed []byte) error {
	if proposed != nil && !SameKey(proposed, a.sharded.Key) {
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
	jumbo, err := readConfig[Chunk](ctx, a.source, "chunks", bson.M{"uuid": a.sharded.UUID, "jumbo": true}, "min")
	if len(jumbo) > 0 {
		a.say(fmt.Sprintf("jumbo chunks, which the balancer cannot move: %d, the first at %s", len(jumbo), describe(jumbo[0].Min)),
			"they are copied, but will be as large on the target: refine the key, or give a finer one with --shard-key")
	}
	return err
}

func (a *adviser) judgeSpread(ctx context.Context) error {
	zoned, err := zoneRangesOf(ctx, a.source, a.ns.String())
	if err != nil || len(zoned) > 0 {
		return err // Zones are uneven by intent.
	}
	shards, err := Shards(ctx, a.source)
	if err != nil {
		return err
	}
	settings, err := readSettings(ctx, a.source, "chunksize")
	if err != nil {
		return err
	}
	stats, err := a.source.Run(ctx, a.ns.DB, cluster.Command("collStats", a.ns.Name))
	if err != nil || len(shards) == 0 {
		return err
	}
	megabytes := func(shard Shard) float64 {
		size, _ := stats.Lookup("shards", shard.Name, "size").AsFloat64OK()
		return size / (1 << 20)
	}
	slices.SortFunc(shards, func(x, y Shard) int { return int(megabytes(x)) - int(megabytes(y)) })
	least, most := shards[0], shards[len(shards)-1]
	if megabytes(most)-megabytes(least) > max(balancedChunks*settings.ChunkMB, megabytes(most)/3) {
		a.say(fmt.Sprintf("the shards are uneven: %s holds %.0f MB, and %s %.0f MB", most.Name, megabytes(most), least.Name, megabytes(least)),
			"let the balancer even them out first: a target with as many shards can start out as uneven")
	}
	return nil
}

func (a *adviser) judgeIndexes(ctx context.Context) error {
	indexes, err := Indexes(ctx, a.source, a.ns)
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
