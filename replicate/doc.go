// Package replicate is the work of a lease's holder: it applies the source's stream to the target,
// and between batches sweeps whatever is still to be cloned, verified or repaired.
//
// # Ordering rules
//
//  1. The holder fences before it reads what it will build on, and the source's history is proven before any event is applied.
//     A stream may be opened earlier, but is used only if it turns out to begin at the checkpoint, under the same plan.
//  2. Documents commit in one transaction with the record of them: a lane's position, or a task's next bound.
//     Nothing that has committed is replayed.
//  3. What cannot join a transaction is idempotent, follows a check of the lease, and is recorded afterwards.
//     Writes to capped collections are also recorded beforehand, because a successor must redo all of them.
//  4. The events of one document stay in one lane. How events are divided changes only when the lanes are aligned.
//     A lane may begin the next batch before the others have committed theirs, but never before it has committed its own.
//  5. A schema event is a batch of its own, so every earlier event has committed before it. Only a change on which
//     no write depends may be deferred until an index build has ended.
//  6. A sweep runs only while the target is consistent at a time T, and reads the source at T. So an event
//     meets either the version of a document that it was written against, or none.
//  7. What is learnt by asking the source shapes the target only once the stream has passed the time of the answer.
//  8. There is one way to recover, from a crash and from any error alike: drop the Engine, fence, and open another.
//
// # Words
//
//   - A run is one invocation of pcsm, and a term one holding of the lease.
//   - A pass is a holder's work from one fence to the next, or a sweep's at one cluster time.
//   - A copy is the target's collection for one of the source's.
//   - A slot is a fenced document with a session of its own, and so one transaction at a time.
//   - A batch is consecutive events of the stream. A lane is the share of it that one slot commits.
//   - A flight is a batch whose lanes are on their way.
//   - A slice is a span of a backlog that a stream of its own reads. The scout is the stream that finds where slices end.
//   - Lanes are aligned when all stand at one position. An epoch lasts from one such moment to the next.
//   - The target is consistent when it has exactly the events up to one cluster time. The status calls that level.
//   - A barrier is a schema event that waits for an index build, with the stream behind it.
//   - A sweep walks ranges of _id to clone, verify or repair. A task is what is left of one range, and a step one commit of it.
//   - Unsettled documents were read at no exact snapshot, and may be ahead of the stream until it passes a stored time.
//   - Unique and TTL behaviour is suspended on a copy until finalize, or until pcsm lets go of it.
//   - A sealed replication has ended its stream. A promoted collection has been finalized, and belongs to the target's applications.
//   - An adopted collection was the target's own, and is taken for a copy. The forward replication is the one that the way back turns round.
//   - A mark is a task for documents that may have come to match a query. A shared copy also has documents that are not the replication's.
//   - A share is the part of a replication's collections that one lease covers. A neighbour is another replication into the same target.
//   - Drift is a change to a copy that pcsm did not make.
//   - A generation names one replication, from its start to its reset.
package replicate
