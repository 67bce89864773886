// Package httpapi serves the HTTP API of Percona ClusterSync for MongoDB over a
// reconcile.Instance. The handlers only translate: every rule is reconcile's.
package httpapi

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync/atomic"
	"time"

	"pcsm/reconcile"
)

// Config is what the API needs beside the instance.
type Config struct {
	// Token, if not empty, is required for POSTs, pprof and whatever may quote a document.
	// Beyond loopback, POSTs and pprof are refused without one.
	Token string
	// GroupName defaults to the target's name.
	GroupName string
	// DropExisting lets /start replace what the target holds.
	DropExisting bool
	Log          *slog.Logger
}

type server struct {
	Config
	instance *reconcile.Instance
	guard    guard
	// latest names the group and this host while the target is out of reach.
	latest atomic.Pointer[reconcile.Status]
}

// Serve answers requests on a TCP listener until stop is called.
func Serve(listener net.Listener, instance *reconcile.Instance, config Config) (stop func()) {
	guard := guard{token: config.Token, onLoopback: listener.Addr().(*net.TCPAddr).IP.IsLoopback()}
	s := &server{Config: config, instance: instance, guard: guard}
	s.latest.Store(&reconcile.Status{})
	web := &http.Server{
		Handler:           guard.protect(s.routes()),
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       15 * time.Second,
		WriteTimeout:      time.Minute, // pprof extends it by a profile's duration.
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    16 << 10,
		ErrorLog:          slog.NewLogLogger(config.Log.Handler(), slog.LevelWarn),
	}
	config.Log.Info("serving the HTTP API", "address", listener.Addr().String())
	if !guard.onLoopback && guard.token == "" {
		config.Log.Warn("POSTs and pprof are refused on this address until --api-token or --api-token-file is given")
	}
	go func() {
		if err := web.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			config.Log.Error("the HTTP API has stopped", "error", err)
		}
	}()
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if web.Shutdown(ctx) != nil {
			_ = web.Close() // A request that is still open must not hold up the exit.
		}
	}
}

func (s *server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", s.status)
	mux.HandleFunc("GET /metrics", s.metrics)
	mux.HandleFunc("POST /start", s.operation(s.start))
	mux.HandleFunc("POST /pause", s.operation(s.pause))
	mux.HandleFunc("POST /resume", s.operation(s.resume))
	mux.HandleFunc("POST /finalize", s.operation(s.finalize))
	mux.HandleFunc("POST /cutover", s.operation(s.cutover))
	// pprof's cmdline is left out: the command line can hold passwords.
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	mux.HandleFunc("GET /debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("POST /debug/pprof/symbol", pprof.Symbol)
	return mux
}
