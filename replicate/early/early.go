// Package early asks a question before its answer is needed, so that several share a round trip.
package early

import "sync"

// Ask calls ask in the background. The function that it returns waits for the answer, and may be called any number of times, or never.
func Ask[T any](ask func() (T, error)) (await func() (T, error)) {
	await = sync.OnceValues(ask)
	go await() //nolint:errcheck // The caller gets the same result.
	return await
}

// Check is Ask for a question that has only an error to tell.
func Check(check func() error) (await func() error) {
	await = sync.OnceValue(check)
	go await() //nolint:errcheck // The caller gets the same result.
	return await
}
