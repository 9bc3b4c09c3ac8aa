// What one end's last call on a channel touched, which the next is likely to touch again.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_LAST_CALL_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_LAST_CALL_H_

#include <atomic>

#include "client/src/stream/block.h"
#include "shm/os/cpu.h"
#include "shm/service/boards.h"

namespace tensorbroker::internal {

// Most of a call's time would go on cache lines that the other end has, each found by reading the
// one before. With these guesses they all move at once. A wrong one does no harm. Thread-safe.
class LastCall {
 public:
  void NoteSlot(uint32_t slot) { slot_.store(slot, std::memory_order_relaxed); }
  void NoteRequest(const Block& block, uint32_t chunk) {
    request_.store(block.first_byte(chunk), std::memory_order_relaxed);
  }
  void NoteReply(const Block& block, uint32_t chunk) {
    reply_.store(block.first_byte(chunk), std::memory_order_relaxed);
    reply_chunk_.store(chunk, std::memory_order_relaxed);
  }

  // A request has come.
  void PrefetchAsWorker(const service::CallBoard& board) const {
    PrefetchWords(board);
    PrefetchToWrite(&board.head);
    PrefetchToRead(&board.queue[board.head % board.queue.size()]);
    PrefetchToRead(request_.load(std::memory_order_relaxed));
    PrefetchToWrite(reply_.load(std::memory_order_relaxed));
  }

  // A reply has come. The next request will have this `position`.
  void PrefetchAsCaller(const service::CallBoard& board, uint64_t position) const {
    PrefetchWords(board);
    PrefetchToWrite(&board.news);
    PrefetchToRead(reply_.load(std::memory_order_relaxed));
    PrefetchToWrite(request_.load(std::memory_order_relaxed));
    PrefetchToWrite(&board.queue[position % board.queue.size()]);
  }

 private:
  void PrefetchWords(const service::CallBoard& board) const {
    constexpr size_t kUsualBytes = 192;  // A slot's header, and the layout of one tensor.
    const auto* const slot = &board.slots[slot_.load(std::memory_order_relaxed)];
    for (size_t offset = 0; offset < kUsualBytes; offset += 64)
      PrefetchToWrite(reinterpret_cast<const char*>(slot) + offset);
    PrefetchToWrite(&board.reply_holders[reply_chunk_.load(std::memory_order_relaxed)]);
  }

  std::atomic<uint32_t> slot_ = 0;
  std::atomic<uint32_t> reply_chunk_ = 0;
  std::atomic<const void*> request_ = nullptr;
  std::atomic<const void*> reply_ = nullptr;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_LAST_CALL_H_
