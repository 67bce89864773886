package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"pcsm/replicate"
	"pcsm/replicate/checkpoint"
	"pcsm/replicate/cluster"
)

// format is the version of everything that pcsm stores in a target.
const format = 1

const desiredID = "replication"

// desired is what people have asked for. Commands change it without the lease.
type desired struct {
	Format int `bson:"format"`
	// Revision rises with every change. It is zero on a target that has never had state.
	Revision int64 `bson:"revision"`
	// Observed is the latest revision that a holder has taken up.
	Observed int64 `bson:"observed"`
	State    State `bson:"state"`
	// Error is the cause of the failed state, or of a finalize that was called off.
	Error string `bson:"error,omitempty"`
	// PublicError is as much of its beginning as quotes no document.
	PublicError string `bson:"publicError,omitempty"`

	SourceID      string `bson:"sourceId"`
	SourceName    string `bson:"sourceName"`
	SourceSharded bool   `bson:"sourceSharded"`
	// SourceIsCopy says that the source was itself an unfinalized copy, as of the checkpoint.
	SourceIsCopy       bool           `bson:"sourceIsCopy,omitempty"`
	Plan               replicate.Plan `bson:"plan"`
	PauseOnInitialSync bool           `bson:"pauseOnInitialSync"`
	Finalize           *finalizing    `bson:"finalize,omitempty"`
}

// enter changes the state, for a cause or for none.
func (d *desired) enter(state State, cause error) {
	d.State, d.Error, d.PublicError = state, "", ""
	if cause != nil {
		d.Error, d.PublicError = cause.Error(), cluster.PublicText(cause)
	}
}

// finalizing is a request to finalize.
type finalizing struct {
	ID string `bson:"id"`
	// Goal is the source's time when it was found quiet.
	Goal          bson.Timestamp `bson:"goal"`
	Force         bool           `bson:"force"`
	WithoutSource bool           `bson:"withoutSource"`
	StartedAt     time.Time      `bson:"startedAt"`
	CompletedAt   time.Time      `bson:"completedAt,omitempty"`
}

var errForeignState = refuse("the target's percona_clustersync_mongodb database holds state of a format that this pcsm "+
	"does not know, from another program or a later release; if that replication is over, run `pcsm reset`", "")

func (c *clusters) desires() *mongo.Collection { return c.target.State().Collection(desiredID) }

func (c *clusters) readDesired(ctx context.Context) (desired, error) {
	d := desired{State: Idle}
	raw, err := c.desires().FindOne(ctx, bson.M{"_id": desiredID}).Raw()
	if errors.Is(err, mongo.ErrNoDocuments) {
		return d, nil
	}
	if err != nil {
		return d, fmt.Errorf("read the target's state: %w", err)
	}
	if bson.Unmarshal(raw, &d) != nil || d.Format != format {
		return d, errForeignState
	}
	return d, nil
}

// readCheckpoint returns the checkpoint of d's replication, which is empty if that has not begun.
func (c *clusters) readCheckpoint(ctx context.Context, d desired) (replicate.Progress, error) {
	stored, err := checkpoint.Load(ctx, c.target.State())
	if errors.Is(err, checkpoint.ErrForeign) {
		err = errForeignState
	}
	progress := replicate.Progress{Plan: d.Plan, Checkpoint: stored}
	if err == nil && !progress.Begun() {
		progress.Checkpoint = &checkpoint.Checkpoint{}
	}
	return progress, err
}

// errUnchanged lets an edit say that all is as it should be already.
var errUnchanged = errors.New("unchanged")

// amend applies edit to the desired state, again if someone else changes that meanwhile.
func (c *clusters) amend(ctx context.Context, edit func(*desired) error) error {
	for {
		d, err := c.readDesired(ctx)
		if err != nil {
			return err
		}
		seen, before := d.Revision, d.State
		if err := edit(&d); errors.Is(err, errUnchanged) {
			return nil
		} else if err != nil {
			return err
		}
		written, err := c.writeDesired(ctx, seen, d)
		if err != nil {
			return fmt.Errorf("write the target's state: %w", err)
		}
		if written {
			if d.State != before && mongo.SessionFromContext(ctx) == nil {
				c.election.Record(ctx, "state", 0, string(d.State))
			}
			return nil
		}
	}
}

func (c *clusters) writeDesired(ctx context.Context, seen int64, d desired) (bool, error) {
	d.Format, d.Revision = format, seen+1
	// The upsert inserts only the first revision: for a later one it meets the _id.
	_, err := c.desires().ReplaceOne(ctx, bson.M{"_id": desiredID, "revision": seen}, d, options.Replace().SetUpsert(true))
	if mongo.IsDuplicateKeyError(err) && mongo.SessionFromContext(ctx) == nil {
		return false, nil
	}
	return err == nil, err
}

// targetTime is the clock by which the state is dated.
func (c *clusters) targetTime(ctx context.Context) (time.Time, error) {
	var hello struct {
		LocalTime time.Time `bson:"localTime"`
	}
	err := c.target.Client.Database("admin").RunCommand(ctx, bson.M{"hello": 1}).Decode(&hello)
	return hello.LocalTime, err
}
