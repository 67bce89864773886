package main

import (
	"cmp"
	"fmt"
	"net"
	"strconv"

	"github.com/urfave/cli/v2"

	"pcsm/cmd/pcsm/httpapi"
	"pcsm/reconcile"
)

// apiSettings are what once and the resident mode differ in.
type apiSettings struct {
	port         int
	dropExisting bool
	// resetFirst resets the state before any request is answered.
	resetFirst bool
}

// withAPI is withInstance for a command that serves the HTTP API while it runs.
func (p *program) withAPI(c *cli.Context, settings apiSettings, command instanceAction) error {
	config, err := p.readConfig(c, bothClusters)
	if err != nil {
		return err
	}
	token, err := secret(c, "api-token")
	if err != nil {
		return err
	}
	listener, err := listen(cmp.Or(c.String("listen-host"), "localhost"), settings.port)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }() // Once served, it is closed already.
	config.Port = listener.Addr().(*net.TCPAddr).Port
	instance, err := reconcile.Open(config)
	if err != nil {
		return err
	}
	defer instance.Close()
	if settings.resetFirst {
		if err := instance.ResetAnyState(c.Context); err != nil {
			return err
		}
	}
	stop := httpapi.Serve(listener, instance, httpapi.Config{
		Token: token, GroupName: c.String("group-name"), DropExisting: settings.dropExisting, Log: p.log,
	})
	defer stop()
	return command(c, instance)
}

func listen(host string, port int) (net.Listener, error) {
	if port < 0 || port > 65535 {
		return nil, usageErrorf("--port must be between 0 and 65535, not %d", port)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("serve the HTTP API: %w; choose another --port or --listen-host", err)
	}
	return listener, nil
}
