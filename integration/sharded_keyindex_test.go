//go:build long

package integration

import (
	"fmt"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
)

func (s side) indexNames(namespace string) (names []string) {
	s.t.Helper()
	indexes, err := s.collection(namespace).Indexes().ListSpecifications(s.t.Context())
	require.NoError(s.t, err)
	for _, index := range indexes {
		names = append(names, index.Name)
	}
	return names
}

// With --shard-key, the source is free to do to the key's index what the target's server would refuse.
func keepsAnIndexForAGivenKey(p *pair) {
	const spare = "pcsm_shard_key"
	plain, hide := indexC(`{"name": "k_1", "key": {"k": 1}}`), `{"collMod": "c", "index": {"name": "k_1", "hidden": %t}}`
	cases := map[string]struct{ first, then, own []string }{
		"none":     {own: steps("k_1")},
		"sparse":   {first: steps(indexC(`{"name": "k_1", "key": {"k": 1}, "sparse": true}`)), own: steps(spare)},
		"collated": {first: steps(createCaseless, plain), own: steps(spare)},
		"renamed":  {then: steps(indexC(`{"name": "by_k", "key": {"k": 1}}`))},
		"wider":    {then: steps(indexC(`{"name": "kz", "key": {"k": 1, "z": 1}}`))},
		"taken":    {then: steps(indexC(`{"name": "k_1", "key": {"z": 1}}`)), own: steps(spare)},
		"hidden":   {first: steps(plain), then: steps(fmt.Sprintf(hide, true)), own: steps(spare)},
		"shown":    {first: steps(plain), then: steps(fmt.Sprintf(hide, true), fmt.Sprintf(hide, false))},
	}
	var keys []string
	for database, c := range cases {
		p.source.administer(database, append(c.first, keyed("c", `"k": %d`))...)
		keys = append(keys, "--shard-key="+database+`.c={"k":1}`)
	}
	p.settle(keys...)
	for database, c := range cases {
		p.source.administer(database, c.then...)
	}
	p.settle()
	p.run("verify")
	p.run("finalize", "--force")

	for database, c := range cases {
		namespace := database + ".c"
		assert.ElementsMatch(p.t, slices.Concat(p.source.indexNames(namespace), c.own), p.target.indexNames(namespace), database)
		assert.Len(p.t, p.target.find("config.collections", bson.M{"_id": namespace, "key.k": 1}), 1, database)
	}
}

func refusesAKeyThatAUniqueIndexDoesNotBeginWith(p *pair) {
	p.source.administer("db", keyed("c", `"k": %d, "z": %d`), indexC(`{"name": "z_then_k", "key": {"z": 1, "k": 1}, "unique": true}`))

	p.refusesUntouched([]string{"db.c", "z_then_k"}, "once", `--shard-key=db.c={"k":1}`)
}
