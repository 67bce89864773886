// Package lease elects one writer among processes that share a MongoDB database.
//
// It does not guarantee that only one process believes it holds the lease: a
// frozen holder wakes up believing that it still does. It guarantees that such
// a process commits nothing through [Held.Commit] once a successor's
// [Held.Fence] has returned. Writes made outside Commit are not fenced.
//
// The rules, in order:
//
//  1. Acquiring is one conditional write, judged by the server's clock, that
//     raises the term. The term never falls.
//  2. The holder counts its deadline on its own monotonic clock, from before
//     it sent the request. Only a confirmed renewal moves it.
//  3. Fence stamps the term on every slot, also on those that only earlier
//     holders used, and kills the sessions recorded there until the stamp
//     holds. Only then may the holder read what it will build on. The sessions
//     of a released term may be killed earlier, and by any candidate.
//  4. Commit begins each transaction with a write to one slot, conditional on
//     the term. The stamp either waits for that transaction or defeats it.
//
// Renewals touch only the lease document and commits touch only slots, so the
// two never conflict.
package lease
