package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/compare"
	"pcsm/integration/workload"
)

// Every other test trusts the comparison, so this one shows what it sees.
func TestComparisonFindsEachKindOfDifference(t *testing.T) {
	p := newPair(t)
	const capped = `{"create": "c", "capped": true, "size": 4096}`
	const series = `{"create": "c", "timeseries": {"timeField": "t"}}`
	insert := func(documents string) string { return `{"insert": "c", "documents": [` + documents + `]}` }
	index := func(spec string) string { return `{"createIndexes": "c", "indexes": [{"name": "i", ` + spec + `}]}` }
	cases := map[string]struct{ source, target []string }{
		"field_order":    {[]string{insert(`{"_id": 1, "a": 1, "b": 1}`)}, []string{insert(`{"_id": 1, "b": 1, "a": 1}`)}},
		"number_type":    {[]string{insert(`{"_id": 1}`)}, []string{insert(`{"_id": 1.0}`)}},
		"extra_document": {[]string{insert(`{"_id": 1}`)}, []string{insert(`{"_id": 1}, {"_id": 2}`)}},
		"capped_order":   {[]string{capped, insert(`{"_id": 1}, {"_id": 2}`)}, []string{capped, insert(`{"_id": 2}, {"_id": 1}`)}},
		"buckets":        {[]string{series, insert(`{"t": {"$date": "2024-01-01T00:00:00Z"}}`)}, []string{series}},
		"missing":        {[]string{`{"create": "c"}`}, nil},
		"extra":          {nil, []string{`{"create": "c"}`}},
		"options":        {[]string{`{"create": "c", "validator": {"a": 1}}`}, []string{`{"create": "c"}`}},
		"view":           {[]string{`{"create": "v", "viewOn": "a"}`}, []string{`{"create": "v", "viewOn": "b"}`}},
		"key_order":      {[]string{index(`"key": {"a": 1, "b": 1}`)}, []string{index(`"key": {"b": 1, "a": 1}`)}},
		"unique":         {[]string{index(`"key": {"a": 1}, "unique": true`)}, []string{index(`"key": {"a": 1}`)}},
	}
	for database, c := range cases {
		p.source.do(database, c.source...)
		p.target.do(database, c.target...)
	}
	p.source.do("same", insert(`{"_id": 1}, {"_id": 2}`), index(`"key": {"a": 1}, "sparse": true, "expireAfterSeconds": 9`))
	p.target.do("same", insert(`{"_id": 2}, {"_id": 1}`), index(`"expireAfterSeconds": 9.0, "sparse": true, "key": {"a": 1}`))

	final := p.compare(compare.Options{})
	require.ErrorIs(t, final, compare.ErrDifferent)
	for database := range cases {
		assert.Contains(t, final.Error(), "\n"+database+".")
	}
	assert.NotContains(t, final.Error(), "\nsame.")

	suspended := p.compare(compare.Options{BeforeFinalize: true})
	require.ErrorIs(t, suspended, compare.ErrDifferent)
	assert.NotContains(t, suspended.Error(), "\nunique.")
	assert.Contains(t, suspended.Error(), "\nsame.", "a TTL index that is live before finalize")
}

func TestWorkloadKeepsTheBalanceThatHalfATransferBreaks(t *testing.T) {
	p := newPair(t)
	w := p.load(workload.Workload{})
	loaded := p.source.now()
	require.NoError(t, w.Load(t.Context(), p.target.Client))

	p.write(w, 200)

	require.NoError(t, w.CheckBalance(t.Context(), p.source.Client))
	require.ErrorIs(t, p.compare(compare.Options{}), compare.ErrDifferent)
	require.NoError(t, p.compare(compare.Options{SourceAt: loaded}))
	p.source.do("shop", `{"update": "savings", "updates": [{"q": {"_id": 0}, "u": {"$inc": {"balance": 1}}}]}`)
	require.ErrorContains(t, w.CheckBalance(t.Context(), p.source.Client), "half applied")
}
