// Sleeping on a word that processes share. std::atomic::wait will not do: it is private to one
// process and has no deadline.

#ifndef TENSORBROKER_SHM_OS_FUTEX_H_
#define TENSORBROKER_SHM_OS_FUTEX_H_

#include <atomic>
#include <cstdint>

#include "shm/os/clock.h"

namespace tensorbroker {

// Sleeps while `word` is `seen`. It may return early, so check the condition again. It
// gives 0 or the errno, which is EINTR after a signal's handler.
int FutexWait(std::atomic<uint32_t>& word, uint32_t seen, Deadline deadline);

void FutexWake(std::atomic<uint32_t>& word, int sleepers);

// Changes `word` and wakes all who sleep on it.
void FutexBump(std::atomic<uint32_t>& word);

// The kernel's part of a lock that inherits priority, whose word is its owner's thread id or 0.
// Where the kernel refuses that part, it is a lock that does not inherit. `self` is the caller's
// id.
void FutexLock(std::atomic<uint32_t>& word, uint32_t self);
void FutexUnlock(std::atomic<uint32_t>& word);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_FUTEX_H_
