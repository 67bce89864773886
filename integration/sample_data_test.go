package integration

import (
	"encoding/hex"
	"errors"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
)

// sampleFolder lies beside the checkout. Its files are other people's, so they are not part of it.
const sampleFolder = "../../shared/data"

// samples are MongoDB's sample accounts and theaters, and the valid documents of the BSON corpus.
type samples struct{ accounts, theaters, corpus []bson.Raw }

// loadSamples reads the sample folder, or without one generates documents of the same shape.
func loadSamples(t *testing.T) samples {
	t.Helper()
	if _, err := os.Stat(sampleFolder); errors.Is(err, fs.ErrNotExist) {
		t.Log("no " + sampleFolder + ": using generated documents")
		return generateSamples(t)
	}
	fromJSON := func(line string) (parsed bson.Raw, err error) {
		err = bson.UnmarshalExtJSON([]byte(line), true, &parsed)
		return parsed, err
	}
	fromHex := func(line string) (bson.Raw, error) { return hex.DecodeString(line) }
	return samples{
		accounts: readSamples(t, "accounts.jsonl", fromJSON),
		theaters: readSamples(t, "theaters.jsonl", fromJSON),
		corpus:   readSamples(t, "bson-corpus.hex", fromHex),
	}
}

func readSamples(t *testing.T, file string, parse func(string) (bson.Raw, error)) (documents []bson.Raw) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(sampleFolder, file))
	require.NoError(t, err)
	for line := range strings.Lines(string(text)) {
		parsed, err := parse(strings.TrimSpace(line))
		require.NoError(t, err, line)
		documents = append(documents, parsed)
	}
	require.NotEmpty(t, documents, file)
	return documents
}

func generateSamples(t *testing.T) (s samples) {
	random := rand.New(rand.NewPCG(seed(t), 0))
	marshal := func(fields bson.M) bson.Raw {
		raw, err := bson.Marshal(fields)
		require.NoError(t, err)
		return raw
	}
	words := []string{"Brokerage", "Commodity", "Derivatives", "Market", "Harbor", "Mill"}
	word := func() string { return words[random.IntN(len(words))] }
	for i := range 1500 {
		s.accounts = append(s.accounts, marshal(bson.M{
			"_id": bson.NewObjectID(), "account_id": i, "limit": 1000 * random.IntN(11), "products": bson.A{word(), word()},
		}))
		s.theaters = append(s.theaters, marshal(bson.M{"_id": bson.NewObjectID(), "theaterId": i, "location": bson.M{
			"address": bson.M{"street1": word(), "city": word(), "state": []string{"CA", "MN", "TX"}[i%3]},
			"geo":     bson.M{"type": "Point", "coordinates": bson.A{-120 + 50*random.Float64(), 25 + 20*random.Float64()}},
		}}))
	}
	for _, value := range (bson.A{
		nil, true, int32(math.MinInt32), int64(1), math.NaN(), math.Inf(-1), math.Copysign(0, -1), "", "a\x00é☆",
		bson.A{}, bson.M{"": bson.A{bson.M{}}}, bson.MinKey{}, bson.MaxKey{}, bson.Undefined{}, bson.DateTime(-1),
		bson.Timestamp{}, bson.NewDecimal128(0x3040000000000000, 10), bson.Binary{Subtype: 0x80, Data: []byte{0xff}},
		bson.Regex{Pattern: "a/b", Options: "im"}, bson.JavaScript("f()"), bson.Symbol("s"),
		bson.CodeWithScope{Code: "x", Scope: bson.M{"x": 1}}, bson.DBPointer{DB: "db.c", Pointer: bson.NewObjectID()},
	}) {
		s.corpus = append(s.corpus, marshal(bson.M{"a": value}))
	}
	return s
}
