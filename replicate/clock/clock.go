// Package clock does arithmetic on cluster times, and waits on this process's own time.
package clock

import (
	"context"
	"fmt"
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// JustBefore is the latest cluster time before t.
func JustBefore(t bson.Timestamp) bson.Timestamp {
	if t.I == 0 {
		return bson.Timestamp{T: t.T - 1, I: math.MaxUint32}
	}
	return bson.Timestamp{T: t.T, I: t.I - 1}
}

// JustAfter is the earliest cluster time after t.
func JustAfter(t bson.Timestamp) bson.Timestamp {
	if t.I == math.MaxUint32 {
		return bson.Timestamp{T: t.T + 1}
	}
	return bson.Timestamp{T: t.T, I: t.I + 1}
}

// Latest is the later of two cluster times.
func Latest(a, b bson.Timestamp) bson.Timestamp {
	if a.After(b) {
		return a
	}
	return b
}

// Sleep waits on this process's clock, and returns early if ctx ends.
func Sleep(ctx context.Context, wait time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(wait):
	}
}

// Ago is the latest cluster time that is sure to be a duration older than t, by a clock of whole seconds.
func Ago(t bson.Timestamp, duration time.Duration) bson.Timestamp {
	return JustBefore(bson.Timestamp{T: uint32(max(1, int64(t.T)-int64(duration.Seconds())))})
}

// Text writes a cluster time as T.I.
func Text(t bson.Timestamp) string { return fmt.Sprintf("%d.%d", t.T, t.I) }

// Date is the second of a cluster time.
func Date(t bson.Timestamp) time.Time { return time.Unix(int64(t.T), 0).UTC() }
