#include "shm/service/boards.h"

#include <fcntl.h>

#include <algorithm>
#include <bit>

#include "shm/os/errors.h"
#include "shm/os/futex.h"
#include "shm/os/interruption.h"

namespace tensorbroker::service {
namespace {

struct flock ByteAt(uint64_t offset, int16_t type) {
  struct flock byte{};
  byte.l_type = type;
  byte.l_start = static_cast<off_t>(offset);
  byte.l_len = 1;
  return byte;
}

// For a word that has one writer.
void AddTo(std::atomic<uint64_t>& counter, uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace

void SharedBits::Drain(absl::FunctionRef<void(uint32_t)> visit) {
  for (uint32_t word = 0; word < words_.size(); ++word) {
    if (words_[word] == 0) continue;
    for (uint64_t bits = words_[word].exchange(0); bits != 0; bits &= bits - 1)
      visit(word * 64 + std::countr_zero(bits));
  }
}

absl::Status MarkPresent(int board_fd, uint64_t id) {
  struct flock byte = ByteAt(id, F_RDLCK);  // No other caller's lock can stand in its way.
  return fcntl(board_fd, F_OFD_SETLK, &byte) == 0 ? absl::OkStatus()
                                                  : SystemError("locking a service's board");
}

bool IsPresent(int board_fd, uint64_t id) {
  struct flock byte = ByteAt(id, F_WRLCK);
  return fcntl(board_fd, F_OFD_GETLK, &byte) != 0 || byte.l_type != F_UNLCK;
}

uint32_t Bell::Listen() {
  const uint32_t heard = rings_;
  ++listeners_;
  return heard;
}

void Bell::Sleep(uint32_t heard, Deadline deadline) {
  if (deadline != Deadline::At(0)) InterruptibleWait(rings_, heard, deadline);
  --listeners_;
}

void Bell::Ring() {
  if (listeners_ != 0) FutexBump(rings_);
}

bool ReplyHolder::TryTake(uint64_t block, uint64_t worker) {
  uint64_t free = FreeWord(block);
  return word_ == free && word_.compare_exchange_strong(free, worker << 2 | kWorker);
}

void ReplyHolder::Send(uint64_t worker, bool still_has) {
  word_.store(worker << 2 | kCaller | (still_has ? kWorker : 0), std::memory_order_release);
}

void ReplyHolder::Release(uint64_t holder, uint64_t block) {
  // The other holder can change the word once, so a third try would mean that it is broken.
  uint64_t word = word_;
  for (int tries = 0; tries < 2 && (word & holder) != 0; ++tries) {
    const uint64_t rest = word & ~holder;
    if (word_.compare_exchange_strong(word, (rest & 3) != 0 ? rest : FreeWord(block))) return;
  }
}

uint64_t ReplyHolder::worker() const {
  const uint64_t word = word_;
  return (word & 3) != 0 ? word >> 2 : 0;
}

bool ReplyHolder::Retire(uint64_t block) {
  uint64_t word = FreeWord(block);
  return word_.compare_exchange_strong(word, 0) || word == 0;
}

bool ReplyHolder::RetireAsCaller() {
  uint64_t word = word_ & ~kWorker;
  return word_.compare_exchange_strong(word, 0);
}

void CallCounters::Count(absl::StatusCode code, int64_t latency_ns) {
  AddTo(outcomes[std::min(static_cast<size_t>(code), kStatusCodes - 1)], 1);
  if (code != absl::StatusCode::kOk) return;
  const auto nanos = static_cast<uint64_t>(std::max<int64_t>(latency_ns, 1));
  AddTo(latencies[std::min<size_t>(std::bit_width((nanos - 1) / 1000), kBuckets - 1)], 1);
  AddTo(latency_sum_ns, nanos);
}

bool CallBoard::HasRoom(uint64_t position) {
  if (position < kQueueEntries) return true;
  const uint64_t oldest = position - kQueueEntries;
  uint64_t first = head;
  if (first > oldest) return true;
  if (slots[queue[oldest % kQueueEntries]].state == CallSlot::StateOf(CallSlot::kWaiting, oldest))
    return false;
  head.compare_exchange_strong(first, oldest + 1);
  return true;
}

void CallBoard::Post(uint64_t position, uint32_t slot) {
  slots[slot].state.store(CallSlot::StateOf(CallSlot::kWaiting, position),
                          std::memory_order_release);
  queue[position % kQueueEntries].store(slot, std::memory_order_release);
  tail = position + 1;
}

bool CallBoard::Withdraw(uint64_t position, uint32_t slot) {
  uint64_t waiting = CallSlot::StateOf(CallSlot::kWaiting, position);
  return slots[slot].state.compare_exchange_strong(waiting, 0);
}

std::optional<uint32_t> CallBoard::Take(uint64_t worker) {
  for (uint32_t tries = 0; tries < kQueueEntries; ++tries) {
    uint64_t position = head;
    const uint64_t end = tail;
    if (position >= end) break;
    if (end - position > kQueueEntries) continue;  // The head has moved since.
    const uint32_t slot = queue[position % kQueueEntries];
    uint64_t waiting = CallSlot::StateOf(CallSlot::kWaiting, position);
    const bool won = slots[slot].state.compare_exchange_strong(
        waiting, CallSlot::StateOf(CallSlot::kTaken, worker));
    head.compare_exchange_strong(position, position + 1);
    if (won) return slot;
  }
  return std::nullopt;
}

void CallBoard::Announce(uint32_t slot, uint64_t flags) {
  slots[slot].state |= flags;
  news.Set(slot);
  slots[slot].bell.Ring();
  bell.Ring();
}

}  // namespace tensorbroker::service
