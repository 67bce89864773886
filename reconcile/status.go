package reconcile

import (
	"time"

	"pcsm/replicate/state"
)

// State is where a replication stands in its life.
type State = state.State

// The states, as Percona ClusterSync for MongoDB names them.
const (
	Idle       = state.Idle
	Running    = state.Running
	Paused     = state.Paused
	Finalizing = state.Finalizing
	Finalized  = state.Finalized
	Failed     = state.Failed
)

// States lists every State.
func States() []State {
	return []State{Idle, Running, Paused, Finalizing, Finalized, Failed}
}

// Role is an instance's part in its group.
type Role string

// Only the ACTIVE instance writes documents.
const (
	Active  Role = "ACTIVE"
	Standby Role = "STANDBY"
)

// Status is read from the target alone, so every instance reports the same.
// Its times are by the target's clock, except the source's cluster times.
type Status struct {
	OK    bool   `json:"ok"`
	Error string `json:"error,omitempty"`
	// GoOnWithout is the command that lets a failed replication go on without the collection that it has failed on.
	GoOnWithout string `json:"goOnWithout,omitempty"`
	State       State  `json:"state"`
	Info        string `json:"info"`
	// WaitingFor is absent while the replication moves, or has nothing to do.
	WaitingFor *WaitingFor `json:"waitingFor,omitempty"`
	// Level says that the target is as the source was at LastReplicatedOpTime.
	Level bool `json:"level"`
	// LagTimeSeconds does not count the delay.
	LagTimeSeconds       int64         `json:"lagTimeSeconds"`
	EventsRead           int64         `json:"eventsRead"`
	EventsApplied        int64         `json:"eventsApplied"`
	LastReplicatedOpTime *OpTime       `json:"lastReplicatedOpTime,omitempty"`
	InitialSync          *InitialSync  `json:"initialSync,omitempty"`
	Finalization         *Finalization `json:"finalization,omitempty"`
	DelaySeconds         int64         `json:"delaySeconds,omitzero"`
	// DelayWarning says that the source's oplog is short for the delay.
	DelayWarning string `json:"delayWarning,omitempty"`
	// PauseBefore is the time before which the replication is to pause, or with PausedBefore has.
	PauseBefore  *OpTime `json:"pauseBefore,omitempty"`
	PausedBefore bool    `json:"pausedBefore,omitzero"`
	// Differs says that a difference has been found, and that no repair or later verify has shown it to be gone.
	Differs        bool            `json:"differs"`
	PeriodicVerify *PeriodicVerify `json:"periodicVerify,omitempty"`
	// CanWrite says that applications may write to the target.
	CanWrite   bool        `json:"canWrite"`
	WriteBlock *WriteBlock `json:"writeBlock,omitempty"`
	// SourceWrites is known only to StatusWithSource. SourceUnchecked says that the source answered, but did not show them.
	SourceWrites    *SourceWrites `json:"sourceWrites,omitempty"`
	SourceUnchecked bool          `json:"sourceUnchecked,omitzero"`
	// Users is absent unless they are copied.
	Users *Users `json:"users,omitempty"`
	// Verification and Repair describe the latest of each, running or done.
	Verification *Sweep `json:"verification,omitempty"`
	Repair       *Sweep `json:"repair,omitempty"`
	// CollectionsLeft counts those that the clone, a verify or a repair has yet to finish, LargestLeft names some, and UnderWay those that it has begun.
	CollectionsLeft int      `json:"collectionsLeft,omitzero"`
	LargestLeft     []string `json:"largestLeft,omitempty"`
	UnderWay        []string `json:"underWay,omitempty"`
	// NotCopied names what the source has and pcsm leaves behind.
	NotCopied []string `json:"notCopied,omitempty"`
	// Translations say where a copy has another form than the source's, which the target no longer takes.
	Translations      []string `json:"translations,omitempty"`
	IncludeNamespaces []string `json:"includeNamespaces,omitempty"`
	ExcludeNamespaces []string `json:"excludeNamespaces,omitempty"`
	Renames           []string `json:"renames,omitempty"`
	Where             []string `json:"where,omitempty"`

	// Name is the replication's, and SourceName its source's replica-set name or cluster id.
	Name       string `json:"name,omitempty"`
	SourceName string `json:"sourceName,omitempty"`
	// Replications are those with a name. Only StatusWithSource of an instance without one has them.
	Replications []Status `json:"replications,omitempty"`
	// Share is set in the status of one share, and Shares in that of all together.
	Share  *Share   `json:"share,omitempty"`
	Shares []Status `json:"shares,omitempty"`
	// Unattended says that a share has work, and that nobody has been running it.
	Unattended bool `json:"unattended,omitzero"`

	// TargetName is the target's replica-set name or cluster id.
	TargetName string   `json:"targetName"`
	Lease      Lease    `json:"lease"`
	Members    []Member `json:"members"`
	// Hosts says when each of the most recently seen hosts last ran pcsm.
	Hosts []Host `json:"hosts,omitempty"`
	// LastSuccess is when an ACTIVE instance last found nothing wrong.
	LastSuccess time.Time `json:"lastSuccess,omitzero"`
	// OldestOplogEntry is as an ACTIVE instance last saw it.
	OldestOplogEntry time.Time `json:"oldestOplogEntry,omitzero"`
	Now              time.Time `json:"now"`

	publicError string
	// sealedTogether says that every share had all of a quiet source when it ended.
	sealedTogether bool
}

// WaitingFor is what keeps a replication from moving.
type WaitingFor struct {
	What string `json:"what"`
	// Error is that of the last run, if it met one.
	Error string    `json:"error,omitempty"`
	Since time.Time `json:"since,omitzero"`

	publicError string
}

// PeriodicVerify is how the comparison stands that runs make in their spare time.
type PeriodicVerify struct {
	// EverySeconds is zero for never.
	EverySeconds int64 `json:"everySeconds"`
	// LastCompletedAt is of any verify of everything. OverdueAt is two periods later.
	LastCompletedAt time.Time `json:"lastCompletedAt,omitzero"`
	OverdueAt       time.Time `json:"overdueAt,omitzero"`
	// Impossible says why the target cannot be compared.
	Impossible string `json:"impossible,omitempty"`
}

// WriteBlock is one that pcsm has set.
type WriteBlock struct {
	// Cluster is source or target. While a cutover has both blocked, it is the source.
	Cluster string    `json:"cluster"`
	Name    string    `json:"name"`
	Since   time.Time `json:"since"`
}

// Users counts the users and roles that are copied, and names the others with the reason.
type Users struct {
	Copied  int      `json:"copied"`
	LeftOut []string `json:"leftOut,omitempty"`
}

// Cutover is how one stands.
type Cutover struct {
	OpenedAt time.Time `json:"openedAt,omitzero"`
	// OutageSeconds is from the block until the target was open and any command had returned.
	OutageSeconds float64 `json:"outageSeconds,omitzero"`
	// Exec is pending, done or failed, if there is a command.
	Exec string `json:"exec,omitempty"`
}

// OpTime is a cluster time of the source.
type OpTime struct {
	TS      string    `json:"ts"`
	ISODate time.Time `json:"isoDate"`
}

// InitialSync is the clone's progress.
type InitialSync struct {
	// Completed says that the indexes are built too, and that the stream has caught up once.
	Completed               bool  `json:"completed"`
	CloneCompleted          bool  `json:"cloneCompleted"`
	EstimatedCloneSizeBytes int64 `json:"estimatedCloneSizeBytes"`
	ClonedSizeBytes         int64 `json:"clonedSizeBytes"`
	ClonedDocuments         int64 `json:"clonedDocuments"`
}

// Finalization is the progress of finalize.
type Finalization struct {
	Completed           bool                `json:"completed"`
	StartedAt           time.Time           `json:"startedAt"`
	CompletedAt         time.Time           `json:"completedAt,omitzero"`
	UnsuccessfulIndexes []UnsuccessfulIndex `json:"unsuccessfulIndexes,omitempty"`
	// Accepted says that a person has agreed to do without those.
	Accepted bool `json:"accepted,omitzero"`
	// Incomplete names collections whose clone or repair was cut short by a finalize without the source.
	Incomplete string   `json:"incomplete,omitempty"`
	Cutover    *Cutover `json:"cutover,omitempty"`
}

// UnsuccessfulIndex is an index that finalize could not make as the source has it.
type UnsuccessfulIndex struct {
	Namespace string `json:"namespace"`
	IndexName string `json:"indexName"`
	// Type is failed, or inconsistent if only some of the source's shards have it.
	Type   string       `json:"type"`
	Keys   ExtendedJSON `json:"keys"`
	Reason string       `json:"reason"`
}

// ExtendedJSON is a BSON value as relaxed Extended JSON text.
type ExtendedJSON string

// MarshalJSON embeds the text as it is.
func (e ExtendedJSON) MarshalJSON() ([]byte, error) { return []byte(e), nil }

// UnmarshalJSON keeps the text as it is.
func (e *ExtendedJSON) UnmarshalJSON(text []byte) error {
	*e = ExtendedJSON(text)
	return nil
}

// Sweep is the progress and result of a verify or a repair.
type Sweep struct {
	Completed bool `json:"completed"`
	// Periodic says that nobody waits for it, and Namespaces that it is only of those.
	Periodic   bool     `json:"periodic,omitzero"`
	Namespaces []string `json:"namespaces,omitempty"`
	// Error is why a verify was given up.
	Error          string    `json:"error,omitempty"`
	StartedAt      time.Time `json:"startedAt,omitzero"`
	CompletedAt    time.Time `json:"completedAt,omitzero"`
	EstimatedBytes int64     `json:"estimatedBytes"`
	Bytes          int64     `json:"bytes"`
	Documents      int64     `json:"documents"`
	// These count what verify found, or what repair changed.
	Missing   int64 `json:"missing"`
	Different int64 `json:"different"`
	Extra     int64 `json:"extra"`
	Catalog   int64 `json:"catalog"`
	// Unmendable counts the documents that a repair could not make equal.
	Unmendable int64 `json:"unmendable,omitzero"`
	// Saved counts the documents that a repair has copied to SavedIn, before it replaced or deleted them.
	Saved   int64  `json:"saved,omitzero"`
	SavedIn string `json:"savedIn,omitempty"`
	// Collections has those whose documents differ.
	Collections []CollectionTotals `json:"collections,omitempty"`
	// Differences lists the first hundred of them.
	Differences []Difference `json:"differences,omitempty"`

	publicError string
}

// CollectionTotals counts the documents of one collection that differ.
type CollectionTotals struct {
	Namespace string `json:"namespace"`
	Missing   int64  `json:"missing"`
	Different int64  `json:"different"`
	Extra     int64  `json:"extra"`
}

// Total is the number of differences of all kinds.
func (s Sweep) Total() int64 { return s.Missing + s.Different + s.Extra + s.Catalog + s.Unmendable }

// Difference is one way in which the target is, or was, unlike the source.
type Difference struct {
	Namespace string `json:"namespace"`
	// Kind is missing, different, extra or unmendable for a document, and otherwise catalog.
	Kind string       `json:"kind"`
	ID   ExtendedJSON `json:"_id,omitzero"`
	// Field is the path of the first that differs.
	Field  string `json:"field,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// Lease is the state of the election.
type Lease struct {
	// Holder is empty unless the lease is live.
	Holder    string    `json:"holder,omitempty"`
	Term      int64     `json:"term"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
	// Transitions counts the times an instance became ACTIVE or gave that up.
	Transitions int64 `json:"transitions"`
	// Failovers counts takeovers of a lease that was not released.
	Failovers int64 `json:"failovers"`
}

// Member is a live instance.
type Member struct {
	InstanceID    string    `json:"instanceId"`
	Host          string    `json:"host"`
	Port          int       `json:"port"`
	Role          Role      `json:"role"`
	LastHeartbeat time.Time `json:"lastHeartbeat"`
}

// Host is a machine or pod that has run pcsm.
type Host struct {
	Name     string    `json:"name"`
	LastSeen time.Time `json:"lastSeen"`
}

// Event is an entry of the history.
type Event struct {
	At time.Time `json:"at"`
	// Kind is acquired, failover, handover, released, deposed, invocation, state or applied.
	Kind       string `json:"kind"`
	InstanceID string `json:"instanceId"`
	Host       string `json:"host"`
	Term       int64  `json:"term"`
	Detail     string `json:"detail,omitempty"`
}

// Finding is one result of Check.
type Finding struct {
	// Severity is ok, warning or error. An error is something pcsm would refuse or fail on.
	Severity string `json:"severity"`
	Topic    string `json:"topic"`
	Message  string `json:"message"`
	Fix      string `json:"fix,omitempty"`
}
