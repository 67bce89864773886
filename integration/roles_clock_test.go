//go:build long && linux

package integration

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
)

// A Go program's clock cannot be moved, so the target's is: to pcsm that is the same.
func TestTheHostsClocksPlayNoPart(t *testing.T) {
	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		t.Run(skew.String(), func(t *testing.T) {
			library := filepath.Join(t.TempDir(), "skew.so")
			toolOutput(t, "testdata", "cc", "-shared", "-fPIC", fmt.Sprint("-DSKEW=", skew.Seconds()), "-o", library, "skew.c", "-ldl")
			source := startCluster(t, cluster.Options{Name: "source"})
			t.Setenv("LD_PRELOAD", library)
			target := startCluster(t, cluster.Options{Name: "target"})
			t.Setenv("LD_PRELOAD", "")
			require.WithinDuration(t, time.Now().Add(skew), target.do("admin", `{"hello": 1}`).Lookup("localTime").Time(), patience)
			r := pairOf(t, source.Cluster, target.Cluster).beginTrial()

			active := r.launchActive("active", "--lease-ttl=5s")
			standby := r.launchMember("standby", "--lease-ttl=5s")
			r.awaitProgress(active, standby)
			assert.Equal(t, map[string]string{"active": "ACTIVE", "standby": "STANDBY"}, r.rolesByInstance())
			assert.Less(t, r.status().LagTimeSeconds, int64(patience.Seconds()))
			active.Kill()

			r.awaitProgress(standby)
			r.requireIntact(standby)
		})
	}
}
