package invoke

import (
	"encoding/json"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Status is the output of `pcsm status --json`, declared apart from pcsm's own
// type so that a renamed field breaks the tests as it would a user's script.
// Each field matches the JSON name that differs from it only in case.
type Status struct {
	OK                    bool
	Error                 string
	State                 string
	Info                  string
	Level                 bool
	LagTimeSeconds        int64
	EventsRead            int64
	EventsApplied         int64
	LastReplicatedOpTime  OpTime
	InitialSync           InitialSync
	Finalization          Finalization
	Verification, Repair  Sweep
	NotCopied             []string
	Translations          []string
	DelaySeconds          int64
	DelayWarning          string
	PausedBefore, Differs bool
	PeriodicVerify        struct {
		LastCompletedAt time.Time
		Impossible      string
	}
	CollectionsLeft      int
	LargestLeft          []string
	UnderWay             []string
	GoOnWithout          string
	IncludeNamespaces    []string
	ExcludeNamespaces    []string
	Renames, Where       []string
	Name, SourceName     string
	Replications, Shares []Status
	Share                struct{ Index, Count int }
	Unattended           bool
	TargetName           string
	Lease                Lease
	Members              []Member
	LastSuccess          time.Time
	WaitingFor           *WaitingFor
	CanWrite             bool
	WriteBlock           *WriteBlock
	SourceWrites         *SourceWrites
	Users                *Users
}

// WriteBlock is one that pcsm has set.
type WriteBlock struct {
	Cluster, Name string
	Since         time.Time
}

// SourceWrites are those that an old source has taken.
type SourceWrites struct {
	Count      int64
	Namespaces map[string]int64
}

// Users says how their copy stands.
type Users struct {
	Copied  int
	LeftOut []string
}

// WaitingFor is what holds up a replication that has work to do.
type WaitingFor struct {
	What, Error string
	Since       time.Time
}

// OpTime is a cluster time of the source.
type OpTime struct {
	TS      ClusterTime
	ISODate time.Time
}

// ClusterTime is a timestamp that the status writes as "T.I".
type ClusterTime struct{ bson.Timestamp }

// UnmarshalText parses "T.I".
func (c *ClusterTime) UnmarshalText(text []byte) error {
	_, err := fmt.Sscanf(string(text), "%d.%d", &c.T, &c.I)
	return err
}

// InitialSync is the clone's progress.
type InitialSync struct {
	Completed, CloneCompleted bool
	EstimatedCloneSizeBytes   int64
	ClonedSizeBytes           int64
	ClonedDocuments           int64
}

// Finalization is the progress of finalize.
type Finalization struct {
	Completed              bool
	StartedAt, CompletedAt time.Time
	Cutover                struct {
		OutageSeconds float64
		Exec          string
	}
	UnsuccessfulIndexes []struct {
		Namespace, IndexName, Type, Reason string
		Keys                               json.RawMessage
	}
}

// Sweep is the progress and result of a verify or a repair.
type Sweep struct {
	Completed                          bool
	Documents                          int64
	Missing, Different, Extra, Catalog int64
	Unmendable, Saved                  int64
	Error                              string
	SavedIn                            string
	Periodic                           bool
	Bytes                              int64
	Collections                        []struct {
		Namespace                 string
		Missing, Different, Extra int64
	}
	Differences []struct {
		Field                   string
		Namespace, Kind, Detail string
		ID                      json.RawMessage `json:"_id"`
	}
}

// Lease is the state of the election.
type Lease struct {
	Holder                       string
	Term, Transitions, Failovers int64
	ExpiresAt                    time.Time
}

// Member is a live instance.
type Member struct {
	InstanceID, Host, Role string
	Port                   int
	LastHeartbeat          time.Time
}
