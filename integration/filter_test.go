package integration

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/compare"
)

// requireCopyOf requires that the target holds exact copies of these namespaces, and no others.
func (p *pair) requireCopyOf(namespaces ...string) {
	p.t.Helper()
	selected := func(namespace string) bool { return slices.Contains(namespaces, namespace) }
	require.NoError(p.t, p.compare(compare.Options{BeforeFinalize: true, Selected: selected}))
}

func TestFiltersHoldInCloneAndStreamAndAreRemembered(t *testing.T) {
	p := newPair(t)
	insertEverywhere := func(text string, more ...string) {
		for _, namespace := range append(more, "shop.orders", "shop.secret", "shopping.c", "crm.a.b", "crm.aXb") {
			p.source.insert(namespace, text)
		}
	}
	filters := []string{"--include-namespaces=shop.*,crm.a.b", "--exclude-namespaces=shop.secret"}
	insertEverywhere(`{"_id": "cloned"}`)

	p.catchUp(filters...)
	p.requireCopyOf("shop.orders", "crm.a.b")

	insertEverywhere(`{"_id": "streamed"}`, "shop.late", "crm.late")
	p.source.do("shop", `{"createIndexes": "secret", "indexes": [{"name": "a", "key": {"a": 1}}]}`)
	p.source.do("crm", `{"create": "view", "viewOn": "a.b"}`)
	p.catchUp()
	p.requireCopyOf("shop.orders", "shop.late", "crm.a.b")

	p.catchUp(filters...)
	assert.Equal(t, []string{"shop.secret"}, p.status().ExcludeNamespaces)
	p.refuses([]string{"namespaces"}, "once", "--include-namespaces=shop.*")
}

func TestDropDatabaseSparesWhatIsNotSelected(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.copied", `{"_id": 1}`)
	p.source.insert("db.own", `{"_id": "the source's"}`)
	p.target.insert("db.own", `{"_id": "the target's"}`)
	p.catchUp("--exclude-namespaces=db.own")
	require.EqualValues(t, 1, p.target.count("db.copied", `{}`))

	p.source.do("db", `{"dropDatabase": 1}`)
	p.catchUp()

	assert.EqualValues(t, 1, p.target.count("db.own", `{"_id": "the target's"}`))
	assert.NoError(t, p.compare(compare.Options{Ignored: func(namespace string) bool { return namespace == "db.own" }}))
}
