// Package compare decides whether a target is an exact copy of a source: the same
// collections and views, with the same options, indexes and document bytes.
//
// It judges pcsm, so it shares no code with it.
package compare

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
)

// ErrDifferent is wrapped by the error of a comparison that found differences.
var ErrDifferent = errors.New("the target differs from the source")

// Options say what the target should hold. The zero value asks for everything, as after finalize.
type Options struct {
	// BeforeFinalize requires that unique and TTL behaviour is suspended on the target.
	BeforeFinalize bool
	// Selected narrows the source to some namespaces. The target must hold no others.
	Selected func(namespace string) bool
	// Ignored leaves namespaces out on both sides.
	Ignored func(namespace string) bool
	// TargetHas narrows the target to some namespaces, where it has others of its own.
	TargetHas func(namespace string) bool
	// Renamed gives the target's namespace for one of the source's. A view's collection is renamed with it.
	Renamed func(namespace string) string
	// Where gives what the documents of a source's collection must match to be copied, or nil.
	Where func(namespace string) bson.D
	// SourceAt reads the source's documents as they were at a cluster time.
	SourceAt bson.Timestamp
}

// Clusters returns nil if the target is an exact copy, and otherwise an error that names the differences.
func Clusters(ctx context.Context, source, target *mongo.Client, o Options) error {
	var want, got map[string]collection
	var reads errgroup.Group
	reads.Go(func() (err error) { want, err = readCatalog(ctx, source); return err })
	reads.Go(func() (err error) { got, err = readCatalog(ctx, target); return err })
	if err := reads.Wait(); err != nil {
		return err
	}
	maps.DeleteFunc(want, func(_ string, c collection) bool {
		return o.ignores(c) || o.Selected != nil && !o.Selected(c.userNamespace())
	})
	maps.DeleteFunc(got, func(_ string, c collection) bool {
		return o.ignores(c) || o.TargetHas != nil && !o.TargetHas(c.userNamespace())
	})

	if o.Renamed != nil {
		want = o.renamed(want)
	}

	var differences []string
	for _, namespace := range keysOfEither(want, got) {
		found, err := o.collections(ctx, want[namespace], got[namespace])
		if err != nil {
			return fmt.Errorf("compare %s: %w", namespace, err)
		}
		for _, difference := range found {
			differences = append(differences, namespace+": "+difference)
		}
	}
	if len(differences) > 0 {
		return fmt.Errorf("%w:\n%s", ErrDifferent, strings.Join(differences, "\n"))
	}
	return nil
}

// renamed gives the source's catalog the target's names.
func (o Options) renamed(source map[string]collection) map[string]collection {
	catalog := make(map[string]collection, len(source))
	for _, c := range source {
		database, name, _ := strings.Cut(o.Renamed(c.userNamespace()), ".")
		if strings.HasPrefix(c.Name, bucketsPrefix) {
			name = bucketsPrefix + name
		}
		var options bson.D
		if on, isView := c.Options.Lookup("viewOn").StringValueOK(); isView && bson.Unmarshal(c.Options, &options) == nil {
			_, on, _ = strings.Cut(o.Renamed(c.database.Name()+"."+on), ".")
			options[slices.IndexFunc(options, func(e bson.E) bool { return e.Key == "viewOn" })].Value = on
			c.Options, _ = bson.Marshal(options) // It has just been decoded.
		}
		catalog[database+"."+name] = c
	}
	return catalog
}

func (o Options) ignores(c collection) bool { return o.Ignored != nil && o.Ignored(c.userNamespace()) }

func (o Options) collections(ctx context.Context, want, got collection) ([]string, error) {
	switch {
	case got.Name == "":
		return []string{"only on the source"}, nil
	case want.Name == "":
		return []string{"only on the target"}, nil
	}
	var differences []string
	wanted, found := want.describe(o.BeforeFinalize, false), got.describe(false, o.BeforeFinalize)
	for _, part := range keysOfEither(wanted, found) {
		if wanted[part] != found[part] {
			differences = append(differences, fmt.Sprintf("%s: source {%s}, target {%s}", part, wanted[part], found[part]))
		}
	}
	if !want.holdsDocuments || !got.holdsDocuments {
		return differences, nil
	}
	original := scan{collection: want, at: o.SourceAt}
	if o.Where != nil {
		original.filter = want.onStored(o.Where(want.userNamespace()))
	}
	documents, err := compareDocuments(ctx, original, scan{collection: got})
	return append(differences, documents...), err
}

func keysOfEither[V any](a, b map[string]V) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
