package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/integration/cluster"
	"pcsm/integration/compare"
	"pcsm/integration/gateway"
	"pcsm/integration/invoke"
	"pcsm/integration/process"
	"pcsm/integration/workload"
)

// slowly spreads so small a clone over several invocations.
const slowly = "--max-rate=6000"

var shop = workload.Workload{Documents: 40_000}

// story is what the demo does once its servers run.
type story struct {
	pcsm           invoke.PCSM
	source, target *cluster.Cluster
	metrics        *gateway.Gateway
}

func (s story) tell(ctx context.Context) error {
	heading(fmt.Sprintf("Loading %d documents, and starting to write: inserts, updates, deletes, transactions", shop.Documents))
	if err := shop.Load(ctx, s.source.Client); err != nil {
		return err
	}
	writer := shop.Start(ctx, s.source.Client)
	err := s.replicate(ctx)
	if err == nil {
		heading("Cutting over under writes. An application is sent to the new cluster by --exec")
		err = s.cutOver(ctx)
	}
	if err := errors.Join(err, writer.Stop()); err != nil {
		return err
	}
	heading("What the Pushgateway holds, without the prefix " + gateway.Prefix)
	if err := s.showMetrics(ctx); err != nil {
		return err
	}

	heading("The way back: with the two connection strings swapped, nothing is cloned again")
	s.source, s.target, s.pcsm.Source, s.pcsm.Target = s.target, s.source, s.pcsm.Target, s.pcsm.Source
	fmt.Printf("$ export PCSM_SOURCE_URI='%s'\n$ export PCSM_TARGET_URI='%s'\n", s.pcsm.Source, s.pcsm.Target)
	for _, args := range [][]string{{"start"}, {"once", "--until-caught-up"}, {"cutover"}} {
		if err := s.show(ctx, args...); err != nil {
			return err
		}
	}
	heading("Comparing options, indexes and every document's bytes, with code that is not pcsm's")
	if err := compare.Clusters(ctx, s.source.Client, s.target.Client, compare.Options{}); err != nil {
		return err
	}
	fmt.Println("The old cluster is open again, and is an exact copy of the new one.")
	return nil
}

func (s story) replicate(ctx context.Context) error {
	heading("An invocation works for two seconds and exits")
	if err := s.show(ctx, "once", slowly); err != nil {
		return err
	}
	heading("The next one goes on from the checkpoint, and is killed")
	if err := s.killOne(ctx); err != nil {
		return err
	}
	heading("Another waits for the dead one's lease to expire, and takes over")
	if err := s.show(ctx, "once", "--until-caught-up"); err != nil {
		return err
	}
	heading("From here on, each invocation applies what has been written since the last")
	if err := s.show(ctx, "once"); err != nil {
		return err
	}
	if err := shop.CheckBalance(ctx, s.target.Client); err != nil {
		return err
	}
	fmt.Println("The accounts on the target add up: no transfer is half applied.")
	heading("All state is in the target")
	return s.show(ctx, "status")
}

func (s story) cutOver(ctx context.Context) error {
	application, err := workload.StartApplication(ctx, s.source.Client.Database("shop"), s.target.Client.Database("shop"))
	if err != nil {
		return err
	}
	if err = s.show(ctx, "cutover", "--exec", application.MoveCommand()); err == nil {
		err = application.AwaitMove(ctx)
	}
	if err := errors.Join(err, application.Stop()); err != nil {
		return err
	}
	arrived, err := s.target.Client.Database("shop").Collection(workload.Orders).CountDocuments(ctx, bson.M{})
	if err == nil && arrived != application.Acknowledged() {
		err = fmt.Errorf("the target has %d of %d orders", arrived, application.Acknowledged())
	} else if err == nil {
		fmt.Printf("The application waited %s between two writes, and the target has all %d of its orders.\n", application.Outage().Round(time.Millisecond), arrived)
	}
	return err
}

// show runs pcsm as a user at a prompt would.
func (s story) show(ctx context.Context, args ...string) error {
	fmt.Println("$ pcsm", strings.Join(args, " "))
	result, err := s.pcsm.Succeed(ctx, args...)
	fmt.Print(result.Stdout)
	return err
}

// killOne kills an invocation as soon as it has committed some work.
func (s story) killOne(ctx context.Context) error {
	before, err := s.pcsm.Status(ctx)
	if err != nil {
		return err
	}
	args := []string{"once", "--run-for=1m", slowly}
	fmt.Println("$ pcsm", strings.Join(args, " "), "&")
	victim, err := s.pcsm.Start(args...)
	if err != nil {
		return err
	}
	defer victim.Kill()
	err = process.Poll(ctx, func() error {
		status, err := s.pcsm.Status(ctx)
		if err == nil && status.EventsApplied == before.EventsApplied {
			return fmt.Errorf("the invocation applies nothing:\n%s", victim.Log())
		}
		return err
	})
	fmt.Println("$ kill -9", victim.PID())
	return err
}

func (s story) showMetrics(ctx context.Context) error {
	metrics, err := s.metrics.Scrape(ctx)
	if err != nil {
		return err
	}
	if len(metrics) == 0 {
		return errors.New("pcsm pushed no metrics")
	}
	for _, name := range slices.Sorted(maps.Keys(metrics)) {
		if series := metrics[name]; len(series) == 1 {
			fmt.Printf("%-34s %s\n", name, series[0].Value)
		}
	}
	return nil
}
