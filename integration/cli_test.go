package integration

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

func TestCLITakesInputAsPeopleTypeIt(t *testing.T) {
	p := newPair(t)
	copied := map[string]int64{"shop.items": 1, "shop.sessions": 0, "logs.app.2024": 1, "logs.app": 0, "crm.people": 1, "other.things": 0}
	for namespace := range copied {
		p.source.insert(namespace, `{"_id": 1}`)
	}
	sourceFile := filepath.Join(t.TempDir(), "source.uri")
	require.NoError(t, os.WriteFile(sourceFile, []byte("\uFEFF"+p.pcsm.Source+" \r\n"), 0o600))

	result := p.withURIs("", "").run("--source-file", sourceFile, "--json", "--include-namespaces", "shop, logs.app.2024,",
		"once", "--target", p.pcsm.Target, "--until-caught-up", "--include-namespaces=crm.*", "--exclude-namespaces", " shop.sessions")
	var report struct {
		OK              bool
		Role, Next      string
		DocumentsCopied int64
		Status          invoke.Status
	}
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &report), result.Stdout)
	assert.True(t, report.OK)
	assert.Equal(t, "ACTIVE", report.Role)
	assert.EqualValues(t, 3, report.DocumentsCopied)
	assert.True(t, report.Status.InitialSync.Completed)
	for namespace, want := range copied {
		assert.Equal(t, want, p.target.count(namespace, `{}`), namespace)
	}
}

func TestCLIShowsProgressAndWhatIsLeft(t *testing.T) {
	p := newPair(t)
	p.load(workload.Workload{Documents: 5000})
	slow := p.start("once", "--run-for", "5m", "--max-rate", "20", "--log-json", "--instance-id", "slowpoke")
	p.await("progress is logged", func() bool { return strings.Contains(slow.Log(), `"task":"clone"`) })
	status := p.run("status").Stdout
	assert.Regexp(t, `(?m)^State +running`, status)
	assert.Regexp(t, `(?m)^Clone +\d+%`, status)
	assert.Regexp(t, `(?m)^Members +ACTIVE +slowpoke`, status)
	assert.Contains(t, p.run("once").Stdout, "STANDBY: slowpoke holds the lease")

	result := p.terminate(invoke.ExitDone, slow)
	assert.Regexp(t, `(?m)^Next +pcsm once --until-caught-up$`, result.Stdout)
	for line := range strings.Lines(result.Stderr) {
		assert.True(t, json.Valid([]byte(line)), line)
	}
	assert.Regexp(t, `(?m)^Clone +complete`, p.catchUp().Stdout)
	assert.Contains(t, p.run("history").Stdout, "slowpoke")
	p.requireCopy()
}

func TestCLIResetDeletesItsGroupOfMetrics(t *testing.T) {
	p := newPair(t)
	p.source.insert("shop.items", `{"_id": 1}`)
	metrics := p.pushMetrics()
	p.catchUp()
	p.run("reset", "members")
	assert.NotEmpty(t, metrics.scrape())
	p.run("reset")
	require.NoError(t, metrics.AwaitDeletes(t.Context()))
	assert.Empty(t, metrics.scrape())
}
