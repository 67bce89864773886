package integration

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

func TestSampleDataIsReplicatedByteForByteByRepeatedRuns(t *testing.T) {
	p := newPair(t)
	data := loadSamples(t)
	for namespace, documents := range map[string][]bson.Raw{"sample.accounts": data.Accounts, "sample.theaters": data.Theaters} {
		_, err := p.source.collection(namespace).InsertMany(t.Context(), documents)
		require.NoError(t, err)
	}
	p.source.do("sample", `{"createIndexes": "theaters", "indexes": [
		{"name": "geo", "key": {"location.geo": "2dsphere"}},
		{"name": "text", "key": {"location.address.street1": "text", "location.address.city": "text"}}]}`)
	// The padding makes the server log an update as a delta.
	insertCorpus := func(firstID int) {
		p.writeCorpus(data.Corpus, func(i int, value bson.Raw) mongo.WriteModel {
			return mongo.NewInsertOneModel().SetDocument(bson.M{"_id": firstID + i, "value": value, "padding": strings.Repeat("x", 2048)})
		})
	}
	insertCorpus(0)

	p.shortRun("--max-rate=1000")
	p.changeSamples()
	insertCorpus(len(data.Corpus))
	p.shortRunsUntilSynced()
	p.changeSamples()
	p.writeCorpus(data.Corpus, func(i int, value bson.Raw) mongo.WriteModel {
		return mongo.NewUpdateOneModel().SetFilter(bson.M{"_id": i}).SetUpdate(bson.M{"$set": bson.M{"again": value}})
	})
	p.source.do("sample", `{"createIndexes": "accounts", "indexes": [{"name": "text", "key": {"products": "text"}}]}`)
	end := p.source.now()
	p.await("the runs have caught up", func() bool { return !p.shortRun().Status.LastReplicatedOpTime.TS.Before(end) })

	p.requireCopy()
	for _, query := range []string{
		`{"$text": {"$search": "Market"}}`,
		`{"location.geo": {"$geoWithin": {"$centerSphere": [[-93, 45], 0.1]}}}`,
	} {
		found := p.target.count("sample.theaters", query)
		require.Positive(t, found, query)
		require.Equal(t, p.source.count("sample.theaters", query), found, query)
	}
}

func (p *pair) writeCorpus(corpus []bson.Raw, write func(int, bson.Raw) mongo.WriteModel) {
	p.t.Helper()
	writes := make([]mongo.WriteModel, len(corpus))
	for i, value := range corpus {
		writes[i] = write(i, value)
	}
	_, err := p.source.collection("sample.corpus").BulkWrite(p.t.Context(), writes)
	require.NoError(p.t, err)
}

func (p *pair) changeSamples() {
	p.t.Helper()
	p.source.do("sample",
		`{"update": "accounts", "updates": [
			{"q": {"products": "Commodity"}, "u": {"$inc": {"limit": 500}, "$push": {"products": "Futures"}}, "multi": true},
			{"q": {"products": "Derivatives"}, "u": {"$pull": {"products": "Brokerage"}}, "multi": true}]}`,
		`{"update": "theaters", "updates": [
			{"q": {"location.address.state": "CA"}, "u": {"$inc": {"location.geo.coordinates.0": 0.001}}, "multi": true},
			{"q": {"location.address.state": "MN"}, "u": [{"$set": {"name": {"$toUpper": "$location.address.city"}}}], "multi": true}]}`,
		`{"delete": "theaters", "deletes": [{"q": {"location.address.state": "TX"}, "limit": 1}]}`)
}
