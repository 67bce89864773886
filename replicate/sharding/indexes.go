package sharding

import (
	"context"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// Index is one name's index across the shards of a collection. A mongos lists only one shard's.
type Index struct {
	Name string
	// Keys is Extended JSON.
	Keys                    string
	MissingOn               []string
	OptionsDiffer, Building bool

	options string
}

// Indexes returns those that any shard of a collection has, in the order of their names.
func Indexes(ctx context.Context, side *cluster.Cluster, ns change.Namespace) ([]*Index, error) {
	// Unlike $indexStats, this needs no monitoring role.
	catalogs, err := side.All(ctx, ns.DB, cluster.Command("aggregate", ns.Name).With(bson.M{
		"pipeline": []bson.M{{"$listCatalog": bson.M{}}}, "cursor": bson.M{},
	}))
	if cluster.HasCode(err, cluster.NamespaceNotFound) {
		return nil, nil
	}
	shards := make([]string, len(catalogs))
	for n, catalog := range catalogs {
		shards[n], _ = catalog.Lookup("shard").StringValueOK()
	}
	byName := map[string]*Index{}
	for n, catalog := range catalogs {
		for _, entry := range rawbson.Fields(catalog.Lookup("md", "indexes").Value) {
			spec, _ := bsoncore.Document(entry.Data).Lookup("spec").DocumentOK()
			name, _ := spec.Lookup("name").StringValueOK()
			if byName[name] == nil {
				byName[name] = &Index{Name: name, Keys: rawbson.Describe(spec.Lookup("key")), MissingOn: slices.Clone(shards), options: optionsOf(spec)}
			}
			index := byName[name]
			ready, _ := bsoncore.Document(entry.Data).Lookup("ready").BooleanOK()
			index.Building, index.OptionsDiffer = index.Building || !ready, index.OptionsDiffer || index.options != optionsOf(spec)
			index.MissingOn = slices.DeleteFunc(index.MissingOn, func(shard string) bool { return shard == shards[n] })
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *Index) int { return strings.Compare(a.Name, b.Name) }), err
}

func optionsOf(spec []byte) string {
	var options []string
	for option, value := range rawbson.Fields(spec) {
		options = append(options, option+rawbson.Describe(value))
	}
	slices.Sort(options)
	return strings.Join(options, " ")
}
