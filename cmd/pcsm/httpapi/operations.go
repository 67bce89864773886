package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"pcsm/reconcile"
)

type startRequest struct {
	IncludeNamespaces  []string `json:"includeNamespaces"`
	ExcludeNamespaces  []string `json:"excludeNamespaces"`
	PauseOnInitialSync bool     `json:"pauseOnInitialSync"`
}

func (s *server) start(ctx context.Context, request startRequest) error {
	options := reconcile.StartOptions{
		PauseOnInitialSync: request.PauseOnInitialSync,
		DropExisting:       s.DropExisting,
		AllowEmpty:         true, // Scripts may start on a source that is still empty.
	}
	// An empty list is how many clients say nothing: it must not widen the flags' selection.
	if len(request.IncludeNamespaces) > 0 {
		options.Include = request.IncludeNamespaces
	}
	if len(request.ExcludeNamespaces) > 0 {
		options.Exclude = request.ExcludeNamespaces
	}
	dropped, err := s.instance.Start(ctx, options)
	for _, d := range dropped {
		s.Log.Warn("will drop", "namespace", d.Namespace, "documents", d.Documents)
	}
	return err
}

func (s *server) pause(ctx context.Context, _ struct{}) error { return s.instance.Pause(ctx) }

type resumeRequest struct {
	FromFailure bool `json:"fromFailure"`
}

func (s *server) resume(ctx context.Context, request resumeRequest) error {
	return s.instance.Resume(ctx, request.FromFailure)
}

type finalizeRequest struct {
	Force bool `json:"force"`
}

func (s *server) finalize(ctx context.Context, request finalizeRequest) error {
	return s.instance.Finalize(ctx, reconcile.FinalizeOptions{Force: request.Force})
}

type cutoverRequest struct {
	MaxOutage string `json:"maxOutage"`
}

// cutover takes no command: whoever may call the API must not thereby get a shell.
func (s *server) cutover(ctx context.Context, request cutoverRequest) error {
	maxOutage, err := time.ParseDuration(cmp.Or(strings.TrimSpace(request.MaxOutage), reconcile.DefaultMaxOutage.String()))
	if err != nil || maxOutage <= 0 {
		return reconcile.Verdict{Kind: reconcile.ErrUsage, Cause: `maxOutage must be a duration above zero, such as "30s"`}
	}
	return s.instance.Cutover(ctx, maxOutage)
}

// operation is the handler of a POST that changes the desired state.
func (s *server) operation[Request any](change func(context.Context, Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request, badRequest := decode[Request](r.Body)
		status, err := s.readStatus(r.Context())
		code, answer := http.StatusOK, outcome{OK: true}
		switch {
		case errors.As(badRequest, new(*http.MaxBytesError)):
			code, answer = http.StatusRequestEntityTooLarge, outcome{Error: fmt.Sprintf("the body is over %d bytes", maxBody)}
		case badRequest != nil:
			code, answer = http.StatusBadRequest, outcome{Error: badRequest.Error()}
		case err != nil:
			code, answer = s.failure(r, err)
		// With no holder at all, as just after start-up, there is nobody to send the client to.
		case status.Lease.Holder != "" && status.Lease.Holder != s.instance.ID():
			code, answer = http.StatusConflict, outcome{Error: "not_active",
				Message: "this instance is a STANDBY; send the request to the ACTIVE one, " + status.Lease.Holder}
		default:
			if err := change(r.Context(), request); err != nil {
				code, answer = s.failure(r, err)
			}
		}
		if status != nil {
			answer.envelope = s.envelope(*status)
		}
		writeJSON(w, code, answer)
	}
}

// failure answers a refusal with 200, as scripts expect, and what a retry may cure with 503.
func (s *server) failure(r *http.Request, err error) (int, outcome) {
	if errors.Is(err, reconcile.ErrNeedsPerson) || errors.Is(err, reconcile.ErrUsage) {
		return http.StatusOK, s.explain(r, err)
	}
	return http.StatusServiceUnavailable, s.explain(r, err)
}

// decode reads a JSON object, or no body at all. An unknown or repeated field is an error:
// a misspelled filter would otherwise replicate everything.
func decode[Request any](body io.Reader) (request Request, err error) {
	text, err := io.ReadAll(body)
	if err != nil || len(bytes.TrimSpace(text)) == 0 {
		return request, err
	}
	var fields map[string]jsontext.Value
	if err := json.Unmarshal(text, &fields); err != nil {
		return request, fmt.Errorf("the body must be one JSON object: %w", err)
	}
	maps.DeleteFunc(fields, func(name string, _ jsontext.Value) bool { return isTuningField(name) })
	if text, err = json.Marshal(fields); err != nil {
		return request, err
	}
	return request, json.Unmarshal(text, &request, json.RejectUnknownMembers(true), json.MatchCaseInsensitiveNames(true))
}

// isTuningField recognizes Percona's settings for what pcsm works out by itself.
func isTuningField(name string) bool {
	return strings.HasPrefix(name, "clone") || strings.HasPrefix(name, "repl") ||
		name == "useCollectionBulkWrite" || name == "targetWriteConcern"
}
