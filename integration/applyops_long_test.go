//go:build long

package integration

import (
	"testing"

	"pcsm/integration/cluster"
)

func TestApplyOpsArrivesFromMongoDB7On(t *testing.T) {
	for _, version := range []string{"7.0", "8.0", "8.3"} {
		t.Run(version, func(t *testing.T) {
			p := newOwnPair(t, cluster.Options{Version: version}, cluster.Options{Version: version})
			p.source.play("db", fillC)
			p.catchUp()

			for _, write := range applyOpsWrites {
				p.source.do("admin", write)
				p.catchUp()
				p.requireCopy()
			}
		})
	}
}
