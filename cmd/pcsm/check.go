package main

import (
	"errors"
	"strings"

	"github.com/urfave/cli/v2"

	"pcsm/reconcile"
)

func (p *program) checkCommand() *cli.Command {
	return &cli.Command{
		Name:  "check",
		Usage: "plan a replication, and look for anything that would stop it; writes nothing",
		Description: `Checks versions, privileges, the oplog's window, the target's contents and sharding,
and gives each finding its fix. It then lists what will be copied, and estimates the room and
the time that this takes, from a second of reading. Exits 3 if a finding is an error.

Examples:
  pcsm check --source mongodb://old --target mongodb://new
  pcsm check --shard-key 'iot.readings={"deviceId":1,"ts":1}'`,
		Flags:  workFlags(),
		Action: p.withInstance(bothClusters, p.check),
	}
}

func (p *program) check(c *cli.Context, instance *reconcile.Instance) error {
	findings, err := instance.Check(c.Context)
	var blocked []string
	for _, finding := range findings {
		if finding.Severity == "error" {
			blocked = append(blocked, finding.Topic)
		}
	}
	if err == nil && len(blocked) > 0 {
		err = reconcile.Verdict{Kind: reconcile.ErrNeedsPerson, Cause: "not ready to replicate; fix the errors under: " + strings.Join(blocked, ", ")}
	}
	return errors.Join(err, p.answer(struct {
		verdict
		Findings []reconcile.Finding `json:"findings"`
	}{verdictOf(err), findings}, func(out page) {
		for _, finding := range findings {
			out.row(finding.Severity, finding.Topic, finding.Message)
			if finding.Fix != "" {
				out.row("", "", "fix: "+finding.Fix)
			}
		}
	}))
}
