// Package samples has documents as applications make them.
package samples

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Set is MongoDB's sample accounts and theaters, and the valid documents of the BSON corpus.
type Set struct{ Accounts, Theaters, Corpus []bson.Raw }

// Read takes a folder with accounts.jsonl and theaters.jsonl, in Extended JSON, and bson-corpus.hex. Each has a document a line.
func Read(folder string) (s Set, err error) {
	fromJSON := func(line string) (parsed bson.Raw, err error) {
		err = bson.UnmarshalExtJSON([]byte(line), true, &parsed)
		return parsed, err
	}
	read := func(file string, parse func(string) (bson.Raw, error)) []bson.Raw {
		documents, failure := readLines(filepath.Join(folder, file), parse)
		err = errors.Join(err, failure)
		return documents
	}
	s.Accounts, s.Theaters = read("accounts.jsonl", fromJSON), read("theaters.jsonl", fromJSON)
	s.Corpus = read("bson-corpus.hex", func(line string) (bson.Raw, error) { return hex.DecodeString(line) })
	return s, err
}

func readLines(path string, parse func(string) (bson.Raw, error)) (documents []bson.Raw, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		parsed, err := parse(strings.TrimSpace(line))
		if err != nil {
			return nil, fmt.Errorf("%s, line %d: %w", path, len(documents)+1, err)
		}
		documents = append(documents, parsed)
	}
	if len(documents) == 0 {
		return nil, fmt.Errorf("%s is empty", path)
	}
	return documents, nil
}

// Generate makes documents of the same shapes.
func Generate(seed uint64) (s Set, err error) {
	random := rand.New(rand.NewPCG(seed, 0))
	marshal := func(fields bson.M) bson.Raw {
		raw, failure := bson.Marshal(fields)
		err = errors.Join(err, failure)
		return raw
	}
	words := []string{"Brokerage", "Commodity", "Derivatives", "Market", "Harbor", "Mill"}
	word := func() string { return words[random.IntN(len(words))] }
	for i := range 1500 {
		s.Accounts = append(s.Accounts, marshal(bson.M{
			"_id": bson.NewObjectID(), "account_id": i, "limit": 1000 * random.IntN(11), "products": bson.A{word(), word()},
		}))
		s.Theaters = append(s.Theaters, marshal(bson.M{"_id": bson.NewObjectID(), "theaterId": i, "location": bson.M{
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
		s.Corpus = append(s.Corpus, marshal(bson.M{"a": value}))
	}
	return s, err
}
