// Package gateway runs a throwaway Prometheus Pushgateway on loopback.
package gateway

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"

	"github.com/prometheus/client_golang/prometheus/push"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"pcsm/integration/process"
	"pcsm/integration/programs"
)

// Prefix starts the name of each of pcsm's metrics.
const Prefix = "percona_clustersync_mongodb_"

// Gateway is a running Pushgateway.
type Gateway struct {
	*process.Process
	port process.Port
}

// Start returns once the gateway listens. args are added to its command line.
func Start(ctx context.Context, args ...string) (*Gateway, error) {
	path, err := programs.Pushgateway(ctx)
	if err != nil {
		return nil, err
	}
	g := &Gateway{}
	if g.port, err = process.ReservePort(); err != nil {
		return nil, err
	}
	// Debian's build persists to a system folder unless told otherwise.
	args = append([]string{"--web.listen-address=" + g.port.Address(), "--persistence.file="}, args...)
	if g.Process, err = process.Start(exec.Command(path, args...)); err != nil {
		g.port.Release()
		return nil, err
	}
	if err := g.AwaitListening(ctx, g.port); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// URL is the value for pcsm's --pushgateway.
func (g *Gateway) URL() string { return "http://" + g.port.Address() }

// Close kills the gateway.
func (g *Gateway) Close() {
	g.Kill()
	g.port.Release()
}

// AwaitDeletes returns once earlier deletes show in a scrape. The gateway only queues
// a delete, but it keeps requests in order, and answers a push when that is done.
func (g *Gateway) AwaitDeletes(ctx context.Context) error {
	return push.New(g.URL(), "barrier").AddContext(ctx)
}

// Scrape returns the samples of pcsm's metrics, by their names without Prefix.
func (g *Gateway) Scrape(ctx context.Context) (map[string]model.Vector, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, g.URL()+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("scrape the Pushgateway: %s", response.Status)
	}
	return Parse(response.Body)
}

// Parse reads Prometheus's text format, and returns what Scrape does.
func Parse(text io.Reader) (map[string]model.Vector, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(text)
	if err != nil {
		return nil, err
	}
	metrics := map[string]model.Vector{}
	for fullName, family := range families {
		if name, ours := strings.CutPrefix(fullName, Prefix); ours {
			if metrics[name], err = expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family); err != nil {
				return nil, err
			}
		}
	}
	return metrics, nil
}
