package pace

import (
	"cmp"
	"sync"
	"time"

	"pcsm/replicate/cluster"
)

const (
	fewestBytes = 16 << 10
	// smallBytes go through any link and cache, unless steps have had to shrink that far.
	smallBytes = 64 << 10
	// A size that has been cut grows by quickGrowth after each full and quick step, and past its ceiling by slowGrowth.
	quickGrowth = 4
	slowGrowth  = 1.01
)

// Stored is a Size as the next run gets it. Its zero value is the largest.
type Stored struct {
	Bytes int `bson:"bytes,omitempty"`
	// Ceiling is half of what the target's cache last refused.
	Ceiling int `bson:"ceiling,omitempty"`
}

// Size bounds one kind of step, by how long such steps take. It is safe for concurrent use.
type Size struct {
	most int
	aim  func() time.Duration

	mutex          sync.Mutex
	bytes, ceiling int
	inFlight       map[*Step]struct{}
}

// Step is one that is being timed.
type Step struct {
	size *Size
	// limit is the size when it began, so that steps which fail together halve it only once.
	bytes, limit int
	started      time.Time
}

func newSize(most int, aim func() time.Duration) *Size {
	return &Size{most: most, aim: aim, bytes: most, ceiling: most, inFlight: map[*Step]struct{}{}}
}

// Bytes is the bound for the next step.
func (s *Size) Bytes() int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.bytes
}

// Reduced says that the bound is not the largest.
func (s *Size) Reduced() bool { return s.Bytes() < s.most }

// Begin starts to time a step of about so many bytes.
func (s *Size) Begin(bytes int) *Step {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	step := &Step{size: s, bytes: bytes, limit: s.bytes, started: time.Now()}
	s.inFlight[step] = struct{}{}
	return step
}

// Resize corrects the bytes of a step that could only be guessed before it.
func (step *Step) Resize(bytes int) {
	step.size.mutex.Lock()
	defer step.size.mutex.Unlock()
	step.bytes = bytes
}

// End learns from the step. One that failed took at least as long as it was given.
func (step *Step) End(err error) {
	s := step.size
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.inFlight, step)
	took, aim := time.Since(step.started), s.aim()
	switch {
	case cluster.TooLargeForCache(err):
		s.ceiling = max(fewestBytes, min(s.ceiling, step.bytes/2, step.limit/2))
		s.bytes = min(s.bytes, s.ceiling)
	case err != nil || took > aim || step.bytes == 0:
		s.bytes = min(s.bytes, s.fitting(step))
	default:
		s.grow(step.bytes, took)
	}
}

// Passed lets a step that was timed by another size raise this one too, if it was quick.
func (s *Size) Passed(bytes int, took time.Duration) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if bytes > 0 && took <= s.aim() {
		s.grow(bytes, took)
	}
}

func (s *Size) grow(bytes int, took time.Duration) {
	if full := bytes >= s.bytes/quickGrowth; full && s.bytes < s.ceiling {
		s.bytes = min(s.ceiling, max(s.bytes, int(float64(bytes)*min(quickGrowth, float64(s.aim())/float64(took+1)))))
		return
	}
	s.bytes = min(s.most, int(float64(s.bytes)*slowGrowth))
	s.ceiling = max(s.ceiling, s.bytes)
}

// EndRead is End for a step that may show that the size is too large, but not that it can grow.
func (step *Step) EndRead() {
	s := step.size
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.inFlight, step)
	s.bytes = min(s.bytes, s.fitting(step))
}

// fitting is what would have taken the aim, if the step is too slow. A small step is slow for other reasons than its size.
func (s *Size) fitting(step *Step) int {
	took, aim := time.Since(step.started), s.aim()
	if took <= 2*aim || step.bytes <= smallBytes && step.bytes < step.limit/2 {
		return s.most
	}
	return max(fewestBytes, int(float64(step.bytes)*float64(aim)/float64(took)))
}

// stored counts the steps in flight as if they ended now, since the run may not live to see them end.
func (s *Size) stored() Stored {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	bytes := s.bytes
	for step := range s.inFlight {
		bytes = min(bytes, s.fitting(step))
	}
	if bytes == s.most {
		return Stored{}
	}
	return Stored{Bytes: bytes, Ceiling: s.ceiling}
}

func (s *Size) restore(stored Stored) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	within := func(bytes int) int { return max(fewestBytes, min(s.most, cmp.Or(bytes, s.most))) }
	s.bytes, s.ceiling = within(stored.Bytes), within(stored.Ceiling)
}
