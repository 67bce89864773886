package sweep

import (
	"bytes"
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/state"
)

const (
	rangeBytes                    = 4 << 20
	fewestRanges, rangesPerWorker = 16, 4
	samplesPerRange               = 8
	fewestPerRange                = 4
	// $sample reads the whole collection unless it is asked for less than a twentieth.
	documentsPerSample = 25

	stepsPerPiece = 2
	// Smaller pieces could lie within one _id that several shards have.
	fewestPerPiece = 32
)

// split returns ascending bounds that cut the collection into ranges of about equal size.
func (p *pass) split(ctx context.Context, collection *catalog.Collection) ([][]byte, error) {
	count, most := collection.Size/rangeBytes, int64(fewestRanges)
	if p.remote {
		count = collection.Size / int64(min(rangeBytes, 3*p.stepBytes())) // The last range is walked alone, on one connection.
	}
	if workers := int64(cap(p.slots)); workers > state.SchemaWorkers {
		most = max(most, rangesPerWorker*workers/max(1, int64(p.planning), p.unfinished.Load()))
	}
	count = min(count, most, collection.Count/fewestPerRange)
	if count < 2 || collection.Capped() {
		return nil, nil
	}
	// Of few documents all ids are read, which takes only the index.
	first := bson.M{"$sample": bson.M{"size": count * samplesPerRange}}
	pipeline := []bson.M{first, {"$group": bson.M{"_id": "$_id"}}, {"$sort": bson.M{"_id": 1}}}
	if count*samplesPerRange > collection.Count/documentsPerSample {
		pipeline = append([]bson.M{{"$sort": bson.M{"_id": 1}}, {"$limit": 2 * collection.Count}}, pipeline[1:]...)
	}
	samples, err := p.source.All(cluster.Sparing(ctx, true), collection.SourceName.DB, cluster.Command("aggregate", collection.SourceName.Name).With(bson.M{
		"collectionUUID": collection.Readable.Binary(), "cursor": bson.M{"batchSize": 2 * count * samplesPerRange}, "pipeline": pipeline,
	}))
	const tooManyRepeats = 28799
	if cluster.HasCode(err, tooManyRepeats) {
		return nil, nil // The server's random cursor can fail so. One range is only slower.
	}
	var bounds [][]byte
	for n, step := 1, max(1, len(samples)/int(count)); (n+1)*step <= len(samples); n++ {
		if canBound(samples[n*step]) {
			bounds = append(bounds, boundAt(samples[n*step]))
		}
	}
	return bounds, fromSource(err)
}

// canBound is false for the lowest and highest values, which make ranges that a server refuses as empty.
func canBound(doc bson.Raw) bool {
	kind := doc.Lookup("_id").Type
	return kind != bson.TypeMinKey && kind != bson.TypeMaxKey
}

// pieces returns up to count bounds, each a few steps further into what is left of a range.
// A sample can be far off, and without this one walker would finish its largest range alone.
func (p *pass) pieces(ctx context.Context, task *state.Task, collection *catalog.Collection, count, perStep int) (bounds [][]byte, err error) {
	skip := stepsPerPiece * perStep
	for from := task.Min; len(bounds) < count && skip >= fewestPerPiece && p.pause.Err() == nil; {
		found, err := p.source.All(cluster.Sparing(ctx, true), collection.SourceName.DB, findID(collection.Original(), from, task.Max, skip))
		if err != nil || len(found) == 0 || !canBound(found[0]) || bytes.Equal(boundAt(found[0]), from) {
			return bounds, fromSource(err)
		}
		from = boundAt(found[0])
		bounds = append(bounds, from)
	}
	return bounds, nil
}

// divide replaces a task with those that meet at the bounds, and starts them.
func (p *pass) divide(ctx context.Context, slot int, task *state.Task, bounds ...[]byte) error {
	parts := task.Cut(bounds)
	parts[0].Narrow = true
	err := p.commit(ctx, slot, state.Commit{Tasks: state.TaskEdit{Finished: []*state.Task{task}, Added: parts}})
	if err == nil {
		p.startSoon(ctx, parts)
	}
	return err
}
