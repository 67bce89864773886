// Command demo shows pcsm at work between two throwaway replica sets on loopback.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"pcsm/integration/cluster"
	"pcsm/integration/gateway"
	"pcsm/integration/invoke"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	heading("Building pcsm, and starting two replica sets and a Pushgateway")
	binary, removeBinary, err := invoke.Build(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, removeBinary()) }()

	source, target, err := cluster.StartPair(ctx, cluster.Options{}, cluster.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close(), target.Close()) }()

	metrics, err := gateway.Start(ctx)
	if err != nil {
		return err
	}
	defer metrics.Close()

	pcsm := invoke.PCSM{
		Path: binary, Source: source.URI(), Target: target.URI(),
		Env: []string{"PCSM_PUSHGATEWAY=" + metrics.URL(), "PCSM_LEASE_TTL=2s"},
	}
	fmt.Printf("$ export PCSM_SOURCE_URI='%s'\n$ export PCSM_TARGET_URI='%s'\n", pcsm.Source, pcsm.Target)
	for _, variable := range pcsm.Env {
		fmt.Println("$ export", variable)
	}
	return story{pcsm: pcsm, source: source, target: target, metrics: metrics}.tell(ctx)
}

func heading(text string) { fmt.Printf("\n== %s\n", text) }
