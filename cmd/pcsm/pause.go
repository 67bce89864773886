package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/reconcile"
)

func (p *program) pauseCommand() *cli.Command {
	return &cli.Command{
		Name:  "pause",
		Usage: "stop replicating until resume, now or before a time",
		Description: `Returns when no instance is writing any more. Resume while the source's oplog still
holds the checkpoint. With --before, it first applies everything earlier, whatever the delay:
itself if the time is past and the source is given, and otherwise through later runs.

Examples:
  pcsm pause --target mongodb://new
  pcsm pause --before 1799400000.7   # a time from "pcsm pending"
  pcsm pause --before '2027-01-08 14:30 +01:00'`,
		Flags: clusterFlags(
			&cli.StringFlag{Category: ownOptions, Name: "before", Usage: "pause before this `TIME` of the source: T.I, or a date and time with its zone"},
		),
		Action: p.withInstance(sourceIfAny, func(c *cli.Context, instance *reconcile.Instance) error {
			if c.IsSet("before") {
				return p.pauseBefore(c, instance)
			}
			if err := instance.Pause(c.Context); err != nil {
				return err
			}
			return p.confirmPause(c, instance, "Paused. To go on: pcsm resume")
		}),
	}
}

func (p *program) confirmPause(c *cli.Context, instance *reconcile.Instance, sentence string) error {
	if err := instance.AwaitObserved(c.Context); err != nil {
		return fmt.Errorf("the pause is recorded, but the ACTIVE instance has not confirmed it: %w", err)
	}
	return p.confirm(sentence)
}

func (p *program) pauseBefore(c *cli.Context, instance *reconcile.Instance) error {
	before, err := parseClusterTime(c.String("before"))
	if err != nil {
		return err
	}
	past, err := instance.PauseBefore(c.Context, before)
	if err != nil {
		return err
	} else if !past {
		return p.confirmPause(c, instance, "Recorded. The run that comes to that time pauses. To call it off: pcsm resume")
	}
	return p.invoke(c, instance, invocation{
		goal:     reconcile.PauseDone,
		describe: func(out page, _ reconcile.Result, status reconcile.Status) { describeReplication(out, status) },
	})
}

func parseClusterTime(text string) (bson.Timestamp, error) {
	if seconds, ordinal, found := strings.Cut(text, "."); found {
		t, tErr := strconv.ParseUint(seconds, 10, 32)
		i, iErr := strconv.ParseUint(ordinal, 10, 32)
		if tErr == nil && iErr == nil && t > 0 {
			return bson.Timestamp{T: uint32(t), I: uint32(i)}, nil
		}
	}
	plain := strings.NewReplacer("UTC", "Z", "GMT", "Z", "T", "", " ", "").Replace(strings.ToUpper(text))
	for _, clock := range []string{"15:04:05", "15:04"} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			if at, err := time.Parse(time.DateOnly+clock+zone, plain); err == nil && at.Unix() > 0 && at.Unix() <= math.MaxUint32 {
				return bson.Timestamp{T: uint32(at.Unix())}, nil
			}
		}
	}
	return bson.Timestamp{}, usageErrorf("--before takes a time from `pcsm pending`, or a date and time with its zone, such as 2027-01-08T14:30:00Z")
}
