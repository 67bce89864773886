package sharding

import (
	"bytes"
	"context"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

const (
	// Each run of chunks that is mirrored costs a migration.
	mostMirrored    = 32
	samplesPerShard = 200
)

// Spread splits an empty copy and moves its chunks, so that a clone loads all shards evenly.
// follows says that it has the source's key.
func (a Arranger) Spread(ctx context.Context, from, to change.Namespace, key []byte, follows bool) error {
	if Parts(key)[0].Kind == "hashed" {
		return nil // The server has spread it.
	}
	sourceShards, shards, err := BothShards(ctx, a.Source, a.Target)
	if err != nil {
		return err
	}
	var runs []Chunk
	if follows {
		if runs, err = a.sourceRuns(ctx, from, to, sourceShards, shards); err != nil {
			return err
		}
	}
	owners := map[string]bool{}
	for _, run := range runs {
		owners[run.Shard] = true
	}
	if len(sourceShards) != len(shards) || len(owners) != len(shards) || len(runs) > mostMirrored {
		if runs, err = a.quantiles(ctx, from, key, shards); err != nil {
			return err
		}
	}
	return a.arrange(ctx, to, runs)
}

// Mirror puts on different shards what the source has on different shards, as far as there are enough.
func (a Arranger) Mirror(ctx context.Context, from, to change.Namespace) error {
	sourceShards, shards, err := BothShards(ctx, a.Source, a.Target)
	if err != nil {
		return err
	}
	runs, err := a.sourceRuns(ctx, from, to, sourceShards, shards)
	if err != nil {
		return err
	}
	if zoned, err := ZoneRangesOf(ctx, a.Target, to.String()); err != nil || len(zoned) > 0 {
		return err // A move by hand could break a zone's rule.
	}
	return a.arrange(ctx, to, runs)
}

// sourceRuns returns the source's chunks, joined where neighbours share a shard, and assigned to the target's shards.
func (a Arranger) sourceRuns(ctx context.Context, from, to change.Namespace, sourceShards, shards []Shard) ([]Chunk, error) {
	sharded, err := Read(ctx, a.Source, from)
	if err != nil || sharded.Key == nil {
		return nil, err
	}
	onTarget, err := Read(ctx, a.Target, to)
	if err != nil || !SameKey(sharded.Key, onTarget.Key) {
		return nil, err // The source has moved on, and the stream will say how.
	}
	chunks, err := readConfig[Chunk](ctx, a.Source, "chunks", bson.M{"uuid": sharded.UUID}, "min")
	var runs []Chunk
	for _, chunk := range chunks {
		number := slices.IndexFunc(sourceShards, func(shard Shard) bool { return shard.Name == chunk.Shard })
		chunk.Shard = shards[max(number, 0)%len(shards)].Name
		if len(runs) == 0 || runs[len(runs)-1].Shard != chunk.Shard {
			runs = append(runs, chunk)
		}
	}
	return runs, err
}

// quantiles returns a run for each shard, by a sample of the source. The first has no Min.
func (a Arranger) quantiles(ctx context.Context, ns change.Namespace, key []byte, shards []Shard) ([]Chunk, error) {
	fields := Parts(key)
	ranged := len(fields)
	if hashed := hashedAt(fields); hashed >= 0 {
		ranged = hashed
	}
	values, order := bson.M{"_id": 0}, bson.D{}
	for n, p := range fields[:ranged] {
		name := "k" + strconv.Itoa(n)
		values[name], order = bson.M{"$ifNull": bson.A{"$" + p.Field, nil}}, append(order, bson.E{Key: name, Value: 1})
	}
	samples, err := a.Source.All(ctx, ns.DB, cluster.Command("aggregate", ns.Name).With(bson.M{
		"pipeline": []bson.M{{"$sample": bson.M{"size": samplesPerShard * len(shards)}}, {"$project": values}, {"$sort": order}},
		"cursor":   bson.M{}, "collation": bson.M{"locale": "simple"},
	}))
	if err != nil || len(samples) < len(shards) {
		return nil, err
	}
	runs := []Chunk{{Shard: shards[0].Name}}
	for n := 1; n < len(shards); n++ {
		point := make(bson.D, len(fields))
		for f, p := range fields {
			if point[f] = (bson.E{Key: p.Field, Value: bson.MinKey{}}); f < ranged {
				point[f].Value = samples[n*len(samples)/len(shards)].Lookup("k" + strconv.Itoa(f))
			}
		}
		bound, err := bson.Marshal(point)
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(bound, runs[len(runs)-1].Min) {
			runs = append(runs, Chunk{Min: bound, Shard: shards[n].Name})
		}
	}
	return runs, nil
}

// arrange makes each run, from its Min to the next run's, lie on its shard.
func (a Arranger) arrange(ctx context.Context, ns change.Namespace, runs []Chunk) error {
	onTarget, err := Read(ctx, a.Target, ns)
	if err != nil || len(runs) < 2 {
		return err
	}
	for _, run := range runs[1:] {
		starting, err := readConfig[Chunk](ctx, a.Target, "chunks", bson.M{"uuid": onTarget.UUID, "min": bson.M{"$eq": run.Min}}, "min")
		if err == nil && len(starting) == 0 {
			err = a.Admin(ctx, cluster.Command("split", ns.String()).With(bson.M{"middle": run.Min}))
		}
		if err != nil {
			return err
		}
	}
	for n, run := range runs {
		span := bson.M{}
		if n > 0 {
			span["$gte"] = run.Min
		}
		if n+1 < len(runs) {
			span["$lt"] = runs[n+1].Min
		}
		astray, err := readConfig[Chunk](ctx, a.Target, "chunks", bson.M{"uuid": onTarget.UUID, "min": span, "shard": bson.M{"$ne": run.Shard}}, "min")
		for _, chunk := range astray {
			if err == nil {
				err = a.Admin(ctx, cluster.Command("moveChunk", ns.String()).With(bson.M{"bounds": bson.A{chunk.Min, chunk.Max}, "to": run.Shard}))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
