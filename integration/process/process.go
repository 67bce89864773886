// Package process runs child processes and lends them ports and folders,
// none of which outlive the parent, however that ends.
package process

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// Process is a started child.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
}

// Start starts cmd and reaps it when it ends.
func Start(cmd *exec.Cmd) (*Process, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	dismiss, err := ifAbandoned(`kill -9 "$1"`, strconv.Itoa(cmd.Process.Pid))
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	p := &Process{cmd: cmd, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // State has the outcome.
		dismiss()
		close(p.done)
	}()
	return p, nil
}

// PID is the child's process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed once the child has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the child has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// State waits for the child to end, and returns its exit code and use of resources.
func (p *Process) State() *os.ProcessState {
	<-p.done
	return p.cmd.ProcessState
}

// Signal sends sig to the child. It fails if the child has ended.
func (p *Process) Signal(sig syscall.Signal) error { return p.cmd.Process.Signal(sig) }

// Kill is kill -9, and returns when the child is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.done
}

// AwaitListening returns once port takes connections, and gives up if the child ends.
func (p *Process) AwaitListening(ctx context.Context, port Port) error {
	return Poll(ctx, func() error {
		if !p.Running() {
			return backoff.Permanent(fmt.Errorf("%s ended: %s", p.cmd.Path, p.State()))
		}
		connection, err := net.Dial("tcp", port.Address())
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

// Poll calls probe until it succeeds. After a minute it returns probe's last error.
func Poll(ctx context.Context, probe func() error) error {
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, probe() },
		backoff.WithBackOff(backoff.NewConstantBackOff(50*time.Millisecond)),
		backoff.WithMaxElapsedTime(time.Minute))
	return backoff.LastError(err)
}

// TempDir makes a folder that goes when remove is called or this process ends.
func TempDir(pattern string) (dir string, remove func() error, err error) {
	dir, err = os.MkdirTemp("", pattern)
	if err != nil {
		return "", nil, err
	}
	// The pause lets the servers that write there die first.
	dismiss, err := ifAbandoned(`sleep 1; rm -rf "$1"`, dir)
	if err != nil {
		return "", nil, errors.Join(err, os.Remove(dir))
	}
	return dir, func() error {
		dismiss()
		return os.RemoveAll(dir)
	}, nil
}

// ifAbandoned has a shell run script if this process ends before it calls dismiss.
// The shell waits on a pipe, which closes even after a panic or a kill -9.
func ifAbandoned(script, argument string) (dismiss func(), err error) {
	watchdog := exec.Command("/bin/sh", "-c", "read dismissed || { "+script+"; }", "watchdog", argument)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of Ctrl-C
	pipe, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, fmt.Errorf("start a watchdog: %w", err)
	}
	return sync.OnceFunc(func() {
		_, _ = pipe.Write([]byte("\n"))
		_ = watchdog.Wait()
	}), nil
}
