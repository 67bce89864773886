package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"pcsm/reconcile"
)

// needs says which clusters a command cannot do without.
type needs int

const (
	targetOnly needs = iota
	// sourceIfAny asks a source that is given, and that answers, whether the command is a mistake.
	sourceIfAny
	bothClusters
)

// instanceAction is a command that talks to the clusters.
type instanceAction func(*cli.Context, *reconcile.Instance) error

// withInstance gives a command an Instance made from the flags.
func (p *program) withInstance(needs needs, command instanceAction) cli.ActionFunc {
	return func(c *cli.Context) error {
		config, err := p.readConfig(c, needs)
		if err != nil {
			return err
		}
		instance, err := reconcile.Open(config)
		if err != nil {
			return err
		}
		defer instance.Close()
		return command(c, instance)
	}
}

func (p *program) readConfig(c *cli.Context, needs needs) (config reconcile.Config, err error) {
	// A source that is not needed is not even parsed: it may be gone, with its file or its DNS name.
	var source string
	switch needs {
	case bothClusters:
		if source, err = connectionString(c, "source"); err != nil {
			return config, err
		}
	case sourceIfAny:
		if source, err = secret(c, "source"); err != nil {
			p.log.Warn("going on without the source", "error", err)
		}
	case targetOnly:
	}
	target, err := connectionString(c, "target")
	if err != nil {
		return config, err
	}
	for _, name := range []string{"lease-ttl", "lease-margin", "run-for", "max-outage"} {
		if c.IsSet(name) && c.Duration(name) <= 0 {
			return config, usageErrorf("--%s must be longer than zero, not %s", name, c.Duration(name))
		}
	}
	for _, name := range []string{"delay", "verify-every"} {
		if period := c.Duration(name); period < 0 || period%time.Second != 0 {
			return config, usageErrorf("--%s must be whole seconds, or 0 for none, not %s", name, period)
		}
	}
	if rate := c.Int("max-rate"); rate < 0 {
		return config, usageErrorf("--max-rate must be a number of documents a second, or 0 for no limit, not %d", rate)
	}
	// An unset shell variable must not widen the selection to everything.
	if include := list(c, "include-namespaces"); include != nil && strings.Trim(strings.Join(include, ""), ", ") == "" {
		return config, usageErrorf("--include-namespaces names nothing; leave it out to replicate everything")
	}
	for _, name := range []string{"rename", "where"} {
		if given := list(c, name); given != nil && strings.Trim(strings.Join(given, ""), ",; ") == "" {
			return config, usageErrorf("--%s is empty; leave it out to copy everything as it is", name)
		}
	}
	return reconcile.Config{
		Source:         source,
		SourceOptional: needs == sourceIfAny,
		Target:         target,
		InstanceID:     c.String("instance-id"),
		LeaseTTL:       c.Duration("lease-ttl"),
		LeaseMargin:    c.Duration("lease-margin"),
		Include:        list(c, "include-namespaces"),
		Exclude:        list(c, "exclude-namespaces"),
		Renames:        list(c, "rename"),
		Where:          list(c, "where"),
		Name:           c.String("name"),
		Partition:      c.String("partition"),
		OneShare:       c.String("partition") != "" && (c.Command.Name == "once" || c.Command.Name == c.App.Name),
		Zones:          list(c, "zone"),
		ShardKeys:      list(c, "shard-key"),
		CopyUsers:      c.Bool("copy-users"),
		ProtectTarget:  c.Bool("protect-target"),
		Delay:          durationIfSet(c, "delay"),
		VerifyEvery:    durationIfSet(c, "verify-every"),
		MaxRate:        c.Int("max-rate"),
		Log:            p.log,
	}, nil
}

func durationIfSet(c *cli.Context, name string) *time.Duration {
	if !c.IsSet(name) {
		return nil
	}
	return new(c.Duration(name))
}

// list returns a repeated flag's values, and nil if it was not given.
func list(c *cli.Context, name string) []string {
	if values := c.StringSlice(name); len(values) > 0 {
		return values
	}
	return nil
}

func connectionString(c *cli.Context, name string) (string, error) {
	uri, err := secret(c, name)
	if err == nil && uri == "" {
		err = usageErrorf("no %[1]s cluster: give --%[1]s URI or --%[1]s-file FILE, or set %[2]s; see %[3]s --help",
			name, variable(name), c.Command.HelpName)
	}
	return uri, err
}

// secret reads a setting that comes as --name or in --name-file. The command line wins over the environment.
func secret(c *cli.Context, name string) (string, error) {
	fileFlag := name + "-file"
	value, file := c.String(name), c.String(fileFlag)
	if value != "" && file != "" {
		valueInherited, fileInherited := value == os.Getenv(variable(name)), file == os.Getenv(variable(fileFlag))
		if valueInherited == fileInherited {
			return "", usageErrorf("give either --%s (%s) or --%s (%s), not both", name, variable(name), fileFlag, variable(fileFlag))
		}
		if fileInherited {
			file = ""
		}
	}
	if file == "" {
		return strings.TrimSpace(value), nil
	}
	value, err := readOneLine(file)
	if err != nil {
		return "", usageErrorf("--%s: %v", fileFlag, err)
	}
	return value, nil
}

// readText returns a file's content, however an editor or a shell has encoded it.
func readText(file string) ([]byte, error) {
	content, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content); err != nil {
		return nil, fmt.Errorf("decode %s: %w", file, err)
	}
	return content, nil
}

func readOneLine(file string) (string, error) {
	content, err := readText(file)
	if err != nil {
		return "", err
	}
	line := unquote(string(content))
	switch {
	case line == "":
		return "", fmt.Errorf("%s is empty", file)
	case strings.ContainsAny(line, "\r\n\x00"):
		return "", fmt.Errorf("%s must hold one line of UTF-8 text and nothing else", file)
	}
	return line, nil
}
