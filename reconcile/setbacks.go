package reconcile

import (
	"time"

	"pcsm/replicate/cluster"
)

const (
	// An error that does not look transient gets this many tries before it counts as permanent.
	permanentAfter = 3
	// recoveryTime is how long a pass with nothing to write must go on committing to count as recovered.
	recoveryTime = 2 * time.Second
)

// setbacks is a term's record of its failed passes.
type setbacks struct {
	// began is when the present pass did, and workedBefore the invocation's total by then.
	began        time.Time
	workedBefore int64

	last error
	// inARow counts the failures since a recovery, and strikes those that did not look transient.
	inARow, strikes int
}

func (t *term) worked() int64 { return t.applied.Load() + t.copied.Load() }

// recovered says that the present pass has got past whatever ended the one before.
func (t *term) recovered() bool {
	return t.worked() > t.setbacks.workedBefore || time.Since(t.setbacks.began)-t.held.Idle() > recoveryTime
}

func (s *setbacks) begin(worked int64) { s.began, s.workedBefore = time.Now(), worked }

func (s *setbacks) end(err error, recovered bool) {
	if err == nil {
		*s = setbacks{}
		return
	}
	if recovered {
		s.inARow = 0
		// The same error counts even so: an index build can fail each time, with the stream committing all the while.
		if s.last == nil || s.last.Error() != err.Error() {
			s.strikes = 0
		}
	}
	if s.last, s.inARow = err, s.inARow+1; !cluster.Transient(err) {
		s.strikes++
	}
}

// permanent says that the last error has had its tries, and begins the count anew.
func (s *setbacks) permanent() bool {
	spent := s.strikes >= permanentAfter
	if spent {
		s.strikes = 0
	}
	return spent
}
