package selection

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseTakesListsAsPeopleTypeThem(t *testing.T) {
	s, err := Parse([]string{" shop , crm.a.b,", "shop.*\n"}, []string{""})

	require.NoError(t, err)
	assert.Equal(t, Selection{Include: []string{"crm.a.b", "shop.*"}}, s)
}

func TestParseRefusesWhatWouldSilentlyMatchNothing(t *testing.T) {
	for _, pattern := range []string{"db.", ".c", "one two", "admin.*", "local"} {
		_, err := Parse([]string{pattern}, nil)

		assert.ErrorContains(t, err, "include-namespaces", pattern)
	}
}

func TestHas(t *testing.T) {
	s := Selection{Include: []string{"crm.a.b", "crm.series", "shop.*"}, Exclude: []string{"shop.secret"}}
	for namespace, want := range map[string]bool{
		"shop.orders": true, "shop.secret": false, "shop.secrets": true, "shopping.orders": false,
		"crm.a.b": true, "crm.a": false, "crm.system.buckets.series": true, "shop.system.buckets.secret": false,
		"shop.system.views": false, "shop.system.profile": false,
	} {
		db, collection, _ := strings.Cut(namespace, ".")

		assert.Equal(t, want, s.Has(db, collection), namespace)
	}
}

func TestTheZeroSelectionHasAllButInternalDatabases(t *testing.T) {
	assert.True(t, Selection{}.Has("administration", "c"))
	for _, db := range []string{"admin", "config", "local", "percona_clustersync_mongodb", "percona_clustersync_mongodb_displaced",
		"__mdb_internal_atlas", "mongosync_reserved_for_internal_use"} {
		assert.False(t, Selection{}.Has(db, "c"), db)
		assert.False(t, Selection{}.Reaches(db), db)
	}
}

func FuzzAStoredSelectionParsesToItselfAndReachesWhatItHas(f *testing.F) {
	f.Add("shop, crm.a.b", "shop.secret", "crm", "a.b")
	f.Add("", "shop.*", "shop", "system.buckets.c")
	f.Fuzz(func(t *testing.T, include, exclude, db, collection string) {
		s, err := Parse([]string{include}, []string{exclude})
		if err != nil || strings.Contains(db, ".") {
			return
		}
		again, err := Parse(s.Include, s.Exclude)
		require.NoError(t, err)
		require.Equal(t, s, again)
		require.True(t, s.Reaches(db) || !s.Has(db, collection))
	})
}

func TestAStarStandsForAnyTextInItsOwnPart(t *testing.T) {
	s := Selection{Include: []string{"*.a*a", "app.log_*", "tenant_*.*"}, Exclude: []string{"*_test.*"}}
	for namespace, want := range map[string]bool{
		"tenant_1.c": true, "tenant_.c": true, "tenant.c": false, "tenant_test.c": false, "app.log_": true, "app.logs": false,
		"app.system.buckets.log_1": true, "db.a": false, "db.aa": true, "db.a.b.a": true, "admin.aa": false,
	} {
		db, collection, _ := strings.Cut(namespace, ".")

		assert.Equal(t, want, s.Has(db, collection), namespace)
	}
	assert.False(t, s.Reaches("tenant_test"))
	assert.False(t, Selection{}.Excluding("db", "a,b ").Has("db", "a,b "))
}
