package httpapi

import (
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// maxBody has room for tens of thousands of namespaces.
const maxBody = 1 << 20

// guard decides who may ask what.
type guard struct {
	token      string
	onLoopback bool
}

func (g guard) protect(next http.Handler) http.Handler {
	next = http.MaxBytesHandler(next, maxBody)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code, reason := g.refusal(r)
		if code == 0 {
			next.ServeHTTP(w, r)
			return
		}
		if code == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", "Bearer")
		}
		writeJSON(w, code, outcome{Error: reason})
	})
}

// refusal returns the status code and reason for a request that must not be served, or 0.
func (g guard) refusal(r *http.Request) (code int, reason string) {
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	privileged := !reads || strings.HasPrefix(path.Clean(r.URL.Path), "/debug")
	switch {
	case isCrossOrigin(r):
		return http.StatusForbidden, "cross-origin browser requests are refused"
	case g.token != "":
		if privileged && !g.carriesToken(r) {
			return http.StatusUnauthorized, "this request needs the header Authorization: Bearer TOKEN, with pcsm's --api-token"
		}
	case g.onLoopback:
		// A web page can point its own name at 127.0.0.1, and is then of the same origin.
		if !namesLoopback(r.Host) {
			return http.StatusForbidden, "the Host header must name localhost, unless pcsm is given --api-token"
		}
	case privileged:
		return http.StatusUnauthorized, "beyond localhost, POSTs and pprof need a token: start pcsm with --api-token or --api-token-file"
	}
	return 0, ""
}

func (g guard) carriesToken(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return g.token != "" && strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare([]byte(token), []byte(g.token)) == 1
}

// isCrossOrigin judges every request as a POST, because even a GET can start a profile.
func isCrossOrigin(r *http.Request) bool {
	asPost := *r
	asPost.Method = http.MethodPost
	return http.NewCrossOriginProtection().Check(&asPost) != nil
}

func namesLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
