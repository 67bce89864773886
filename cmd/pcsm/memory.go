package main

import (
	"os"
	"runtime/debug"
)

const (
	// Batches are bounded in bytes and hold few pointers, so collecting often is cheap. This is of the ballast too.
	heapGrowthPercent = 10
	// Only the largest documents reach the limit.
	softMemoryLimit = 176 << 20
	ballastBytes    = 256 << 20
)

// ballast is never touched, and so takes no memory. Go keeps free pages up to a tenth of the heap. Without
// the ballast, it would give each batch's buffers back to the system, and the next would fault them in again.
var ballast []byte

func tuneMemory() {
	if os.Getenv("GOMEMLIMIT") == "" && os.Getenv("GOGC") == "" {
		ballast = make([]byte, ballastBytes)
		debug.SetGCPercent(heapGrowthPercent)
		debug.SetMemoryLimit(int64(softMemoryLimit + len(ballast)))
	}
}
