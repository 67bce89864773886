package state

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/replicate/continuity"
)

// Cutover makes a request to finalize one that blocks the source, and opens the target before the slow work.
type Cutover struct {
	// Attended says that only the run that asked may carry it out. Any other calls it off, unless the stream is sealed.
	Attended  bool          `bson:"attended"`
	MaxOutage time.Duration `bson:"maxOutage"`
	// Closing says that the source may be blocked, and that the target's indexes may refuse duplicates.
	// Whoever finds that with the stream not sealed undoes both.
	Closing bool `bson:"closing"`
	// Closed tells the other shares that any block is in place.
	Closed bool `bson:"closed,omitempty"`
	// Session is the source's that sends the block. To kill it keeps a late block from landing after the undo.
	Session  bson.Raw      `bson:"session,omitempty"`
	OpenedAt time.Time     `bson:"openedAt,omitempty"`
	Outage   time.Duration `bson:"outage"`
	Exec     ExecOutcome   `bson:"exec,omitempty"`
}

// ExecOutcome is how a cutover's command stands. The command itself is never stored: no other process may run it.
type ExecOutcome string

// A cutover without a command has none of these.
const (
	ExecPending ExecOutcome = "pending"
	ExecDone    ExecOutcome = "done"
	ExecFailed  ExecOutcome = "failed"
)

// WriteBlock is one that pcsm has set, or may have. It is recorded before it is set, and forgotten after it is lifted.
type WriteBlock struct {
	ClusterID   string    `bson:"clusterId"`
	ClusterName string    `bson:"clusterName"`
	Since       time.Time `bson:"since"`
	// Pending says that a target's is yet to be set.
	Pending bool `bson:"pending,omitempty"`
}

// Cutover is that of the request to finalize, or nil.
func (r *Replication) Cutover() *Cutover {
	if r.Finalize == nil {
		return nil
	}
	return r.Finalize.Cutover
}

// Closing says that a cutover has begun its outage. The checkpoint says whether that has ended.
func (r *Replication) Closing() bool { return r.Cutover() != nil && r.Cutover().Closing }

// BlockedByCutover says that the source's block is this cutover's own to lift, should it be undone.
func (r *Replication) BlockedByCutover() bool {
	return r.Closing() && r.Cutover().Session != nil && r.SourceBlock != nil
}

// Promotion is where the way back begins. Its times are the target's.
type Promotion struct {
	// From is about when the replication last wrote. Up to Unsettled, the target's stream may repeat the last of those writes.
	From      bson.Timestamp      `bson:"from"`
	Unsettled bson.Timestamp      `bson:"unsettled"`
	Evidence  continuity.Evidence `bson:"evidence"`
}
