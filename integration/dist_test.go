//go:build long

package integration

import (
	"debug/buildinfo"
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/cluster"
	"pcsm/integration/workload"
)

// freshClone clones what is committed.
func freshClone(t *testing.T) string {
	checkout, err := filepath.Abs("..")
	require.NoError(t, err)
	clone := t.TempDir()
	toolOutput(t, "", "git", "clone", "--quiet", "file://"+checkout, clone)
	return clone
}

// replicateWithInstalled deletes the clone that a binary came from, and then uses the binary elsewhere.
func (p *pair) replicateWithInstalled(binary, clone string) {
	commit := strings.TrimSpace(toolOutput(p.t, clone, "git", "rev-parse", "--short", "HEAD"))
	require.NoError(p.t, os.RemoveAll(clone))
	elsewhere := p.t.TempDir()
	assert.Contains(p.t, toolOutput(p.t, elsewhere, binary, "version"), commit)
	p.load(workload.Workload{})
	toolOutput(p.t, elsewhere, "env", "-i", binary, "once", "--until-caught-up", "--source", p.pcsm.Source, "--target", p.pcsm.Target)
	p.requireCopy()
}

func TestDistGoInstallReplicates(t *testing.T) {
	p := newLonePair(t, cluster.Options{}, cluster.Options{})
	clone, bin := freshClone(t), t.TempDir()
	toolOutput(t, clone, "env", "GOBIN="+bin, "go", "install", "-buildvcs=true", "./cmd/pcsm")
	p.replicateWithInstalled(filepath.Join(bin, "pcsm"), clone)
}

func TestDistPackagesReplicate(t *testing.T) {
	p := newLonePair(t, cluster.Options{}, cluster.Options{})
	clone := freshClone(t)
	toolOutput(t, clone, "make", "dist")
	dist := filepath.Join(clone, "dist")
	assert.Equal(t, 8, strings.Count(toolOutput(t, dist, "sha256sum", "--check", "SHA256SUMS"), ": OK"), "four binaries and four packages")
	for _, system := range []string{"linux", "darwin"} {
		for _, arch := range []string{"amd64", "arm64"} {
			build, err := buildinfo.ReadFile(filepath.Join(dist, "pcsm-"+system+"-"+arch))
			require.NoError(t, err)
			assert.Subset(t, build.Settings, []debug.BuildSetting{{Key: "GOOS", Value: system}, {Key: "GOARCH", Value: arch}})
		}
	}

	debs, err := filepath.Glob(filepath.Join(dist, "*_"+runtime.GOARCH+".deb"))
	require.NoError(t, err)
	require.Len(t, debs, 1)
	root := t.TempDir()
	toolOutput(t, "", "dpkg-deb", "--extract", debs[0], root)
	assert.FileExists(t, filepath.Join(root, "usr/lib/systemd/system/pcsm.service"))
	assert.FileExists(t, filepath.Join(root, "usr/lib/systemd/system/pcsm.timer"))
	installed := filepath.Join(root, "usr/bin/pcsm")
	executable, err := elf.Open(installed)
	require.NoError(t, err)
	defer executable.Close()
	assert.Nil(t, executable.Section(".interp"), "a static binary needs no loader")
	p.replicateWithInstalled(installed, clone)
}
