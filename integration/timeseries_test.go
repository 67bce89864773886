package integration

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func createSeries(more string) string {
	return `{"create": "c", "timeseries": {"timeField": "at", "metaField": "sensor"` + more + `}}`
}

// measure inserts a measurement a second for three sensors, from a second of the year 2030 on.
func measure(first, count int) string { return measureFrom(1_893_456_000+first, count) }

func measureFrom(second, count int) string {
	var documents []string
	for n := range count {
		documents = append(documents, fmt.Sprintf(`{"at": {"$date": {"$numberLong": "%d000"}}, "sensor": {"id": %d}, "value": %d.5}`, second+n, n%3, n))
	}
	return `{"insert": "c", "ordered": false, "documents": [` + strings.Join(documents, ", ") + `]}`
}

var seriesCases = map[string]schemaCase{
	"appended": {[]string{createSeries(""), measure(0, 30)}, []string{measure(30, 3), measure(33, 3), measure(5, 1), measure(100, 3300)}},
	"changed": {[]string{createSeries(""), measure(0, 30)}, []string{
		`{"delete": "c", "deletes": [{"q": {"sensor.id": 0}, "limit": 0}]}`,
		`{"update": "c", "updates": [{"q": {"sensor.id": 1}, "u": {"$set": {"sensor.id": 7}}, "multi": true}]}`, measure(30, 6),
	}},
	"modified": {
		[]string{`{"create": "c", "timeseries": {"timeField": "at"}, "expireAfterSeconds": 3600, "collation": {"locale": "fr"}}`, measure(0, 6)},
		[]string{`{"collMod": "c", "timeseries": {"granularity": "hours"}}`, measure(90_000, 6), `{"collMod": "c", "expireAfterSeconds": 7200}`},
	},
	"indexed": {[]string{createSeries(""), measure(0, 6), indexC(`{"name": "id", "key": {"sensor.id": 1, "at": -1}}, {"name": "gone", "key": {"at": 1}}`)}, []string{
		indexC(`{"name": "value", "key": {"value": 1}, "partialFilterExpression": {"value": {"$gt": 1}}}`),
		`{"collMod": "c", "index": {"name": "id", "hidden": true}}`, `{"dropIndexes": "c", "index": "gone"}`,
	}},
	"recreated":   {[]string{createSeries(""), measure(0, 6)}, []string{`{"drop": "c"}`, fillC, `{"drop": "c"}`, createSeries(`, "granularity": "minutes"`), measure(9, 6)}},
	"before_1970": {[]string{createSeries(""), measure(0, 3)}, []string{measureFrom(-86_400, 3), measureFrom(5_000_000_000, 3)}},
}

var seriesCasesSince7 = map[string]schemaCase{
	"thinned": {[]string{createSeries(`, "bucketMaxSpanSeconds": 100, "bucketRoundingSeconds": 100`), measure(0, 30)}, []string{
		`{"delete": "c", "deletes": [{"q": {"value": {"$lt": 9}}, "limit": 0}]}`,
		`{"collMod": "c", "timeseries": {"bucketMaxSpanSeconds": 200, "bucketRoundingSeconds": 200}}`, measure(30, 6),
	}},
	"out": {[]string{createSeries(""), measure(0, 30)}, []string{
		aggregateC(`{"$out": {"db": "$db", "coll": "d", "timeseries": {"timeField": "at"}}}`), measure(30, 6),
		aggregateC(`{"$out": {"db": "$db", "coll": "d", "timeseries": {"timeField": "at"}}}`),
	}},
	"partial_ttl": {[]string{createSeries(""), measure(0, 3)}, []string{
		indexC(`{"name": "ttl", "key": {"at": 1}, "expireAfterSeconds": 60, "partialFilterExpression": {"sensor.id": 1}}`),
	}},
}

func TestTimeSeriesArriveInEveryPhase(t *testing.T) {
	p := newPair(t)
	cases := maps.Clone(seriesCases)
	if p.source.majorVersion() >= 7 {
		maps.Copy(cases, seriesCasesSince7)
	}

	p.replicateCases(cases)

	p.requireVerifiedCopyThroughFinalize()
	// Equal buckets are of use only if queries find their measurements.
	for name := range cases {
		for _, phase := range []string{"_before", "_backlog"} {
			for _, filter := range []string{`{}`, `{"at": {"$lt": {"$date": "2030-01-01T00:00:05Z"}}}`, `{"at": {"$gt": {"$date": "2100-01-01T00:00:00Z"}}}`} {
				namespace := name + phase + ".c"
				assert.Equal(t, p.source.count(namespace, filter), p.target.count(namespace, filter), "%s %s", namespace, filter)
			}
		}
	}
}

func TestATimeSeriesIsSelectedByItsOwnNameAndFollowedStepByStep(t *testing.T) {
	p := newPair(t)
	p.source.do("db", createSeries(""), measure(0, 3), `{"create": "other", "timeseries": {"timeField": "at"}}`)

	for round := range 4 {
		p.catchUp("--include-namespaces=db.c")
		p.requireCopyOf("db.c")
		p.source.do("db", measure(3+6*round, 3), measure(6+6*round, 3))
	}

	p.run("finalize", "--force")
	p.target.do("db", measure(30, 3))
	assert.Equal(t, p.source.count("db.c", `{}`)+3, p.target.count("db.c", `{}`), "the promoted series takes writes")
}
