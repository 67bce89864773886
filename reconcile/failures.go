package reconcile

// failures is a term's record of its failed passes.
type failures struct {
	last error
	// inARow counts them since work last went on, and permanent those that did not look transient.
	inARow, permanent int
}

// after returns the record with one more pass. recovered says that it got past whatever ended the one before.
// cutShort says that the end of the term is what ended it, so that it shows nothing else.
func (f failures) after(err error, recovered, cutShort bool) failures {
	switch {
	case cutShort && !recovered:
		return f
	case cutShort || err == nil:
		return failures{}
	case recovered:
		f.inARow = 0
		// The same error counts even so: an index build can fail each time, with the stream committing all the while.
		if f.last == nil || f.last.Error() != err.Error() {
			f.permanent = 0
		}
	}
	if f.last, f.inARow = err, f.inARow+1; !mayPass(err) {
		f.permanent++
	}
	return f
}
