// Package schema makes the target's collections, options, indexes and layout what the catalog says.
//
// Schema changes cannot be fenced by a transaction. Each is idempotent, is pinned to the
// target's UUID where the server allows it, and follows a check of the lease.
package schema

import (
	"context"
	"log/slog"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"

	"pcsm/lease"
	"pcsm/replicate/catalog"
	"pcsm/replicate/change"
	"pcsm/replicate/cluster"
)

// Editor changes the target's collections, and notes in their catalog entries what it has done.
// The caller commits those. After any error, the catalog must be loaded again.
type Editor struct {
	*catalog.Catalog
	// HeldBack says that the stream is kept behind the source on purpose.
	HeldBack bool
	// Save saves the documents of a target's collection that is about to be dropped, and may hold what pcsm did not write.
	Save func(context.Context, catalog.Listed) error
	// Repairing says that a collection is yet to be repaired, and Promoted that one belongs to the target's applications.
	Repairing func(*catalog.Collection) bool
	Promoted  func(catalog.Listed) bool
	// Claim makes a name of the target this replication's, unless it is another's.
	Claim func(context.Context, ...change.Namespace) error

	held      *lease.Held
	log       *slog.Logger
	arranging sync.Mutex
	builds    builds
}

// NewEditor is for the holder of the lease.
func NewEditor(known *catalog.Catalog, held *lease.Held, log *slog.Logger) *Editor {
	return &Editor{Catalog: known, held: held, log: log, builds: newBuilds()}
}

// alter makes one schema change on the target.
func (e *Editor) alter(ctx context.Context, db string, command cluster.Doc) error {
	if err := e.held.Check(ctx); err != nil {
		return err
	}
	_, err := e.Target.Run(e.held.Killable(ctx), db, command.Durable())
	return err
}

// pinned is a command that fails on any collection but the one with the UUID.
// The server offers that for neither views nor time series.
func pinned(name string, ns catalog.TargetName, uuid change.UUID) cluster.Doc {
	command := cluster.Command(name, ns.Name)
	if uuid == catalog.NoUUID || ns.Visible() != ns.Namespace {
		return command
	}
	return command.With(bson.M{"collectionUUID": uuid.Binary()})
}

// pinnedVisible is for the commands that take a time series by its own name, and not by that of its buckets.
func pinnedVisible(name string, ns catalog.TargetName, uuid change.UUID) cluster.Doc {
	if ns.Visible() != ns.Namespace {
		return cluster.Command(name, ns.Visible().Name)
	}
	return pinned(name, ns, uuid)
}

func (e *Editor) collMod(ctx context.Context, collection *catalog.Collection, fields bson.M) error {
	return e.alter(ctx, collection.TargetName().DB, pinnedVisible("collMod", collection.TargetName(), collection.Target).With(fields))
}
