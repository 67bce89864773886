package reconcile

import (
	"slices"

	"pcsm/replicate/cluster"
)

const (
	failedIndex = "failed"
	withheld    = "… (the rest may quote documents: it takes the API's token, or `pcsm status`)"
)

// Public is the status without anything that may come from a user's documents.
func (s Status) Public() Status {
	if s.Error != "" && s.Error != s.publicError {
		s.Error = s.publicError + withheld
	}
	s.Verification, s.Repair = s.Verification.public(), s.Repair.public()
	if s.Finalization != nil {
		s.Finalization = new(*s.Finalization)
		indexes := slices.Clone(s.Finalization.UnsuccessfulIndexes)
		for n := range indexes {
			if indexes[n].Type == failedIndex {
				indexes[n].Reason = "the target refused it" + withheld
			}
		}
		s.Finalization.UnsuccessfulIndexes = indexes
	}
	return s
}

func (s *Sweep) public() *Sweep {
	if s == nil {
		return nil
	}
	public := *s
	public.Differences = slices.Clone(s.Differences)
	for n := range public.Differences {
		public.Differences[n].ID = ""
	}
	return &public
}

// PublicError is an error's text without anything that may come from a user's documents.
func PublicError(err error) string {
	if text := cluster.PublicText(err); text != err.Error() {
		return text + withheld
	}
	return err.Error()
}
