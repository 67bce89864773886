package integration

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"pcsm/integration/compare"
	"pcsm/integration/gateway"
	"pcsm/integration/invoke"
	"pcsm/integration/workload"
)

// apiServer is a pcsm that serves the HTTP API.
type apiServer struct {
	*invoke.Invocation
	pair       *pair
	url, token string
}

// apiAnswer has the fields of every answer.
type apiAnswer struct {
	invoke.Status
	Message string
	Me      *struct{ InstanceID string }
	Role    string
	Group   struct {
		Name    string
		Term    int64
		Members []invoke.Member
	}
}

var apiAddress = regexp.MustCompile(`address=(127\.0\.0\.1:\d+)`)

// serveAPI starts pcsm on a free port of the default host.
func (p *pair) serveAPI(args ...string) apiServer {
	p.t.Helper()
	invocation := p.start(append(args, "--port", "0")...)
	p.await("the API listens", func() bool { return apiAddress.MatchString(invocation.Log()) || !invocation.Running() })
	require.Regexp(p.t, apiAddress, invocation.Log())
	return apiServer{Invocation: invocation, pair: p, url: "http://" + apiAddress.FindStringSubmatch(invocation.Log())[1]}
}

func (s apiServer) request(method, path, body string) (code int, text string) {
	t := s.pair.t
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, s.url+path, strings.NewReader(body))
	require.NoError(t, err)
	if s.token != "" {
		request.Header.Set("Authorization", "Bearer "+s.token)
	}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(content)
}

func (s apiServer) ask(wantCode int, method, path, body string) (answer apiAnswer) {
	s.pair.t.Helper()
	code, text := s.request(method, path, body)
	require.Equal(s.pair.t, wantCode, code, text)
	require.NoError(s.pair.t, json.Unmarshal([]byte(text), &answer), text)
	return answer
}

func (s apiServer) status() apiAnswer { return s.ask(http.StatusOK, http.MethodGet, "/status", "") }

// command requires a POST to succeed, and returns the state that the very next status shows.
func (s apiServer) command(path, body string) string {
	s.pair.t.Helper()
	answer := s.ask(http.StatusOK, http.MethodPost, path, body)
	require.True(s.pair.t, answer.OK, answer.Error)
	return s.status().State
}

func (s apiServer) activeMetric() float64 {
	_, text := s.request(http.MethodGet, "/metrics", "")
	metrics, err := gateway.Parse(strings.NewReader(text))
	require.NoError(s.pair.t, err)
	require.Len(s.pair.t, metrics["ha_active"], 1, text)
	require.Len(s.pair.t, metrics["events_applied_total"], 1, text)
	return float64(metrics["ha_active"][0].Value)
}

func TestAPIDrivesAWholeMigration(t *testing.T) {
	p := newPair(t)
	shop := p.load(workload.Workload{})
	metrics := p.pushMetrics()
	server := p.serveAPI()
	p.await("the idle instance holds the lease", func() bool { return server.status().Lease.Holder != "" })
	idle := server.status()
	assert.Equal(t, "idle", idle.State)
	assert.Nil(t, idle.Me, "an instance that is alone sends no envelope")

	refused := server.ask(http.StatusOK, http.MethodPost, "/finalize", "")
	assert.False(t, refused.OK)
	assert.NotEmpty(t, refused.Error)
	assert.Contains(t, server.ask(http.StatusBadRequest, http.MethodPost, "/start", `{"include": ["shop.*"]}`).Error, "include")
	server.ask(http.StatusRequestEntityTooLarge, http.MethodPost, "/start", strings.Repeat(" ", 1<<20+1))
	code, _ := server.request(http.MethodGet, "/start", "")
	assert.Equal(t, http.StatusMethodNotAllowed, code)

	assert.Equal(t, "running", server.command("/start", `{"includeNamespaces": ["shop.*", "later.*"], "cloneNumReadWorkers": 2}`))
	p.await("the initial sync is complete", func() bool { return server.status().InitialSync.Completed })
	assert.Equal(t, "paused", server.command("/pause", ""))
	p.write(shop, 100)
	assert.Equal(t, "running", server.command("/resume", `{"fromFailure": false}`))
	p.await("the copy is exact", func() bool { return p.compare(compare.Options{BeforeFinalize: true}) == nil })
	assert.Contains(t, []string{"finalizing", "finalized"}, server.command("/finalize", ""))
	p.await("the replication is finalized", func() bool { return server.status().State == "finalized" })
	p.requireFinalCopy()

	final := server.status()
	assert.True(t, final.Finalization.Completed)
	assert.Equal(t, idle.Lease.Term, final.Lease.Term, "the lease was never given up")
	p.terminate(invoke.ExitDone, server.Invocation)
	assert.Empty(t, p.status().Lease.Holder)
	assert.EqualValues(t, 1, metrics.by("state", "state")["finalized"])
}

func TestAPIOfAStandbyPointsToTheActive(t *testing.T) {
	p := newPair(t)
	p.source.insert("shop.items", `{"_id": 1}`)
	active := p.serveAPI("once", "--run-for", "5m", "--instance-id", "first")
	p.await("the first has cloned", func() bool { return active.status().InitialSync.Completed })
	standby := p.serveAPI("--instance-id", "second", "--group-name", "orders", "--api-token", "s3cret")
	p.await("both are members", func() bool { return standby.status().Me != nil })

	standby.ask(http.StatusUnauthorized, http.MethodPost, "/pause", "")
	standby.token = "s3cret"
	for _, path := range []string{"/start", "/pause", "/resume", "/finalize"} {
		answer := standby.ask(http.StatusConflict, http.MethodPost, path, "")
		assert.Equal(t, "not_active", answer.Error)
		assert.Contains(t, answer.Message, "first")
		assert.Equal(t, []string{"second", "STANDBY", "orders"}, []string{answer.Me.InstanceID, answer.Role, answer.Group.Name})
	}
	assert.Equal(t, "ACTIVE", active.status().Role)
	for _, member := range standby.status().Group.Members {
		assert.Equal(t, member.Role == "ACTIVE", strings.HasSuffix(active.url, ":"+strconv.Itoa(member.Port)), member)
	}
	assert.Equal(t, []float64{1, 0}, []float64{active.activeMetric(), standby.activeMetric()})
	code, _ := standby.request(http.MethodGet, "/debug/pprof/heap", "")
	assert.Equal(t, http.StatusOK, code)
	_, commandLine := standby.request(http.MethodGet, "/debug/pprof/cmdline", "")
	assert.NotContains(t, commandLine, "s3cret")

	p.terminate(invoke.ExitDone, active.Invocation)
	p.await("the standby has taken over", func() bool { return standby.activeMetric() == 1 })
	assert.Equal(t, "paused", standby.command("/pause", ""))
}

func TestAPIReplacesDataOnlyWithDropExisting(t *testing.T) {
	p := newPair(t)
	p.source.insert("shop.items", `{"_id": 1}`)
	p.target.insert("shop.items", `{"_id": "theirs"}`)
	careful := p.serveAPI()
	assert.Contains(t, careful.ask(http.StatusOK, http.MethodPost, "/start", "").Error, "--drop-existing")
	p.terminate(invoke.ExitDone, careful.Invocation)
	assert.EqualValues(t, 1, p.target.count("shop.items", `{"_id": "theirs"}`))

	server := p.serveAPI("--drop-existing")
	server.command("/start", `{"pauseOnInitialSync": true}`)
	p.await("it has paused by itself", func() bool { return server.status().State == "paused" })
	p.requireCopy()
	p.terminate(invoke.ExitDone, server.Invocation)

	p.run("resume")
	wrongSource := p.withURIs(p.pcsm.Target, p.pcsm.Target)
	wrongSource.exits(invoke.ExitNeedsPerson, "--port", "0")
	assert.Equal(t, "idle", p.serveAPI("--reset-state").status().State)
}

func TestTheAPIShowsNoDocumentWithoutTheToken(t *testing.T) {
	const secret, token = "alice@example.com", "s3cret"
	p := newPair(t)
	p.replicateConstraints()
	p.target.insert("db.c", `{"_id": "`+secret+`", "email": "a"}`)
	p.exits(invoke.ExitNeedsPerson, "verify")
	guarded, open := p.serveAPI("--api-token", token), p.serveAPI()
	trusted := guarded
	trusted.token = token
	requireShownOnlyWithToken := func(public, private string) {
		t.Helper()
		_, text := trusted.request(http.MethodGet, "/status", "")
		assert.Contains(t, text, private)
		for _, server := range []apiServer{guarded, open} {
			_, text := server.request(http.MethodGet, "/status", "")
			assert.Contains(t, text, public)
			_, metrics := server.request(http.MethodGet, "/metrics", "")
			assert.NotContains(t, text+metrics, private)
		}
	}
	requireShownOnlyWithToken(`"kind":"extra"`, secret)

	p.source.insert("db.c", `{"_id": "`+secret+`"}`)
	p.await("the insert has collided", func() bool { return p.status().State == "failed" })
	assert.Contains(t, p.status().Error, secret)
	requireShownOnlyWithToken("write to db.c", secret)
	p.terminate(invoke.ExitDone, guarded.Invocation)
	p.await("the other holds the lease", func() bool { return open.status().Lease.Holder != "" })
	refusal := open.ask(http.StatusOK, http.MethodPost, "/pause", "").Error
	assert.Contains(t, refusal, "write to db.c")
	assert.NotContains(t, refusal, secret)

	// An index that must be built anew is refused with the duplicate's value.
	p.target.do("db", `{"dropIndexes": "c", "index": "email"}`, `{"update": "c", "updates": [{"q": {}, "u": {"$set": {"email": "`+secret+`"}}, "multi": true}]}`)
	p.exits(invoke.ExitNeedsPerson, "finalize", "--without-source", "--force")
	assert.Contains(t, p.status().Finalization.UnsuccessfulIndexes[0].Reason, secret)
	_, text := open.request(http.MethodGet, "/status", "")
	assert.Contains(t, text, `"indexName":"email"`)
	assert.NotContains(t, text, secret)

	_, leaks := open.request(http.MethodGet, "/debug/pprof/goroutineleak?debug=1", "")
	assert.Contains(t, leaks, "goroutineleak profile: total 0")
}
