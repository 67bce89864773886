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
	if s.Error = withhold(s.Error, s.publicError); s.WaitingFor != nil {
		s.WaitingFor = new(*s.WaitingFor)
		s.WaitingFor.Error = withhold(s.WaitingFor.Error, s.WaitingFor.publicError)
	}
	s.Verification, s.Repair = s.Verification.public(), s.Repair.public()
	s.Where, s.Shares = nil, slices.Clone(s.Shares)
	for n, share := range s.Shares {
		s.Shares[n] = share.Public()
	}
	if s.Users != nil {
		s.Users = &Users{Copied: s.Users.Copied}
	}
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
	public.Error = withhold(s.Error, s.publicError)
	public.Differences = slices.Clone(s.Differences)
	for n := range public.Differences {
		public.Differences[n].ID, public.Differences[n].Field = "", ""
	}
	return &public
}

// PublicError is an error's text without anything that may come from a user's documents.
func PublicError(err error) string { return withhold(err.Error(), cluster.PublicText(err)) }

func withhold(text, public string) string {
	if text == public {
		return text
	}
	return public + withheld
}
