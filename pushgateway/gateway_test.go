package pushgateway

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/bcrypt"

	"pcsm/integration/gateway"
	"pcsm/reconcile"
)

var running = reconcile.Status{
	State:         reconcile.Running,
	EventsApplied: 42,
	LastSuccess:   time.Unix(1_700_000_000, 0),
	Lease:         reconcile.Lease{Holder: "a", Term: 7},
	Members:       []reconcile.Member{{InstanceID: "a", Host: "one"}, {InstanceID: "b", Host: "two"}},
}

func startGateway(t *testing.T, args ...string) *gateway.Gateway {
	t.Helper()
	server, err := gateway.Start(t.Context(), args...)
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return server
}

func connect(t *testing.T, address, caFile string) *Gateway {
	t.Helper()
	g, err := New(address, caFile)
	require.NoError(t, err)
	return g
}

// scrape returns one metric's values by one of its labels.
func scrape(t *testing.T, server *gateway.Gateway, name string, label model.LabelName) map[string]float64 {
	t.Helper()
	metrics, err := server.Scrape(t.Context())
	require.NoError(t, err)
	values := map[string]float64{}
	for _, sample := range metrics[name] {
		values[string(sample.Metric[label])] = float64(sample.Value)
	}
	return values
}

func TestDepartedMembersLeaveTheGroup(t *testing.T) {
	server := startGateway(t)
	g := connect(t, server.URL(), "")
	require.NoError(t, g.PushProgress(Group{Target: "g"}, running))
	assert.Equal(t, map[string]float64{"a": 1, "b": 0}, scrape(t, server, "ha_active", "instance_id"))

	silentHolder := running
	silentHolder.Members = running.Members[1:]
	require.NoError(t, g.PushProgress(Group{Target: "g"}, silentHolder))
	assert.Equal(t, map[string]float64{"a": 1, "b": 0}, scrape(t, server, "ha_active", "instance_id"))

	require.NoError(t, g.PushOutcome(Group{Target: "g"}, &reconcile.Status{State: reconcile.Running}, false))
	assert.Empty(t, scrape(t, server, "ha_active", "instance_id"))
	assert.Empty(t, scrape(t, server, "last_success_timestamp_seconds", "group"), "an unknown time is left out")
}

func TestFailureAndLastSuccessSurviveEachOther(t *testing.T) {
	server := startGateway(t)
	g := connect(t, server.URL(), "")
	require.NoError(t, g.PushOutcome(Group{Target: "g"}, &running, false))
	require.NoError(t, g.PushOutcome(Group{Target: "g"}, nil, true))
	assert.Equal(t, map[string]float64{"g": 1_700_000_000}, scrape(t, server, "last_success_timestamp_seconds", "group"))

	require.NoError(t, g.PushProgress(Group{Target: "g"}, running))
	assert.Equal(t, map[string]float64{"g": 1}, scrape(t, server, "last_run_failed", "group"))
}

func TestGroupNamesStayTextAndAreDeletedAlone(t *testing.T) {
	server := startGateway(t)
	g := connect(t, strings.TrimPrefix(server.URL(), "http://")+"/metrics/", "")
	want := map[string]float64{}
	for _, name := range []string{"eu west", "eu+west", "a/b", `"quoted"\`, "zürich", ".."} {
		require.NoError(t, g.PushOutcome(Group{Target: name}, &running, false))
		want[name] = 42
	}
	require.NoError(t, g.Delete(Group{Target: "eu west"}))
	require.NoError(t, server.AwaitDeletes(t.Context()))
	delete(want, "eu west")
	assert.Equal(t, want, scrape(t, server, "events_applied_total", "group"))
}

func TestBasicAuthOverTLS(t *testing.T) {
	const password = "p@ss:w/rd%"
	webConfig, caFile := writeWebConfig(t, password)
	server := startGateway(t, "--web.config.file="+webConfig)
	as := func(password string) string {
		return "https://" + url.UserPassword("pusher", password).String() + "@" + strings.TrimPrefix(server.URL(), "http://")
	}

	g := connect(t, as(password), caFile)
	require.NoError(t, g.PushOutcome(Group{Target: "g"}, &running, false))
	response, err := g.client.Get(as(password) + "/metrics")
	require.NoError(t, err)
	defer response.Body.Close()
	metrics, err := gateway.Parse(response.Body)
	require.NoError(t, err)
	require.Len(t, metrics["ha_term"], 1)
	assert.EqualValues(t, 7, metrics["ha_term"][0].Value)

	err = connect(t, as("hunter2"), caFile).PushProgress(Group{Target: "g"}, running)
	require.ErrorContains(t, err, "401")
	assert.NotContains(t, err.Error(), "hunter2")
	assert.ErrorContains(t, connect(t, as(password), "").PushProgress(Group{Target: "g"}, running), "certificate")
}

// writeWebConfig borrows httptest's self-signed certificate for 127.0.0.1.
func writeWebConfig(t *testing.T, password string) (webConfig, caFile string) {
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.MinCost)
	require.NoError(t, err)
	dir := t.TempDir()
	for name, content := range map[string][]byte{
		"cert.pem": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
		"key.pem":  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
		"web.yml":  fmt.Appendf(nil, "tls_server_config: {cert_file: cert.pem, key_file: key.pem}\nbasic_auth_users: {pusher: %q}\n", hash),
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return filepath.Join(dir, "web.yml"), filepath.Join(dir, "cert.pem")
}

func TestAGatewayThatNeverAnswersIsGivenUp(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	var timeout net.Error
	require.ErrorAs(t, connect(t, silent.Addr().String(), "").Delete(Group{Target: "g"}), &timeout)
	assert.True(t, timeout.Timeout())
}

func TestARedirectIsNoSuccess(t *testing.T) {
	proxy := httptest.NewServer(http.RedirectHandler(startGateway(t).URL()+"/metrics", http.StatusFound))
	defer proxy.Close()
	assert.ErrorContains(t, connect(t, proxy.URL, "").PushProgress(Group{Target: "g"}, running), "302")
}

func TestBadAddressesAreRefusedWithoutTheirPassword(t *testing.T) {
	for _, address := range []string{
		"http://user:hunter2%zz@localhost", "http://user:12/hunter2@localhost", "http://user:12#hunter2@localhost",
		"ftp://user:hunter2@localhost", "http://user:hunter2@",
	} {
		_, err := New(address, "")
		require.ErrorContains(t, err, "address", address)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
