package httpapi

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhoMayAskWhat(t *testing.T) {
	local, open, locked := guard{onLoopback: true}, guard{}, guard{token: "s3cret"}
	for _, c := range []struct {
		guard           guard
		request, header string
		want            int
	}{
		{local, "POST http://localhost:2242/start", "", 200},
		{local, "GET http://[::1]:2242/debug/pprof/", "", 200},
		{local, "POST http://localhost:2242/start", "Origin: http://localhost:2242", 200},
		{local, "POST http://localhost:2242/start", "Origin: http://localhost:3000", 403},
		{local, "GET http://localhost:2242/debug/pprof/profile", "Sec-Fetch-Site: cross-site", 403},
		{local, "POST http://rebound.test:2242/start", "Sec-Fetch-Site: same-origin", 403},
		{open, "GET http://pcsm.test/status", "", 200},
		{open, "GET http://pcsm.test/metrics", "", 200},
		{open, "POST http://pcsm.test/pause", "Authorization: Bearer ", 401},
		{open, "GET http://localhost/debug/pprof/heap", "", 401},
		{locked, "GET http://pcsm.test/status", "", 200},
		{locked, "POST http://pcsm.test/pause", "", 401},
		{locked, "POST http://pcsm.test/pause", "Authorization: Bearer s3cre", 401},
		{locked, "POST http://pcsm.test/pause", "Authorization: Bearer s3cret", 200},
		{locked, "GET http://pcsm.test/status/../debug/pprof/heap", "", 401},
		{locked, "GET http://pcsm.test/debug/pprof/heap", "Authorization: bearer s3cret", 200},
	} {
		method, address, _ := strings.Cut(c.request, " ")
		request := httptest.NewRequest(method, address, nil)
		if name, value, ok := strings.Cut(c.header, ": "); ok {
			request.Header.Set(name, value)
		}
		served, answer := false, httptest.NewRecorder()
		c.guard.protect(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served = true })).ServeHTTP(answer, request)
		assert.Equal(t, c.want, answer.Code, "%+v", c)
		assert.Equal(t, c.want == 200, served, "%+v", c)
	}
}

func TestStartBodies(t *testing.T) {
	for body, want := range map[string]startRequest{
		"": {}, " \r\n": {}, "{}": {}, "null": {},
		`{"includeNamespaces": ["a.*"], "pauseOnInitialSync": true}`:                                                  {IncludeNamespaces: []string{"a.*"}, PauseOnInitialSync: true},
		`{"cloneSegmentSize": "1GB", "replNumWorkers": 4, "useCollectionBulkWrite": true, "targetWriteConcern": "1"}`: {},
	} {
		got, err := decode[startRequest](strings.NewReader(body))
		require.NoError(t, err, body)
		assert.Equal(t, want, got, body)
	}
	for body, cause := range map[string]string{
		`{"includeNamespace": ["a.*"]}`:                           `unknown object member name "includeNamespace"`,
		`{"includeNamespaces": ["a.*"], "includeNamespaces": []}`: "duplicate",
		`{"includeNamespaces": "a.*"}`:                            "includeNamespaces",
		`["a.*"]`:                                                 "one JSON object",
		`{} {}`:                                                   "one JSON object",
	} {
		_, err := decode[startRequest](strings.NewReader(body))
		assert.ErrorContains(t, err, cause, body)
	}
}
