package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"
)

// Server error codes that pcsm acts on.
const (
	Unauthorized            = 13
	AuthenticationFailed    = 18
	NamespaceNotFound       = 26
	IndexNotFound           = 27
	NamespaceExists         = 48
	CappedPositionLost      = 136
	NotOnViews              = 166
	QueryPlanKilled         = 175
	KeyNotFound             = 211
	SnapshotTooOld          = 239
	SnapshotUnavailable     = 246
	StaleChunkHistory       = 250
	MigrationConflict       = 272
	IndexBuildAborted       = 276
	NoPrepareWithArbiters   = 148
	ChangeStreamFatalError  = 280
	ChangeStreamHistoryLost = 286
	CollectionUUIDMismatch  = 361
	UserWritesBlocked       = 371
	DuplicateKey            = 11000
)

// ErrUnavailable marks a condition that passes by itself, where the driver has no error for it.
var ErrUnavailable = errors.New("not available for now")

// Unavailable is ErrUnavailable in other words.
type Unavailable string

func (u Unavailable) Error() string { return string(u) }
func (u Unavailable) Unwrap() error { return ErrUnavailable }

// HasCode says whether a server answered with one of the codes.
func HasCode(err error, codes ...int) bool {
	if server, ok := errors.AsType[mongo.ServerError](err); ok {
		return slices.ContainsFunc(codes, server.HasErrorCode)
	}
	var raw driver.Error
	return errors.As(err, &raw) && slices.Contains(codes, int(raw.Code))
}

// Denied says that the credentials are wrong or lack a privilege.
func Denied(err error) bool { return HasCode(err, Unauthorized, AuthenticationFailed) }

// TooLargeForCache says that a smaller transaction may succeed.
func TooLargeForCache(err error) bool {
	const transactionTooLarge, temporarilyUnavailable, transactionTooLargeForCache = 257, 365, 388
	return HasCode(err, transactionTooLarge, temporarilyUnavailable, transactionTooLargeForCache) ||
		err != nil && strings.Contains(err.Error(), "oldest pinned transaction ID") // 8.3 has only this of the earlier wording.
}

// Transient says that the same work may succeed later without anyone's help.
func Transient(err error) bool {
	if Denied(err) {
		return false
	}
	return errors.Is(err, ErrUnavailable) || errors.Is(err, context.Canceled) || mongo.IsTimeout(err) ||
		disconnected(err) || unacknowledged(err) || labeledTransient(err) || TooLargeForCache(err) || HasCode(err, transientCodes...)
}

func wraps[T error](err error) bool {
	_, found := errors.AsType[T](err)
	return found
}

func disconnected(err error) bool {
	// One operation's lost connection clears the pool, which fails the others with an error that wraps nothing.
	var cleared driver.RetryablePoolError
	raw, _ := errors.AsType[driver.Error](err)
	return mongo.IsNetworkError(err) || raw.NetworkError() || errors.As(err, &cleared) ||
		errors.Is(err, io.EOF) || errors.Is(err, mongo.ErrClientDisconnected) || errors.Is(err, topology.ErrServerClosed) ||
		wraps[net.Error](err) || wraps[topology.ConnectionError](err) || wraps[topology.ServerSelectionError](err) || wraps[topology.PoolError](err)
}

// unacknowledged says that a write was made, but that a majority may not have it.
func unacknowledged(err error) bool {
	write, _ := errors.AsType[mongo.WriteException](err)
	bulk, _ := errors.AsType[mongo.BulkWriteException](err)
	raw, _ := errors.AsType[driver.WriteCommandError](err)
	return write.WriteConcernError != nil || bulk.WriteConcernError != nil || raw.WriteConcernError != nil
}

func labeledTransient(err error) bool {
	labeled, found := errors.AsType[mongo.LabeledError](err)
	return found && slices.ContainsFunc(transientLabels, labeled.HasErrorLabel)
}

var transientLabels = []string{
	"TransientTransactionError", "UnknownTransactionCommitResult", "RetryableWriteError",
	"ResumableChangeStreamError", "SystemOverloadedError",
}

var transientCodes = []int{
	6, 7, 89, 202, 9001, // the network between servers
	91, 189, 10107, 11600, 11602, 13435, 13436, 133, 134, // elections and shutdowns
	24, 46, 50, 64, 112, 262, 290, 509, // locks, conflicts, and limits of time and of open transactions
	43, 237, 11601, 225, 251, 279, QueryPlanKilled, // killed cursors, sessions and transactions
	63, 117, 150, 234, 249, 13388, SnapshotUnavailable, StaleChunkHistory, MigrationConflict, // stale routing
	IndexBuildAborted, 12586, 12587, // index builds
	UserWritesBlocked,
}

// commandFailure says which command failed on which side.
type commandFailure struct {
	side, command string
	cause         error
}

func (c *Cluster) blame(command string, err error) error {
	if err == nil {
		return nil
	}
	return &commandFailure{side: c.Side, command: command, cause: err}
}

func (f *commandFailure) Unwrap() error { return f.cause }

func (f *commandFailure) Error() string {
	// The server's text for this quotes the whole command, with the user's documents in it.
	if HasCode(f.cause, Unauthorized) {
		roles := Roles(f.side)
		if f.command == "setUserWriteBlockMode" && f.side == "target" {
			roles = "backup or restore"
		}
		return fmt.Sprintf("the %s's user lacks the privilege to run %s: it needs the roles %s", f.side, f.command, roles)
	}
	return fmt.Sprintf("%s on the %s: %s", f.command, f.side, Abridge(f.cause.Error()))
}

// Abridge cuts a server's message, which may quote a value of any size.
func Abridge(message string) string {
	const longest = 1000
	if len(message) <= longest {
		return message
	}
	return strings.ToValidUTF8(message[:longest], "") + "…"
}
