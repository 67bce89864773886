package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

const (
	residentPort = 2242
	// longestRetryWait bounds the pause after a failed invocation. One that lasts longer has recovered.
	longestRetryWait = 10 * time.Second
)

func residentFlags() []cli.Flag {
	return workFlags(append(apiFlags(strconv.Itoa(residentPort)),
		dropExistingFlag(),
		switchFlag(ownOptions, "reset-state", "run reset first"),
	)...)
}

const overview = `pcsm keeps one MongoDB cluster an exact copy of another.

  export PCSM_SOURCE_URI=mongodb://old:27017 PCSM_TARGET_URI=mongodb://new:27017
  pcsm check                   # is anything in the way?
  pcsm once --until-caught-up  # copy the data, and with --copy-users the users
  pcsm cutover                 # block the source, and open the target

Copy      check, once, start, amend, pause, resume
Look      status, history, pending, verify
Finish    cutover, finalize, unblock
Mend      repair, stepdown, reset

"pcsm --help" says what each does, and "pcsm COMMAND --help" has its options.

`

// resident serves the HTTP API and runs invocations until a signal comes.
func (p *program) resident(c *cli.Context) error {
	if len(c.LocalFlagNames()) == 0 {
		// Help alone would exit 0, and a manifest that lost its arguments would look healthy.
		if !p.json {
			_, _ = fmt.Fprint(p.stdout, overview)
		}
		return usageErrorf("give a command, such as once, or --source and --target for resident mode")
	}
	api := apiSettings{port: residentPort, dropExisting: c.Bool("drop-existing"), resetFirst: c.Bool("reset-state")}
	if c.IsSet("port") {
		api.port = c.Int("port")
	}
	return p.withAPI(c, api, func(c *cli.Context, instance *reconcile.Instance) error {
		metrics, err := p.newPublisher(c, instance)
		if err != nil {
			return err
		}
		if err := p.invokeUntilStopped(c.Context, instance, metrics); err != nil {
			return err
		}
		return p.confirm(instance.ID() + " has stopped.")
	})
}

func (p *program) invokeUntilStopped(ctx context.Context, instance *reconcile.Instance, metrics *publisher) error {
	retry := backoff.NewExponentialBackOff()
	retry.MaxInterval = longestRetryWait
	failed := false
	for ctx.Err() == nil {
		began := time.Now()
		recovered := func() bool { return time.Since(began) > longestRetryWait }
		stopWatching := p.watch(ctx, instance, metrics, func(status reconcile.Status) {
			metrics.pushOutcome(&status, failed && !recovered())
		})
		result, err := reconcile.Once(ctx, instance, reconcile.Options{Resident: true})
		stopWatching()
		failed = err != nil
		metrics.pushOutcome(result.Status, failed)
		if !failed {
			continue
		}
		if endsResidence(result, err) {
			return err
		}
		if recovered() {
			retry.Reset()
		}
		wait := retry.NextBackOff()
		p.log.Error("the invocation failed", "error", err, "retryIn", wait.Round(time.Millisecond))
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}
	return nil
}

// endsResidence says whether trying again is useless: the invocation was refused before it took the lease.
// What goes wrong later, such as a finalize that meets writers, can be put right through the API.
func endsResidence(result reconcile.Result, err error) bool {
	refused := errors.Is(err, reconcile.ErrUsage) || errors.Is(err, reconcile.ErrNeedsPerson)
	return refused && result.Role != reconcile.Active
}
