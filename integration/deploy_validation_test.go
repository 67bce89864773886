//go:build long

package integration

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/compare"
	"pcsm/integration/process"
	"pcsm/integration/programs"
	"pcsm/integration/workload"
)

const kubernetesVersion = "1.34"

// pathOrConda finds a program on PATH, or else in a conda-forge package.
func pathOrConda(t *testing.T, program, pkg, version string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		path, err = programs.Conda(t.Context(), pkg, version, program)
	}
	require.NoError(t, err, "put %s on PATH", program)
	return path
}

// toolOutput runs a program in dir, and requires success.
func toolOutput(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s %s (is it installed?)\n%s", program, strings.Join(args, " "), output)
	return string(output)
}

func writeInto(t *testing.T, dir, name, content string) string {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	return filepath.Join(dir, name)
}

func reservedPort(t *testing.T) process.Port {
	t.Helper()
	port, err := process.ReservePort()
	require.NoError(t, err)
	t.Cleanup(port.Release)
	return port
}

// startDaemon runs a server until the test ends, and shows its log if the test fails.
func startDaemon(t *testing.T, port process.Port, program string, args ...string) {
	t.Helper()
	var log strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &log, &log
	daemon, err := process.Start(cmd)
	require.NoError(t, err)
	t.Cleanup(func() {
		daemon.Kill()
		if t.Failed() {
			t.Log(log.String())
		}
	})
	require.NoError(t, daemon.AwaitListening(t.Context(), port))
}

// startKubernetes starts an API server and the controller of Jobs on loopback, and returns a kubectl that knows no other.
func startKubernetes(t *testing.T) (kubectl func(args ...string) string) {
	dir := t.TempDir()
	etcd, peer, api := reservedPort(t), reservedPort(t), reservedPort(t)
	etcdURL, peerURL := "http://"+etcd.Address(), "http://"+peer.Address()
	startDaemon(t, etcd, pathOrConda(t, "etcd", "etcd", "3"), "--data-dir", filepath.Join(dir, "etcd"),
		"--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "default="+peerURL)

	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	keyFile := writeInto(t, dir, "accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	token := rand.Text()
	startDaemon(t, api, pathOrConda(t, "kube-apiserver", "kubernetes-server", kubernetesVersion), "--etcd-servers", etcdURL,
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none",
		"--secure-port", strconv.Itoa(api.Number), "--cert-dir", dir, "--service-cluster-ip-range", "10.0.0.0/24",
		"--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile, "--service-account-issuer", "https://localhost",
		"--token-auth-file", writeInto(t, dir, "tokens.csv", token+",admin,admin,system:masters\n"))

	client := pathOrConda(t, "kubectl", "kubernetes-client", kubernetesVersion)
	kubeconfig := writeInto(t, dir, "kubeconfig", fmt.Sprintf(`{"current-context": "test", "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}], "users": [{"name": "test", "user": {"token": %q}}]}`,
		"https://"+api.Address(), filepath.Join(dir, "apiserver.crt"), token))
	connection := []string{"--kubeconfig", kubeconfig, "--cache-dir", filepath.Join(dir, "cache")}
	require.NoError(t, process.Poll(t.Context(), func() error {
		if output, err := exec.CommandContext(t.Context(), client, append(connection, "get", "--raw", "/readyz")...).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	}))
	controllers := reservedPort(t)
	startDaemon(t, controllers, pathOrConda(t, "kube-controller-manager", "kubernetes-server", kubernetesVersion), "--kubeconfig", kubeconfig,
		"--bind-address", "127.0.0.1", "--secure-port", strconv.Itoa(controllers.Number), "--leader-elect=false", "--controllers", "job-controller,serviceaccount-controller")
	return func(args ...string) string { return toolOutput(t, "", client, append(connection, args...)...) }
}

func TestDeployManifestsPassARealAPIServer(t *testing.T) {
	t.Parallel()
	kubectl := startKubernetes(t)
	kubectl("create", "namespace", "strict")
	kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/warn=restricted")
	kubectl("apply", "--namespace", "strict", "--validate=strict", "--warnings-as-errors", "--kustomize", deployPath("kubernetes"))
	kubectl("create", "job", "first", "--namespace", "strict", "--warnings-as-errors", "--from", "cronjob/pcsm")

	settings := kubectl("get", "job", "first", "--namespace", "strict", "--output", "jsonpath={..configMapRef.name}")
	assert.Contains(t, kubectl("get", "configmap", settings, "--namespace", "strict", "--output", "yaml"), "PCSM_PUSHGATEWAY")
}

// No kubelet runs the pods, so the test runs the command line of each, with the variable that the controller has given it.
func TestDeployOverlayGivesEachShareAPod(t *testing.T) {
	p := newPair(t)
	kubectl := startKubernetes(t)
	kubectl("apply", "--validate=strict", "--warnings-as-errors", "--kustomize", deployPath("kubernetes-partitioned"))
	kubectl("create", "job", "first", "--from", "cronjob/pcsm")
	var pods struct {
		Items []struct {
			Metadata struct {
				Name   string
				Labels map[string]string
			}
			Spec struct {
				Containers []struct {
					Args []string
					Env  []struct{ Name string }
				}
			}
		}
	}
	p.await("the controller has made four pods", func() bool {
		require.NoError(t, json.Unmarshal([]byte(kubectl("get", "pods", "--output", "json")), &pods))
		return len(pods.Items) == 4
	})
	p.load(workload.Workload{})

	for _, pod := range pods.Items {
		container, index := pod.Spec.Containers[0], pod.Metadata.Labels["batch.kubernetes.io/job-completion-index"]
		require.Contains(t, container.Env, struct{ Name string }{"JOB_COMPLETION_INDEX"})
		p.start(strings.Fields(strings.ReplaceAll(strings.Join(container.Args, " "), "$(JOB_COMPLETION_INDEX)", index))...)
	}
	p.await("the copy is exact", func() bool { return p.compare(compare.Options{BeforeFinalize: true}) == nil })
	p.await("each share has a holder", func() bool { return len(p.status().Members) == 4 && !p.status().Unattended })

	kubectl("patch", "pod", pods.Items[0].Metadata.Name, "--subresource=status", "--patch", `{"status": {"phase": "Failed"}}`)
	p.await("that share's pod has failed", func() bool {
		return kubectl("get", "job", "first", "--output", "jsonpath={.status.failedIndexes}") != ""
	})
	assert.Equal(t, "3", kubectl("get", "job", "first", "--output", "jsonpath={.status.active}"))
}

func TestDeployUnitsPassSystemdAnalyze(t *testing.T) {
	t.Parallel()
	pcsm, err := binary()
	require.NoError(t, err)
	dir := t.TempDir()
	// systemd-analyze requires the program to exist.
	service := writeInto(t, dir, "pcsm.service", strings.Replace(deployFile(t, "systemd/pcsm.service"), "/usr/bin/pcsm", pcsm, 1))
	timer := writeInto(t, dir, "pcsm.timer", deployFile(t, "systemd/pcsm.timer"))
	assert.NotContains(t, toolOutput(t, dir, "systemd-analyze", "verify", service, timer), "pcsm", "a misspelled setting is only a warning")
	assert.Regexp(t, `exposure level for pcsm.service: [01]\.`, toolOutput(t, dir, "systemd-analyze", "security", "--offline=true", service))
}
