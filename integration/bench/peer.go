package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/invoke"
	"pcsm/integration/process"
)

// peerStart is the body of the peer's /start.
type peerStart struct {
	IncludeNamespaces           []string `json:"includeNamespaces,omitempty"`
	UseCollectionBulkWrite      bool     `json:"useCollectionBulkWrite,omitempty"`
	ReplWorkerFlushInterval     string   `json:"replWorkerFlushInterval,omitempty"`
	CloneNumParallelCollections int      `json:"cloneNumParallelCollections,omitempty"`
	ReplNumWorkers              int      `json:"replNumWorkers,omitempty"`
	CloneNumInsertWorkers       int      `json:"cloneNumInsertWorkers,omitempty"`
	CloneNumReadWorkers         int      `json:"cloneNumReadWorkers,omitempty"`
}

var peerModes = map[string]peerStart{
	"default": {},
	"tuned":   {UseCollectionBulkWrite: true, ReplWorkerFlushInterval: "100ms", CloneNumParallelCollections: 4},
}

// peerRunner drives a resident process of Percona's pcsm through its HTTP API. It is paused between phases.
type peerRunner struct {
	*track
	server  *invoke.Invocation
	address string
	options peerStart
}

func peerContender(mode string) contender {
	return contender{"peer, " + mode, func(ctx context.Context, t *track) (runner, error) {
		port, err := process.ReservePort()
		if err != nil {
			return nil, err
		}
		t.cleanups = append(t.cleanups, port.Release)
		p := peerRunner{track: t, address: port.Address(), options: peerModes[mode]}
		p.options.IncludeNamespaces = t.included()
		if t.sourceLink.RatePerConnection+t.targetLink.RatePerConnection > 0 {
			// It sizes these by its machine, and would take this many on 16 cores.
			p.options.ReplNumWorkers, p.options.CloneNumInsertWorkers, p.options.CloneNumReadWorkers = 16, 32, 4
		}
		binary := invoke.PCSM{Path: t.peer, Env: []string{"PERCONA_TELEMETRY_DISABLE=1"}}
		p.server, err = binary.Start("--source", t.source.toolURI, "--target", t.target.toolURI, "--port", strconv.Itoa(port.Number))
		if err != nil {
			return nil, err
		}
		t.cleanups = append(t.cleanups, p.server.Kill)
		return p, p.explain(p.server.AwaitListening(ctx, port))
	}}
}

func (p peerRunner) clone(ctx context.Context, m *meter) error {
	defer m.track(p.server.Process)()
	if _, err := p.call(ctx, http.MethodPost, "/start", p.options); err != nil {
		return err
	}
	if err := p.awaitStatus(ctx, func(status peerStatus) bool { return status.InitialSync.Completed }); err != nil {
		return err
	}
	return p.pause(ctx)
}

func (p peerRunner) catchUp(ctx context.Context, m *meter) error {
	stop, err := p.follow(ctx, m)
	defer stop()
	if err != nil {
		return err
	}
	// Once the mark has arrived, all else has been read, and the pause drains it.
	err = await(ctx, func() (bool, error) {
		if _, err := p.call(ctx, http.MethodGet, "/status", peerStart{}); err != nil {
			return false, err
		}
		arrived, err := p.target.marks().CountDocuments(ctx, bson.M{})
		return arrived == p.marks, err
	})
	if err != nil {
		return err
	}
	return p.pause(ctx)
}

func (p peerRunner) follow(ctx context.Context, m *meter) (func(), error) {
	stop := m.track(p.server.Process)
	_, err := p.call(ctx, http.MethodPost, "/resume", peerStart{})
	return stop, err
}

func (p peerRunner) pause(ctx context.Context) error {
	if _, err := p.call(ctx, http.MethodPost, "/pause", peerStart{}); err != nil {
		return err
	}
	return p.awaitStatus(ctx, func(status peerStatus) bool { return status.State == "paused" })
}

type peerStatus struct {
	OK           bool
	Error, State string
	InitialSync  struct{ Completed bool }
}

func (p peerRunner) awaitStatus(ctx context.Context, wanted func(peerStatus) bool) error {
	return await(ctx, func() (bool, error) {
		status, err := p.call(ctx, http.MethodGet, "/status", peerStart{})
		return wanted(status), err
	})
}

func (p peerRunner) call(ctx context.Context, method, path string, options peerStart) (status peerStatus, err error) {
	body, err := json.Marshal(options)
	if err != nil {
		return status, err
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+p.address+path, bytes.NewReader(body))
	if err != nil {
		return status, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return status, p.explain(err)
	}
	defer response.Body.Close()
	if err = json.NewDecoder(response.Body).Decode(&status); err == nil && (!status.OK || status.Error != "") {
		err = fmt.Errorf("%s %s: %s", method, path, status.Error)
	}
	return status, p.explain(err)
}

// explain adds the end of the peer's log to an error.
func (p peerRunner) explain(err error) error {
	if err == nil {
		return nil
	}
	log := p.server.Log()
	return fmt.Errorf("%w; the peer's log ends:\n%s", err, log[max(0, len(log)-1500):])
}
