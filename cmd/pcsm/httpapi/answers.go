package httpapi

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"pcsm/pushgateway"
	"pcsm/reconcile"
)

// statusTimeout leaves time to answer within Prometheus's default scrape timeout.
const statusTimeout = 5 * time.Second

// outcome is the answer to a POST, and to any request that failed.
type outcome struct {
	OK      bool   `json:"ok"`
	Error   string `json:"error,omitempty"`
	Message string `json:"message,omitempty"`
	*envelope
}

// envelope tells a client which instance it reached, and where the others are.
type envelope struct {
	Me struct {
		InstanceID string `json:"instanceId"`
	} `json:"me"`
	Role  reconcile.Role `json:"role"`
	Group struct {
		Name    string             `json:"name"`
		Term    int64              `json:"term"`
		Members []reconcile.Member `json:"members"`
	} `json:"group"`
}

// envelope is nil for an instance that is alone.
func (s *server) envelope(status reconcile.Status) *envelope {
	if len(status.Members) < 2 {
		return nil
	}
	e := &envelope{Role: reconcile.Standby}
	if status.Lease.Holder == s.instance.ID() {
		e.Role = reconcile.Active
	}
	e.Me.InstanceID = s.instance.ID()
	e.Group.Name, e.Group.Term, e.Group.Members = s.group().String(), status.Lease.Term, status.Members
	return e
}

func (s *server) group() pushgateway.Group {
	return pushgateway.Group{Target: cmp.Or(s.GroupName, s.latest.Load().TargetName), Name: s.instance.Name(), Share: s.instance.Share().Index}
}

func (s *server) readStatus(ctx context.Context) (*reconcile.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status, err := s.instance.Status(ctx)
	if err != nil {
		return nil, err
	}
	s.latest.Store(&status)
	return &status, nil
}

// explain quotes documents only to a client with the token.
func (s *server) explain(r *http.Request, err error) outcome {
	if s.guard.carriesToken(r) {
		return outcome{Error: err.Error()}
	}
	return outcome{Error: reconcile.PublicError(err)}
}

func (s *server) status(w http.ResponseWriter, r *http.Request) {
	status, err := s.readStatus(r.Context())
	if err != nil {
		writeJSON(w, http.StatusServiceUnavailable, s.explain(r, err))
		return
	}
	if !s.guard.carriesToken(r) {
		status = new(status.Public())
	}
	writeJSON(w, http.StatusOK, struct {
		*reconcile.Status
		*envelope
	}{status, s.envelope(*status)})
}

// metrics answers even when the target does not: the role is this process's own.
func (s *server) metrics(w http.ResponseWriter, r *http.Request) {
	status, err := s.readStatus(r.Context())
	if err != nil {
		s.Log.Debug("no status for /metrics", "error", err)
	}
	self := reconcile.Member{InstanceID: s.instance.ID(), Role: s.instance.Role()}
	for _, member := range s.latest.Load().Members {
		if member.InstanceID == self.InstanceID {
			self.Host = member.Host
		}
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(pushgateway.Scrape(s.group(), self, status),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
}

func writeJSON(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.MarshalEncode(jsontext.NewEncoder(w, jsontext.AllowInvalidUTF8(true)), body) // It fails only when the client has gone.
}
