//go:build long

package integration

import (
	"testing"

	"pcsm/integration/cluster"
)

func TestATargetOlderThanTheSourceIsRefused(t *testing.T) {
	p := newOwnPair(t, cluster.Options{Version: "8.0"}, cluster.Options{Version: "7.0"})
	p.source.insert("db.c", `{"_id": 1}`)

	p.refuses([]string{"8.0", "7.0"}, "once")
}

func TestAnUnsupportedVersionIsRefused(t *testing.T) {
	p := newOwnPair(t, cluster.Options{Version: "5.0"}, cluster.Options{})
	p.source.insert("db.c", `{"_id": 1}`)

	p.refuses([]string{"5.0", "6.0"}, "once")
}
