package main

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"gopkg.in/ini.v1"
)

// prepareEnvironment adds the env file's variables to the process's, and makes their values tidy. It returns those that pcsm does not know.
func prepareEnvironment(app *cli.App, args []string) (unknown []string, err error) {
	flags := map[string]cli.Flag{}
	for _, flag := range allFlags(app) {
		for _, name := range flag.GetEnvVars() {
			flags[name] = flag
		}
	}
	file := unquote(os.Getenv(variable("env-file")))
	for _, arg := range args {
		if given, found := strings.CutPrefix(arg, "--env-file="); found {
			file = given
		}
	}
	values := map[string]string{}
	if file != "" {
		if values, err = readEnvFile(file); err != nil {
			return nil, fmt.Errorf("--env-file: %w", err)
		}
	}
	inherited := map[string]string{}
	for _, setting := range os.Environ() {
		// A blank one counts as unset, as templates of manifests intend.
		if name, value, _ := strings.Cut(setting, "="); flags[name] != nil && unquote(value) == "" {
			err = errors.Join(err, os.Unsetenv(name))
		} else if strings.HasPrefix(name, "PCSM_") {
			delete(values, rival(name))
			inherited[name] = value
		}
	}
	maps.Copy(values, inherited)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch meant := nearMiss(name, slices.Sorted(maps.Keys(flags))); {
		case unquote(values[name]) == "":
		case flags[name] != nil:
			value, failure := tidy(flags[name], name, values[name])
			err = errors.Join(err, failure, os.Setenv(name, value))
		case meant != "" && values[meant] == "" && meant != variable("drop-existing"):
			err = errors.Join(err, fmt.Errorf("pcsm has no variable %s. Did you mean %s?", name, meant))
		case strings.HasPrefix(name, "PCSM_") && !foreignVariable.MatchString(name):
			unknown = append(unknown, name)
		}
	}
	return unknown, err
}

// foreignVariable matches what Kubernetes sets for a Service named pcsm, and the tests' own.
var foreignVariable = regexp.MustCompile(`_SERVICE_|_PORT|^PCSM_TEST_`)

// rival is the variable that gives the same secret in the other way: by its value, or by a file.
func rival(name string) string {
	if secret, isFile := strings.CutSuffix(name, "_FILE"); isFile {
		return variable(strings.ToLower(strings.TrimPrefix(secret, "PCSM_")))
	}
	return strings.TrimSuffix(name, "_URI") + "_FILE"
}

var assignedName = regexp.MustCompile(`^(export +)?\w+$`)

// readEnvFile takes values as systemd does: a $ or a # in one is plain text.
func readEnvFile(file string) (map[string]string, error) {
	content, err := readText(file)
	if err != nil {
		return nil, err
	}
	parsed, err := ini.LoadSources(ini.LoadOptions{IgnoreInlineComment: true, KeyValueDelimiters: "="}, bytes.ReplaceAll(content, []byte("\r"), []byte("\n")))
	if err != nil || len(parsed.Sections()) > 1 || slices.ContainsFunc(parsed.Section("").KeyStrings(), func(name string) bool { return !assignedName.MatchString(name) }) {
		return nil, fmt.Errorf("%s must have only lines of NAME=value, and comments that begin with #", file) // The parser would quote the line.
	}
	values := map[string]string{}
	for name, value := range parsed.Section("").KeysHash() {
		values[strings.TrimSpace(strings.TrimPrefix(name, "export "))] = value
	}
	return values, nil
}
