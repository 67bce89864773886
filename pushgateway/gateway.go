package pushgateway

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus/push"

	"pcsm/reconcile"
)

const (
	job        = "pcsm"
	groupLabel = "group"
	// requestTimeout is all that a dead gateway costs a request.
	requestTimeout = 2 * time.Second
)

// Group names the metrics of one replication, or of one of its shares.
type Group struct {
	// Target is the target's name, or what the user calls it.
	Target, Name string
	Share        int
}

// replication is the same for all shares.
func (g Group) replication() string {
	if g.Name == "" {
		return g.Target
	}
	return g.Target + "/" + g.Name
}

// String is the group's label. The first share has the replication's own, which a run that cannot reach the target uses too.
func (g Group) String() string {
	if g.Share == 0 {
		return g.replication()
	}
	return fmt.Sprintf("%s/share-%d", g.replication(), g.Share)
}

// Gateway is a Pushgateway. Each of its methods returns within two seconds.
type Gateway struct {
	// address holds no credentials, because the client's errors quote it.
	address string
	user    *url.Userinfo
	client  *http.Client
}

// New checks the address, which may hold a user and password, and connects to nothing.
// caFile, if not empty, names the certificates to trust in place of the system's.
func New(address, caFile string) (*Gateway, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	parsed, err := url.Parse(address)
	// An @ further on means that an unescaped password was read as the host.
	if err != nil || parsed.Hostname() == "" || strings.Contains(parsed.Path, "@") || parsed.RawQuery+parsed.Fragment != "" {
		return nil, errors.New("the Pushgateway's address must look like http://host:9091, with any of / ? # % in a password percent-encoded")
	}
	if parsed.Scheme != "http" && parsed.Scheme != "https" {
		return nil, fmt.Errorf("the Pushgateway's address must begin with http:// or https://, not %s://", parsed.Scheme)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment}
	if caFile != "" {
		roots, err := readCertificates(caFile)
		if err != nil {
			return nil, fmt.Errorf("read the Pushgateway's CA file: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	user := parsed.User
	parsed.User = nil
	// People paste the address that Prometheus scrapes.
	parsed.Path = strings.TrimSuffix(strings.TrimSuffix(parsed.Path, "/"), "/metrics")
	return &Gateway{address: parsed.String(), user: user, client: &http.Client{
		Transport: transport,
		Timeout:   requestTimeout,
		// Following a redirect would turn the push into a GET that succeeds.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

func readCertificates(file string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	return roots, nil
}

// PushProgress reports on a run that goes on. It leaves the last run's outcome in place.
func (g *Gateway) PushProgress(group Group, status reconcile.Status) error {
	return g.pusher(group).Collector(groupSeries(group, status)).Add()
}

// PushOutcome reports how a run ended, and replaces the group so that no departed
// member stays in it. Without a status it leaves all but the outcome in place.
func (g *Gateway) PushOutcome(group Group, status *reconcile.Status, failed bool) error {
	var outcome series
	outcome.addBool(lastRunFailed, failed)
	pusher := g.pusher(group).Collector(outcome)
	if status == nil {
		return pusher.Add()
	}
	return pusher.Collector(groupSeries(group, *status)).Push()
}

// Delete has the group removed. The gateway answers first, but does it before any later push.
func (g *Gateway) Delete(group Group) error {
	return g.pusher(group).Delete()
}

func (g *Gateway) pusher(group Group) *push.Pusher {
	// Left to itself the client sends a space as "+", which the gateway keeps.
	encoded := base64.RawURLEncoding.EncodeToString([]byte(labelValue(group.String())))
	pusher := push.New(g.address, job).Grouping(groupLabel+"@base64", encoded).Client(g.client)
	if g.user != nil {
		password, _ := g.user.Password()
		pusher.BasicAuth(g.user.Username(), password)
	}
	return pusher
}
