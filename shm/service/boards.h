// The shared words of a service. docs/services-protocol.md has the protocol.
//
//   ServiceBoard   one for the service    workers write it, and callers can only read it
//   CallBoard      one for each caller    that caller and every worker write it
//
// A worker trusts nothing on a CallBoard, and a caller checks whatever it uses as an index or a
// size. Every access is sequentially consistent unless it says otherwise.

#ifndef TENSORBROKER_SHM_SERVICE_BOARDS_H_
#define TENSORBROKER_SHM_SERVICE_BOARDS_H_

#include <array>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "shm/os/clock.h"
#include "shm/stream/board.h"

namespace tensorbroker::service {

inline constexpr uint32_t kMaxWorkers = 256;
inline constexpr uint32_t kMaxCallers = 1024;
inline constexpr uint32_t kMaxOutstanding = 65536;
// How many of one caller's requests the workers can see at once. More wait in its process.
inline constexpr uint32_t kCallSlots = 256;
// A message is in a "chunk": a whole block of memory, or one of the equal parts of a block.
inline constexpr uint32_t kMaxLargeMessages = 1024;  // Each way.
inline constexpr uint32_t kReplyChunks = 4096;  // The rest are for small replies, of every size.
inline constexpr uint64_t kMaxPackedBytes = 4 << 20;  // Of a block that has several chunks.

inline constexpr size_t kStatusCodes = static_cast<size_t>(absl::StatusCode::kUnauthenticated) + 1;

// One bit for each worker, or for each slot.
class SharedBits {
 public:
  void Set(uint32_t index) { words_[index / 64] |= uint64_t{1} << index % 64; }
  void Clear(uint32_t index) { words_[index / 64] &= ~(uint64_t{1} << index % 64); }
  bool any() const { return (words_[0] | words_[1] | words_[2] | words_[3]) != 0; }
  // Clears them, and visits those that were set.
  void Drain(absl::FunctionRef<void(uint32_t)> visit);

 private:
  std::array<std::atomic<uint64_t>, 4> words_;
};
static_assert(kMaxWorkers == 4 * 64 && kCallSlots == 4 * 64);

struct ServiceBoard {
  SharedBits sleepers;  // The workers that must be woken for a request, by their index.
};

// With no daemon, these say whether a worker or a caller is alive. Each end locks the byte of the
// ServiceBoard's file whose offset is its id, and the kernel unlocks that when the end has gone.
absl::Status MarkPresent(int board_fd, uint64_t id);
bool IsPresent(int board_fd, uint64_t id);

// A futex on which a caller's threads sleep.
class Bell {
 public:
  // The result is for Sleep, which must follow. No Ring after this call is missed.
  uint32_t Listen();
  void Sleep(uint32_t heard, Deadline deadline);
  void Ring();

 private:
  std::atomic<uint32_t> rings_;
  std::atomic<uint32_t> listeners_;
};

// Says where a request or a reply is. Its reader copies it, and then checks the copy.
struct MessageHeader {
  uint64_t block = 0;
  uint64_t annex_block = 0;  // Has the notes, if they do not fit the slot.
  uint16_t chunk = 0;
  uint16_t annex_chunk = 0;
  uint16_t user_size = 0;
  uint16_t code = 0;  // Not 0: the reply is this error, and its user data is the message.
  uint64_t notes_size = 0;
  stream::NoteSizes note_sizes = {};
  uint64_t sequence = 0;  // Of the call, among its caller's.
  int64_t sent_ns = 0;
  int64_t timestamp_ns = 0;
  uint64_t source_stream = 0;
  uint64_t source_sequence = 0;
};

// One call. The caller writes the request while the slot is free, and the worker that has taken it
// writes the reply in its place.
struct alignas(stream::kLine) CallSlot {
  // The low byte of `state`. The rest is the request's position in the
  // queue while it waits, and from then on the id of its worker.
  static constexpr uint64_t kWaiting = 1;    // By the caller.
  static constexpr uint64_t kTaken = 2;      // By a worker, in place of kWaiting.
  static constexpr uint64_t kBegun = 4;      // The worker's program has the request.
  static constexpr uint64_t kAnswered = 8;   // The reply is written.
  static constexpr uint64_t kReleased = 16;  // The worker is done with the slot and the request.
  static constexpr uint64_t kKept = 32;  // It has shared the request, whose block must not change.
  static constexpr uint64_t kUnwanted = 64;  // By the caller, which waits no more.

  static constexpr uint64_t StateOf(uint64_t flags, uint64_t value) { return value << 8 | flags; }
  static constexpr uint64_t WorkerIn(uint64_t state) { return state >> 8; }

  std::atomic<uint64_t> state;
  Bell bell;  // For the thread that waits for this call.
  std::atomic<int64_t> deadline_ns;
  MessageHeader header;
  std::array<char, 920> text;  // The user data, and then the notes.
};
static_assert(sizeof(CallSlot) == 1024);

// Who has one chunk for replies: a worker that writes it, the caller, both, or nobody.
class ReplyHolder {
 public:
  // A free one names its block, so nobody can take it for a block that has gone.
  static constexpr uint64_t FreeWord(uint64_t block) { return block << 2; }

  bool TryTake(uint64_t block, uint64_t worker);
  // Before the reply is announced. The worker stays a holder if it `still_has` views of the chunk.
  void Send(uint64_t worker, bool still_has);
  void ReleaseAsWorker(uint64_t block) { Release(kWorker, block); }
  void ReleaseAsCaller(uint64_t block) { Release(kCaller, block); }

  // The worker that last took it, or 0 if it is free.
  uint64_t worker() const;
  // Takes it out of use, unless it has a holder. Restore undoes that.
  bool Retire(uint64_t block);
  // The same for one that the caller has, unless its worker has it too.
  bool RetireAsCaller();
  void Restore(uint64_t block) { word_ = FreeWord(block); }

 private:
  static constexpr uint64_t kWorker = 1;
  static constexpr uint64_t kCaller = 2;

  void Release(uint64_t holder, uint64_t block);

  std::atomic<uint64_t> word_;
};

// The caller writes these, and the daemon reads them for operators.
struct CallCounters {
  // Bucket n has the calls that took up to 2^n microseconds. The last has all longer ones too.
  static constexpr size_t kBuckets = 27;
  static double BucketSeconds(size_t bucket) { return std::ldexp(1e-6, static_cast<int>(bucket)); }

  void Count(absl::StatusCode code, int64_t latency_ns);

  std::atomic<uint64_t> queued;                              // Requests that wait for a slot.
  std::array<std::atomic<uint64_t>, kStatusCodes> outcomes;  // Calls that have ended, by code.
  std::array<std::atomic<uint64_t>, kBuckets> latencies;     // Of those that ended with OK.
  std::atomic<uint64_t> latency_sum_ns;
};

struct CallBoard {
  // A cancelled request keeps its entry until the head passes it, so there are more than slots.
  static constexpr uint32_t kQueueEntries = 2 * kCallSlots;

  bool HasRequests() const {
    const uint64_t end = tail;  // First, or a full queue could seem too long to be true.
    return end - head - 1 < kQueueEntries;
  }

  // For the caller, which keeps its own count of the `position`, from 0. Post needs room.
  bool HasRoom(uint64_t position);
  void Post(uint64_t position, uint32_t slot);
  // Whether the request was still waiting. If so, its slot is free.
  bool Withdraw(uint64_t position, uint32_t slot);

  // For a worker: takes the oldest request, and gives its slot.
  std::optional<uint32_t> Take(uint64_t worker);
  // Adds flags to a slot that it has taken, and tells the caller.
  void Announce(uint32_t slot, uint64_t flags);

  // The queue has the slots of the positions from `head` up to `tail`. The caller moves the tail.
  // Whoever finds that the request at the head waits no more moves the head.
  alignas(stream::kLine) std::atomic<uint64_t> head;
  std::atomic<uint64_t> tail;
  std::array<std::atomic<uint8_t>, kQueueEntries> queue;

  alignas(stream::kLine) SharedBits news;  // The slots that workers have announced.
  Bell bell;                               // For the thread that waits for any of those.

  alignas(stream::kLine) CallCounters counters;
  alignas(stream::kLine) std::array<ReplyHolder, kReplyChunks> reply_holders;
  std::array<CallSlot, kCallSlots> slots;
};

}  // namespace tensorbroker::service

#endif  // TENSORBROKER_SHM_SERVICE_BOARDS_H_
