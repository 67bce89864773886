package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/reconcile"
)

func cloning(second, bytes int64) reconcile.Status {
	return reconcile.Status{State: reconcile.Running, Now: time.Unix(second, 0),
		InitialSync: &reconcile.InitialSync{ClonedSizeBytes: bytes, EstimatedCloneSizeBytes: 100e6}}
}

func lagging(second, events, lag int64) reconcile.Status {
	return reconcile.Status{State: reconcile.Running, Now: time.Unix(second, 0), EventsApplied: events, LagTimeSeconds: lag}
}

func TestEstimates(t *testing.T) {
	verifying := func(second, bytes int64) reconcile.Status {
		return reconcile.Status{Now: time.Unix(second, 0), Verification: &reconcile.Sweep{Bytes: bytes, EstimatedBytes: 4000}}
	}
	for name, c := range map[string]struct {
		statuses []reconcile.Status
		want     estimate
	}{
		"a resumed clone":    {[]reconcile.Status{cloning(0, 20e6), cloning(10, 40e6)}, estimate{40, "40 MB of 100 MB", "2.0 MB/s", "30s"}},
		"only recent speed":  {[]reconcile.Status{cloning(0, 0), cloning(90, 10e6), cloning(100, 60e6)}, estimate{60, "60 MB of 100 MB", "5.0 MB/s", "8s"}},
		"a stalled clone":    {[]reconcile.Status{cloning(0, 20e6), cloning(5, 20e6)}, estimate{20, "20 MB of 100 MB", "0 B/s", ""}},
		"past the estimate":  {[]reconcile.Status{cloning(0, 90e6), cloning(10, 120e6)}, estimate{100, "120 MB of 120 MB", "3.0 MB/s", "0s"}},
		"gaining":            {[]reconcile.Status{lagging(0, 0, 400), lagging(10, 50_000, 300)}, estimate{25, "5m0s behind", "5,000 events/s", "30s"}},
		"losing ground":      {[]reconcile.Status{lagging(0, 0, 60), lagging(10, 100, 65)}, estimate{0, "1m5s behind", "10 events/s", ""}},
		"a new task is anew": {[]reconcile.Status{cloning(0, 10), verifying(1, 1000), verifying(2, 2000)}, estimate{50, "2.0 kB of 4.0 kB", "1.0 kB/s", "2s"}},
	} {
		var p pace
		var got estimate
		for _, status := range c.statuses {
			now, busy := readProgress(status)
			require.True(t, busy, name)
			got = p.add(now)
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestProgressIsABarOnlyOnATerminal(t *testing.T) {
	shown := func(isTerminal bool) string {
		var out strings.Builder
		p := &program{stderr: &console{out: &out, isTerminal: isTerminal}}
		require.NoError(t, p.startLogging("info", false))
		progress := p.newProgress()
		progress.show(cloning(0, 20e6))
		progress.show(cloning(10, 40e6))
		return out.String()
	}
	assert.Contains(t, shown(true), "clone: 40 MB of 100 MB, 2.0 MB/s, 30s left  40% |█")
	assert.Contains(t, shown(false), `task=clone percent=40 amount="40 MB of 100 MB" rate="2.0 MB/s" timeLeft=30s`)
	assert.NotContains(t, shown(false), "\r")
}

func TestNamesFromADatabaseCannotSteerTheTerminal(t *testing.T) {
	var out strings.Builder
	describeStatus(page{&out}, reconcile.Status{NotCopied: []string{"db.\x1b[2J\nState\tfinalized"}})
	assert.Contains(t, out.String(), `"db.\x1b[2J\nState\tfinalized"`)
}
