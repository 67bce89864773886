// Package invoke builds the pcsm binary and runs it as a user or a scheduler would.
package invoke

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"pcsm/integration/process"
)

// The exit codes of pcsm, and what Result has for a process that a signal ended.
const (
	ExitDone        = 0
	ExitFailed      = 1
	ExitUsage       = 2
	ExitNeedsPerson = 3
	ExitGoalMissed  = 4
	Killed          = -1
)

// PCSM is a binary with its environment. Copy it to vary either.
type PCSM struct {
	Path string
	// Source and Target are passed in the environment, unless they are empty.
	Source, Target string
	// Env has further variables, each as "NAME=value".
	Env []string
	// Terminal, if it is not nil, is the standard input.
	Terminal *os.File
}

// Invocation is a pcsm process.
type Invocation struct {
	*process.Process
	args           []string
	stdout, stderr output
}

// Result is what an invocation left behind.
type Result struct {
	Args           []string
	ExitCode       int
	Stdout, Stderr string
}

// Start starts pcsm in the background.
func (p PCSM) Start(args ...string) (*Invocation, error) {
	i := &Invocation{args: args}
	cmd := exec.Command(p.Path, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = p.Environment(), &i.stdout, &i.stderr
	if p.Terminal != nil {
		cmd.Stdin = p.Terminal
	}
	var err error
	if i.Process, err = process.Start(cmd); err != nil {
		return nil, err
	}
	return i, nil
}

// Environment is that of its processes.
func (p PCSM) Environment() []string {
	// The user's own settings could aim the binary at a real cluster.
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "PCSM_") })
	env = append(env, "GORACE=atexit_sleep_ms=0")
	if p.Source != "" {
		env = append(env, "PCSM_SOURCE_URI="+p.Source)
	}
	if p.Target != "" {
		env = append(env, "PCSM_TARGET_URI="+p.Target)
	}
	return append(env, p.Env...)
}

// Run is Start and Wait.
func (p PCSM) Run(ctx context.Context, args ...string) (Result, error) {
	invocation, err := p.Start(args...)
	if err != nil {
		return Result{}, err
	}
	return invocation.Wait(ctx)
}

// Succeed is Run, with any exit code but 0 as an error.
func (p PCSM) Succeed(ctx context.Context, args ...string) (Result, error) {
	result, err := p.Run(ctx, args...)
	if err == nil && result.ExitCode != ExitDone {
		err = errors.New(result.String())
	}
	return result, err
}

// Status runs `pcsm status --json`.
func (p PCSM) Status(ctx context.Context) (Status, error) {
	result, err := p.Run(ctx, "status", "--json")
	if err != nil {
		return Status{}, err
	}
	var status Status
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil || status.State == "" {
		return Status{}, errors.Join(fmt.Errorf("no status from %s", result), err)
	}
	return status, nil
}

// Wait waits for the process, and kills it if ctx ends first.
// That, a data race and a panic are errors. An exit code is not.
func (i *Invocation) Wait(ctx context.Context) (Result, error) {
	select {
	case <-i.Done():
	case <-ctx.Done():
	}
	overdue := i.Running()
	i.Kill()
	result := Result{Args: i.args, ExitCode: i.State().ExitCode(), Stdout: i.stdout.String(), Stderr: i.Log()}
	switch {
	case overdue:
		return result, fmt.Errorf("%w while waiting for %s", ctx.Err(), result)
	case strings.Contains(result.Stderr, "WARNING: DATA RACE"):
		return result, fmt.Errorf("data race in %s", result)
	case strings.Contains(result.Stderr, "\ngoroutine "):
		return result, fmt.Errorf("crash of %s", result)
	}
	return result, nil
}

// Log is the standard error so far.
func (i *Invocation) Log() string { return i.stderr.String() }

// Answer is the standard output so far.
func (i *Invocation) Answer() string { return i.stdout.String() }

// Output is both streams, for finding a message in either.
func (r Result) Output() string { return r.Stdout + r.Stderr }

func (r Result) String() string {
	return fmt.Sprintf("pcsm %s: exit %d\n%s%s", strings.Join(r.Args, " "), r.ExitCode, r.Stderr, r.Stdout)
}

// output can be read while the process writes it.
type output struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (o *output) Write(text []byte) (int, error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.text.Write(text)
}

func (o *output) String() string {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	return o.text.String()
}
