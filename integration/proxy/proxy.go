// Package proxy puts a network that is slow or can fail between a client and one server, in this process and on loopback.
package proxy

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"pcsm/integration/process"
)

// Proxy forwards connections to a server. Its faults last until Heal.
type Proxy struct {
	port  process.Port
	inner *toxiproxy.Proxy
}

// Start listens on a free port, and forwards to the server at host:port.
func Start(server string) (*Proxy, error) {
	port, err := process.ReservePort()
	if err != nil {
		return nil, err
	}
	p := &Proxy{port: port}
	if err := p.listen(server); err != nil {
		port.Release()
		return nil, fmt.Errorf("start a proxy to %s: %w", server, err)
	}
	return p, nil
}

// Address is host:port.
func (p *Proxy) Address() string { return p.port.Address() }

// URI is a connection string with any further options, each as "name=value".
func (p *Proxy) URI(extra ...string) string { return directURI(p.port, extra) }

// directURI is direct, since a driver that discovered the replica set would go around the proxy.
func directURI(port process.Port, extra []string) string {
	return "mongodb://" + port.Address() + "/?" + strings.Join(append([]string{"directConnection=true"}, extra...), "&")
}

// Delay makes every answer of the server late.
func (p *Proxy) Delay(by time.Duration) error {
	return p.poison("latency", "downstream", fmt.Sprintf(`{"latency": %d}`, by.Milliseconds()))
}

// Throttle limits each connection to so many kilobytes a second, in either direction.
func (p *Proxy) Throttle(kilobytesPerSecond int) error {
	rate := fmt.Sprintf(`{"rate": %d}`, kilobytesPerSecond)
	if err := p.poison("bandwidth", "upstream", rate); err != nil {
		return err
	}
	return p.poison("bandwidth", "downstream", rate)
}

// LoseAnswers lets requests through, and swallows what the server sends.
func (p *Proxy) LoseAnswers() error { return p.poison("timeout", "downstream", `{"timeout": 0}`) }

// Hang keeps connections open, new ones too, and lets no request through.
func (p *Proxy) Hang() error {
	if err := p.poison("timeout", "upstream", `{"timeout": 0}`); err != nil {
		return err
	}
	return p.LoseAnswers()
}

func (p *Proxy) poison(kind, stream, attributes string) error {
	_, err := p.inner.Toxics.AddToxicJson(strings.NewReader(
		fmt.Sprintf(`{"type": %q, "stream": %q, "attributes": %s}`, kind, stream, attributes)))
	return err
}

// Cut closes all connections, and refuses new ones.
func (p *Proxy) Cut() { p.inner.Stop() }

// Heal closes all connections, and lets new ones through unharmed.
func (p *Proxy) Heal() error { return p.Redirect(p.inner.Upstream) }

// Redirect is Heal, towards another server.
func (p *Proxy) Redirect(server string) error {
	p.Cut()
	// A child that another test has just forked holds the closed listener until it has begun its program.
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return process.Poll(ctx, func() error { return p.listen(server) })
}

func (p *Proxy) listen(server string) error {
	owner := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	p.inner = toxiproxy.NewProxy(owner, server, p.port.Address(), server)
	return p.inner.Start()
}

// Close ends the proxy.
func (p *Proxy) Close() {
	p.Cut()
	p.port.Release()
}
