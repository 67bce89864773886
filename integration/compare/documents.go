package compare

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
)

const examplesPerSide = 3

type digest = [sha256.Size]byte

// scan reads a collection in natural order, at a cluster time unless that is zero.
type scan struct {
	collection
	at     bson.Timestamp
	filter bson.D
}

// compareDocuments compares multisets of digests, which depends on no notion of equal or ordered ids.
func compareDocuments(ctx context.Context, source, target scan) ([]string, error) {
	var want, got []digest
	var reads errgroup.Group
	reads.Go(func() (err error) { want, err = source.digests(ctx); return err })
	reads.Go(func() (err error) { got, err = target.digests(ctx); return err })
	if err := reads.Wait(); err != nil || slices.Equal(want, got) {
		return nil, err
	}

	missing, extra := surplus(want, got), surplus(got, want)
	if len(missing)+len(extra) == 0 {
		if capped, _ := source.Options.Lookup("capped").BooleanOK(); capped {
			return []string{"the natural order differs"}, nil
		}
		return nil, nil
	}
	summary := fmt.Sprintf("%d of the source's %d documents and %d of the target's %d have no equal",
		len(missing), len(want), len(extra), len(got))
	onSource, err := source.examples(ctx, "source", missing)
	if err != nil {
		return nil, err
	}
	onTarget, err := target.examples(ctx, "target", extra)
	return slices.Concat([]string{summary}, onSource, onTarget), err
}

// surplus returns the digests that a has more often than b.
func surplus(a, b []digest) map[digest]bool {
	available := make(map[digest]int, len(b))
	for _, d := range b {
		available[d]++
	}
	unmatched := map[digest]bool{}
	for _, d := range a {
		if available[d]--; available[d] < 0 {
			unmatched[d] = true
		}
	}
	return unmatched
}

func (s scan) digests(ctx context.Context) (digests []digest, err error) {
	err = s.each(ctx, func(document bson.Raw) { digests = append(digests, sha256.Sum256(document)) })
	return digests, err
}

func (s scan) examples(ctx context.Context, side string, wanted map[digest]bool) (examples []string, err error) {
	err = s.each(ctx, func(document bson.Raw) {
		if len(examples) < examplesPerSide && wanted[sha256.Sum256(document)] {
			examples = append(examples, "only on the "+side+": "+abbreviate(document.String()))
		}
	})
	return examples, err
}

func (s scan) each(ctx context.Context, visit func(bson.Raw)) error {
	find := bson.D{{Key: "find", Value: s.Name}}
	if s.Type == "timeseries" {
		find = append(find, bson.E{Key: "rawData", Value: true}) // Its buckets have no collection of their own.
	}
	if s.filter != nil {
		find = append(find, bson.E{Key: "filter", Value: s.filter})
	}
	if !s.at.IsZero() {
		find = append(find, bson.E{Key: "readConcern", Value: bson.M{"level": "snapshot", "atClusterTime": s.at}})
	}
	cursor, err := s.database.RunCommandCursor(ctx, find)
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	for cursor.Next(ctx) {
		visit(cursor.Current)
	}
	return cursor.Err()
}

func abbreviate(text string) string {
	const kept = 300
	if len(text) <= 2*kept {
		return text
	}
	return text[:kept] + " ... " + text[len(text)-kept:]
}
