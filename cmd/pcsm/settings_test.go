package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

// configOf returns what `pcsm once` would give reconcile.
func configOf(t *testing.T, flags ...string) (config reconcile.Config, err error) {
	p := &program{stdout: io.Discard, stderr: newConsole(io.Discard)}
	app := p.app()
	app.Command("once").Action = func(c *cli.Context) error {
		needed := targetOnly
		if slices.Contains(flags, "--source") {
			needed = bothClusters
		}
		config, err = p.readConfig(c, needed)
		return nil
	}
	_, err = prepareEnvironment(app, nil)
	require.NoError(t, err)
	require.NoError(t, app.Run(append([]string{"pcsm", "once"}, flags...)))
	return config, err
}

func fileWith(t *testing.T, content string) string {
	file := filepath.Join(t.TempDir(), "uri")
	require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
	return file
}

func TestURIFilesAsPeopleSaveThem(t *testing.T) {
	for _, content := range []string{"m://h", "m://h\n", "m://h\r\n", "\n  m://h \t\n\n", "\uFEFFm://h\r\n", "\xff\xfem\x00:\x00/\x00/\x00h\x00\r\x00\n\x00"} {
		config, err := configOf(t, "--target-file", fileWith(t, content))
		require.NoError(t, err)
		assert.Equal(t, "m://h", config.Target, "%q", content)
	}
	for content, cause := range map[string]string{" \n": "is empty", "# old\nm://u:hunter2@h\n": "one line"} {
		_, err := configOf(t, "--target-file", fileWith(t, content))
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTheCommandLineWinsOverTheEnvironment(t *testing.T) {
	t.Setenv("PCSM_TARGET_URI", "inherited")
	t.Setenv("PCSM_SOURCE_FILE", fileWith(t, "inherited"))
	t.Setenv("PCSM_INCLUDE_NAMESPACES", "inherited")
	t.Setenv("PCSM_LEASE_TTL", "3s")
	config, err := configOf(t, "--target-file", fileWith(t, "typed target"), "--source", "typed source", "--include-namespaces", "typed")
	require.NoError(t, err)
	assert.Equal(t, reconcile.Config{Source: "typed source", Target: "typed target", Include: []string{"typed"}, LeaseTTL: 3 * time.Second}, config)
}

func TestBlankVariablesCountAsUnset(t *testing.T) {
	for _, name := range []string{"PCSM_INCLUDE_NAMESPACES", "PCSM_LEASE_TTL", "PCSM_PORT", "PCSM_TARGET_FILE"} {
		t.Setenv(name, " ")
	}
	config, err := configOf(t, "--target", "x")
	require.NoError(t, err)
	assert.Equal(t, reconcile.Config{Target: "x"}, config)
}

func TestASourceThatIsNotNeededMayBeGone(t *testing.T) {
	t.Setenv("PCSM_SOURCE_FILE", filepath.Join(t.TempDir(), "deleted"))
	config, err := configOf(t, "--target", "x")
	require.NoError(t, err)
	assert.Equal(t, reconcile.Config{Target: "x"}, config)
}

func TestRepeatedFlagsKeepTheirCommas(t *testing.T) {
	t.Setenv("PCSM_ZONE", "eu=s0,s1\nus=s2")
	config, err := configOf(t, "--target", "x", "--shard-key", `a.b={"x":1,"y":1}`, "--shard-key", `a.c={"z":1}`)
	require.NoError(t, err)
	assert.Equal(t, []string{`a.b={"x":1,"y":1}`, `a.c={"z":1}`}, config.ShardKeys)
	assert.Equal(t, []string{"eu=s0,s1", "us=s2"}, config.Zones)
}
