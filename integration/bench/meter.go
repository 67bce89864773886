package main

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"pcsm/integration/cluster"
	"pcsm/integration/process"
)

// sample is one timed run.
type sample struct {
	elapsed                       time.Duration
	toolCPU, sourceCPU, targetCPU time.Duration
	peakBytes                     uint64
	// linkBytes is the most that a link carried in one direction.
	linkBytes int64
}

// meter takes a sample. It needs Linux's /proc.
type meter struct {
	sample
	started time.Time
	err     error
}

// measure meters work from start to end.
func measure(source, target *site, work func(*meter) error) (*meter, error) {
	m := &meter{}
	sourceBefore, targetBefore := m.clusterCPU(source.Cluster), m.clusterCPU(target.Cluster)
	source.takeCarried()
	target.takeCarried()
	m.started = time.Now()
	err := work(m)
	m.elapsed = time.Since(m.started)
	m.sourceCPU, m.targetCPU = m.clusterCPU(source.Cluster)-sourceBefore, m.clusterCPU(target.Cluster)-targetBefore
	m.linkBytes = max(source.takeCarried(), target.takeCarried())
	return m, errors.Join(err, m.err)
}

// track counts a tool's CPU and memory until stop is called. A nil meter counts nothing.
//
// The peak is polled, because the one reported at a child's exit is never below its parent's.
func (m *meter) track(tool *process.Process) (stop func()) {
	if m == nil {
		return func() {}
	}
	before, _ := cpuTime(tool) // It fails only if the tool has ended already, which its caller will see.
	resetPeak(tool)
	stopped := make(chan struct{})
	var polling sync.WaitGroup
	polling.Go(func() {
		for age := time.Duration(0); ; age = time.Since(m.started) {
			m.peakBytes = max(m.peakBytes, peakBytes(tool))
			select {
			case <-stopped:
				return
			case <-time.After(min(5*time.Millisecond+age/20, 50*time.Millisecond)):
			}
		}
	})
	return func() {
		close(stopped)
		polling.Wait()
		after, err := cpuTime(tool)
		m.toolCPU, m.err = m.toolCPU+after-before, errors.Join(m.err, err)
	}
}

func (m *meter) clusterCPU(c *cluster.Cluster) (total time.Duration) {
	for _, server := range c.Servers() {
		used, err := cpuTime(server.Process)
		total, m.err = total+used, errors.Join(m.err, err)
	}
	return total
}

func cpuTime(p *process.Process) (time.Duration, error) {
	if !p.Running() {
		return p.State().UserTime() + p.State().SystemTime(), nil
	}
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return 0, err
	}
	stat, err := proc.Stat()
	return time.Duration(stat.CPUTime() * float64(time.Second)), err
}

// peakBytes is the most resident memory so far, or zero once the process has ended.
func peakBytes(p *process.Process) uint64 {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return 0
	}
	status, _ := proc.NewStatus()
	return status.VmHWM
}

// resetPeak keeps a resident tool's earlier peak out of this sample.
func resetPeak(p *process.Process) {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", p.PID()), []byte("5"), 0) // It may have ended.
}
