//go:build long

package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestPendingShowsProgressOnASlowOplog(t *testing.T) {
	p := newPair(t)
	p.source.insert("db.c", `{"_id": 1}`)
	p.catchUp()
	slow := blocking(6000)
	slow["namespace"] = "local.oplog.rs"
	p.source.failCommands(appName, bson.M{"times": 1}, slow, "aggregate")

	assert.Contains(t, p.run("pending").Stderr, "task=pending percent=")
}
