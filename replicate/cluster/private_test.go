package cluster

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

func TestPublicTextEndsBeforeTheFirstQuote(t *testing.T) {
	target := &Cluster{Side: "target"}
	server := mongo.CommandError{Name: "BadValue", Message: "secret" + strings.Repeat("x", 5000)}
	write := mongo.WriteException{WriteErrors: mongo.WriteErrors{{Code: DuplicateKey, Message: "secret"}}}
	for want, err := range map[string]error{
		"in pcsm's own words":                   errors.New("in pcsm's own words"),
		"write to db.c: insert on the target: ": fmt.Errorf("write to db.c: %w", target.blame("insert", server)),
		"commit: ":                              fmt.Errorf("commit: %w", write),
		"first\nsecond: ":                       errors.Join(errors.New("first"), fmt.Errorf("second: %w", server)),
		"no document with ":                     Quoting("_id secret", errors.New("no document with _id secret, so stop")),
	} {
		assert.Equal(t, want, PublicText(err))
	}
}
