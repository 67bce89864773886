package sweep

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/catalog"
	"pcsm/replicate/cluster"
	"pcsm/replicate/rawbson"
)

// memoryUnits stands for all that the workers may hold together, as that many bytes change during a pass.
const memoryUnits = 1 << 20

// weigh gives the share of memoryUnits for so many bytes.
func (p *pass) weigh(bytes int) int64 {
	return min(memoryUnits, int64(bytes)*memoryUnits/int64(p.Pace.Sweep.Bytes()))
}

// share is the most that a walker has in a transaction, but for one larger document.
func (p *pass) share() int { return p.Pace.Sweep.Bytes() * (1 + p.extraInFlight) / p.walkers() }

// stepBytes is less than the share, because replies are sized by a guess. It is larger where
// a commit takes long, and smaller elsewhere, for a quick handover.
func (p *pass) stepBytes() int {
	if p.largeSteps {
		return p.share() * 3 / 4
	}
	return p.share() / 2
}

// documentsIn guesses how many documents make a step of so many bytes.
func (p *pass) documentsIn(bytes int, collection *catalog.Collection) int {
	const unknownSize = 4 << 10
	size := unknownSize
	if collection.Count > 0 {
		size = max(1, int(collection.Size/collection.Count))
	}
	return max(1, min(p.Pace.Documents(), bytes/size))
}

// timed runs a read or a write of about so many bytes, where a whole step has full, and lets the pace learn from it.
// run returns the bytes that it turned out to take besides.
func (p *pass) timed(bytes, full int, run func() (more int, err error)) error {
	scale := func(bytes int) int { return bytes * p.Pace.Sweep.Bytes() / max(1, full) }
	foreseen := scale(bytes)
	step := p.Pace.Sweep.Begin(foreseen)
	more, err := run()
	step.Resize(foreseen + scale(more))
	step.End(err)
	return err
}

// runTimed also counts what a repair displaces, which can be far more than the source's documents.
func (s *step) runTimed(ctx context.Context) (over bool, err error) {
	err = s.timed(rawbson.Size(s.docs), s.stepBytes(), func() (_ int, err error) {
		over, err = s.run(ctx)
		return s.displacedBytes, err
	})
	return over, err
}

// next reads a reply that has been sized at full bytes. Only a slow one teaches anything: it takes a write to show that steps can grow.
func (p *pass) next(ctx context.Context, cursor *cluster.Cursor, full int) (docs []bson.Raw, err error) {
	step := p.Pace.Sweep.Begin(p.Pace.Sweep.Bytes())
	if docs, err = cursor.Next(ctx); err == nil {
		step.Resize(rawbson.Size(docs) * p.Pace.Sweep.Bytes() / max(1, full))
	}
	step.EndRead()
	return docs, err
}

// open sends a find to the source, whose first reply is timed as a whole step.
func (p *pass) open(ctx context.Context, collection *catalog.Collection, find cluster.Doc) (*cluster.Cursor, error) {
	defer p.Pace.Sweep.Begin(p.Pace.Sweep.Bytes()).EndRead()
	return p.source.Open(ctx, collection.SourceName.DB, find)
}
