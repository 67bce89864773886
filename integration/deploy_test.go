package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"pcsm/integration/compare"
	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

func deployPath(name string) string { return filepath.Join("..", "deploy", name) }

func deployFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(deployPath(name))
	require.NoError(t, err)
	return string(content)
}

// deploySettings returns what follows prefix in each line of a file that has it and is no comment.
func deploySettings(t *testing.T, name, prefix string) (values []string) {
	for line := range strings.SplitSeq(deployFile(t, name), "\n") {
		if value, found := strings.CutPrefix(line, prefix); found && line != "" && line[0] != '#' {
			values = append(values, value)
		}
	}
	return values
}

// runForOf is the value of a command line's --run-for.
func runForOf(t *testing.T, args []string) time.Duration {
	_, after, _ := strings.Cut(strings.Join(args, " ")+" ", "--run-for ")
	value, _, _ := strings.Cut(after, " ")
	runFor, err := time.ParseDuration(value)
	require.NoError(t, err)
	return runFor
}

// replicateByOverlappingRuns ends each run with SIGTERM, as a scheduler would, to spare the test their full length.
func (p *pair) replicateByOverlappingRuns(args []string) {
	stopWriting := p.keepWriting(p.load(workload.Workload{}))
	first := p.start(args...)
	p.await("the first run has cloned", func() bool { return p.status().InitialSync.CloneCompleted })
	next := p.start(args...)
	p.await("the next run waits", func() bool { return len(p.status().Members) == 2 })
	assert.Contains(p.t, p.terminate(invoke.ExitDone, first).Stdout, "ACTIVE")
	stopWriting()
	p.source.insert("shop.later", `{"_id": "after the handover"}`)
	p.await("the copy is exact", func() bool { return p.compare(compare.Options{BeforeFinalize: true}) == nil })
	assert.Contains(p.t, p.terminate(invoke.ExitDone, next).Stdout, "ACTIVE")
	assert.Zero(p.t, p.status().Lease.Failovers)
}

func TestDeployCronJobsCommandLineReplicates(t *testing.T) {
	p := newPair(t)
	var cronJob struct {
		Spec struct {
			JobTemplate struct {
				Spec struct {
					Deadline float64 `yaml:"activeDeadlineSeconds"`
					Template struct {
						Spec struct{ Containers []struct{ Args []string } }
					}
				}
			} `yaml:"jobTemplate"`
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(deployFile(t, "kubernetes/cronjob.yaml")), &cronJob))
	job := cronJob.Spec.JobTemplate.Spec
	args := job.Template.Spec.Containers[0].Args
	assert.Greater(t, runForOf(t, args), time.Minute, "runs overlap")
	assert.Less(t, runForOf(t, args).Seconds(), job.Deadline)

	// The harness passes the URIs in the variables that the Secret holds.
	p.pcsm.Env = deploySettings(t, "kubernetes/pcsm.env", "")
	p.replicateByOverlappingRuns(args)
}

func TestDeployUnitsCommandLineReplicates(t *testing.T) {
	p := newPair(t)
	const unit = "systemd/pcsm.service"
	files := map[string]string{"/etc/pcsm/source.uri": p.pcsm.Source, "/etc/pcsm/target.uri": p.pcsm.Target}
	credentials := t.TempDir()
	for _, credential := range deploySettings(t, unit, "LoadCredential=") {
		name, file, _ := strings.Cut(credential, ":")
		require.NoError(t, os.WriteFile(filepath.Join(credentials, name), []byte(files[file]+"\n"), 0o400))
	}
	args := strings.Fields(deploySettings(t, unit, "ExecStart=/usr/bin/pcsm ")[0])
	for i, arg := range args {
		args[i] = strings.ReplaceAll(arg, "${CREDENTIALS_DIRECTORY}", credentials)
	}
	timeout, err := time.ParseDuration(deploySettings(t, unit, "TimeoutStartSec=")[0])
	require.NoError(t, err)
	assert.Less(t, runForOf(t, args), timeout)

	// The status, which the test polls, has no other way to the target.
	p = p.withURIs("", p.pcsm.Target)
	p.pcsm.Env = deploySettings(t, "systemd/pcsm.env", "")
	p.replicateByOverlappingRuns(args)
}
