package state

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// State is where a replication stands in its life.
type State string

// The states, as Percona ClusterSync for MongoDB names them.
const (
	Idle       State = "idle"
	Running    State = "running"
	Paused     State = "paused"
	Finalizing State = "finalizing"
	Finalized  State = "finalized"
	Failed     State = "failed"
)

// Replication is the desired state: what people have asked for. Commands change it without the lease.
type Replication struct {
	Format int `bson:"format"`
	// Features are what a release must have to work on this replication.
	Features []string `bson:"features,omitempty"`
	// HasNeighbours says that a replication with a name has begun beside this one.
	HasNeighbours bool `bson:"hasNeighbours,omitempty"`
	// Revision rises with every change. It is zero on a target that has never had state.
	Revision int64 `bson:"revision"`
	// Observed is the latest revision that a holder has taken up.
	Observed int64 `bson:"observed"`
	State    State `bson:"state"`
	// Failure is the cause of the failed state, or of a finalize that was called off.
	Failure Failure `bson:",inline"`

	SourceID      string `bson:"sourceId"`
	SourceName    string `bson:"sourceName"`
	SourceSharded bool   `bson:"sourceSharded"`
	// SourceIsCopy says that the source was itself an unfinalized copy, as of the checkpoint.
	SourceIsCopy       bool             `bson:"sourceIsCopy,omitempty"`
	Plan               Plan             `bson:"plan"`
	PauseOnInitialSync bool             `bson:"pauseOnInitialSync"`
	Finalize           *FinalizeRequest `bson:"finalize,omitempty"`
	// SourceBlock is a cutover's. TargetBlock lasts until the target opens. Both outlast a reset that does not lift them.
	SourceBlock *WriteBlock `bson:"sourceBlock,omitempty"`
	TargetBlock *WriteBlock `bson:"targetBlock,omitempty"`
	// FirstShareBlocks says that the replication's first share has a TargetBlock, which this one must write through.
	FirstShareBlocks bool `bson:"firstShareBlocks,omitempty"`
	// Outcomes has the latest request of each kind that ended undone. Whoever waits for it may not be the holder.
	Outcomes map[RequestKind]Outcome `bson:"outcomes,omitempty"`

	Unknown unknownFields `bson:",inline"`
}

// unknownFields keeps what a later release has added.
type unknownFields = map[string]bson.RawValue

// Failure is an error as it is stored.
type Failure struct {
	Error string `bson:"error,omitempty"`
	// PublicError is as much of its beginning as quotes no document.
	PublicError string `bson:"publicError,omitempty"`
	// Drift says that the target was found to differ from the source.
	Drift bool `bson:"drift,omitempty"`
	// Namespace is the collection that it belongs to, if it does to one.
	Namespace change.Namespace `bson:"namespace,omitempty"`
}

// FailureOf is empty for a nil error.
func FailureOf(err error) Failure {
	if err == nil {
		return Failure{}
	}
	fault, _ := errors.AsType[catalog.Fault](err)
	return Failure{Error: err.Error(), PublicError: cluster.PublicText(err), Drift: errors.Is(err, catalog.ErrDrift), Namespace: fault.Namespace}
}

// Quoted is the part of the error that may come from a user's documents.
func (f Failure) Quoted() string { return strings.TrimPrefix(f.Error, f.PublicError) }

// RequestKind names what can be asked for and then given up.
type RequestKind string

// A repair is not among them: if it cannot go on, the replication fails.
const (
	ToVerify   RequestKind = "verify"
	ToFinalize RequestKind = "finalize"
)

// Outcome says why a request ended undone.
type Outcome struct {
	Request string  `bson:"request"`
	Failure Failure `bson:",inline"`
}

// FinalizeRequest is a request to finalize.
type FinalizeRequest struct {
	ID string `bson:"id"`
	// Goal is the source's time when it was found quiet, or when a cutover was asked for.
	Goal          bson.Timestamp `bson:"goal"`
	Force         bool           `bson:"force"`
	WithoutSource bool           `bson:"withoutSource"`
	// Drift says that the replication had failed for that.
	Drift       bool      `bson:"drift,omitempty"`
	StartedAt   time.Time `bson:"startedAt"`
	CompletedAt time.Time `bson:"completedAt,omitempty"`
	// Accepted says that a person has agreed to do without the indexes that could not be restored.
	Accepted bool     `bson:"accepted,omitempty"`
	Cutover  *Cutover `bson:"cutover,omitempty"`
	// Stage is how far a share other than the first has come.
	Stage Stage `bson:"stage,omitempty"`
}

// Stage is a step by which the shares of a replication end together.
type Stage int

const (
	// Prepared has done all that can come before a cutover's outage.
	Prepared Stage = iota + 1
	// Ready has every write. It can no longer call the request off, and waits for the first share to seal its stream or not.
	Ready
)

// UnderWay says that the replication has been started, and not finalized.
func (r *Replication) UnderWay() bool { return r.State != Idle && r.State != Finalized }

// TargetMayBeBlocked says that pcsm has a record of a block there.
func (r *Replication) TargetMayBeBlocked() bool { return r.TargetBlock != nil || r.FirstShareBlocks }

// ForShare returns the desired state with which another share begins, after its own earlier replications.
func (r *Replication) ForShare(index int, earlier []Past) Replication {
	share := Replication{
		State: Running, SourceID: r.SourceID, SourceName: r.SourceName, SourceSharded: r.SourceSharded, SourceIsCopy: r.SourceIsCopy,
		Plan: r.Plan, PauseOnInitialSync: r.PauseOnInitialSync, FirstShareBlocks: r.TargetBlock != nil,
	}
	share.Plan.Selection.Share.Index, share.Plan.Earlier = index, earlier
	return share
}

// Enter changes the state, for a cause or for none.
func (r *Replication) Enter(state State, cause error) { r.State, r.Failure = state, FailureOf(cause) }

// AskToVerify replaces any earlier request, and its outcome.
func (r *Replication) AskToVerify(request Request) {
	if r.Plan.Verify = request; request.Whole() {
		r.Plan.VerifyAskedAt = request.At
	}
	delete(r.Outcomes, ToVerify)
}

// AskToFinalize replaces any earlier request, and its outcome.
func (r *Replication) AskToFinalize(request FinalizeRequest) {
	r.Enter(Finalizing, nil)
	r.Finalize = &request
	if !request.WithoutSource {
		r.Plan.Before, r.Plan.PausedBefore = bson.Timestamp{}, false
	}
	delete(r.Outcomes, ToFinalize)
}

// GiveUpVerify withdraws the request, and keeps the cause.
func (r *Replication) GiveUpVerify(cause error) {
	r.record(ToVerify, r.Plan.Verify.ID, cause)
	r.Plan.Verify = Request{}
}

// CallOffFinalize goes back to running, and keeps the cause.
func (r *Replication) CallOffFinalize(cause error) {
	r.record(ToFinalize, r.Finalize.ID, cause)
	r.Enter(Running, cause)
	r.Finalize = nil
}

func (r *Replication) record(kind RequestKind, request string, cause error) {
	if r.Outcomes == nil {
		r.Outcomes = map[RequestKind]Outcome{}
	}
	r.Outcomes[kind] = Outcome{Request: request, Failure: FailureOf(cause)}
}

// Read returns the desired state, which is idle on a target that has never had any.
func (s Store) Read(ctx context.Context) (Replication, error) {
	raw, err := s.findOne[bson.Raw](ctx, replicationStore, bson.M{"_id": replicationStore})
	if err != nil {
		return Replication{Format: Format, State: Idle}, err
	}
	return decodeReplication(raw)
}

func decodeReplication(raw bson.Raw) (Replication, error) {
	if raw == nil {
		return Replication{Format: Format, State: Idle}, nil
	}
	r := Replication{State: Idle}
	if format, _ := raw.Lookup("format").AsInt64OK(); format > Format {
		return r, fmt.Errorf("%w: its state has format %d, and this release knows up to %d", ErrLaterRelease, format, Format)
	}
	if bson.Unmarshal(raw, &r) != nil || r.Format < oldestFormat {
		return Replication{State: Idle}, ErrForeign
	}
	if unknown := r.unknownFeatures(); len(unknown) > 0 {
		return Replication{State: Idle}, fmt.Errorf("%w: this one lacks the feature %q", ErrLaterRelease, strings.Join(unknown, ", "))
	}
	return r, nil
}

// ErrUnchanged lets an edit say that all is as it should be already.
var ErrUnchanged = errors.New("unchanged")

// Amend applies edit to the desired state, again if someone else changes that meanwhile.
// It returns the state that was entered, or "" if that has not changed.
func (s Store) Amend(ctx context.Context, edit func(*Replication) error) (entered State, err error) {
	for {
		before, err := s.Read(ctx)
		if err != nil {
			return "", err
		}
		after := before
		if err := edit(&after); errors.Is(err, ErrUnchanged) {
			return "", nil
		} else if err != nil {
			return "", err
		}
		if err := s.checkOldHolderCanObey(ctx, before, after); err != nil {
			return "", err
		}
		switch err = s.replace(ctx, before, &after); {
		case mongo.IsDuplicateKeyError(err) && mongo.SessionFromContext(ctx) == nil:
		case mongo.IsDuplicateKeyError(err):
			return "", cluster.Unavailable("the desired state changed meanwhile")
		case err != nil:
			return "", fmt.Errorf("write the target's state: %w", err)
		case after.State == before.State:
			return "", nil
		default:
			return after.State, nil
		}
	}
}

func (s Store) replace(ctx context.Context, before Replication, after *Replication) error {
	after.Format, after.Revision, after.Features = before.Format, before.Revision+1, after.requiredFeatures()
	// The upsert inserts only the first revision: for a later one it meets the _id.
	_, err := s.collection(replicationStore).ReplaceOne(ctx,
		bson.M{"_id": replicationStore, "revision": before.Revision}, after, options.Replace().SetUpsert(true))
	return err
}

// Create stores the first desired state of a target on which nobody has ever fenced, in one round trip. It says whether nobody came first.
func (s Store) Create(ctx context.Context, first *Replication) (bool, error) {
	first.Observed = 1
	err := s.replace(ctx, Replication{Format: Format}, first)
	if err != nil && !mongo.IsDuplicateKeyError(err) {
		return false, fmt.Errorf("write the target's state: %w", err)
	}
	return err == nil, nil
}

// Observe records that a holder has taken a revision up.
func (s Store) Observe(ctx context.Context, revision int64) error {
	_, err := s.collection(replicationStore).UpdateByID(ctx, replicationStore, bson.M{"$max": bson.M{"observed": revision}})
	return err
}

// Overwrite puts an idle replication in the place of one that is Unreadable. The revision goes on rising.
func (s Store) Overwrite(ctx context.Context) error {
	revision := bson.M{"$convert": bson.M{"input": "$revision", "to": "long", "onError": 0, "onNull": 0}}
	idle := bson.M{"_id": replicationStore, "format": Format, "state": Idle, "revision": bson.M{"$add": bson.A{revision, 1}}}
	if _, err := s.collection(replicationStore).UpdateByID(ctx, replicationStore, bson.A{bson.M{"$replaceWith": idle}}); err != nil {
		return fmt.Errorf("write the target's state: %w", err)
	}
	return nil
}
