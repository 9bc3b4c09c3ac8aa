// One published frame of a stream.

#ifndef TENSORBROKER_FRAME_H_
#define TENSORBROKER_FRAME_H_

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "tensorbroker/export.h"
#include "tensorbroker/frame_metadata.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker {
namespace internal {
class SubscriberState;
}  // namespace internal

// The most user bytes that one frame can carry.
inline constexpr size_t kMaxUserData = 256;

// Names a frame across processes. All zero means none.
struct FrameId {
  uint64_t stream = 0;
  uint64_t sequence = 0;

  friend bool operator==(const FrameId&, const FrameId&) = default;
};

// CLOCK_MONOTONIC in nanoseconds: the conventional timestamp, the same in every process.
TENSORBROKER_EXPORT int64_t MonotonicNanos();

// A read-only set of tensors in a slot of the stream's pool. The slot is not reused until this
// frame, its copies, and every view and mapping made from them have gone. Threads may share a
// Frame.
//
// Share and Bind, of the frame or of a view, take its buffers out of the pool with no copy: the
// slot gets new ones, at the caller's expense, and these never change again. They wait for the
// publisher to learn of that. With an imported or a packed pool they fail: Clone it first.
//
// One that holds no frame gives zeros and no user data. That is so after ReleaseAfter, a move, or
// an assignment of something else through its base.
class TENSORBROKER_EXPORT Frame : public TensorSet {
 public:
  // From 1, and continued by a publisher that takes over.
  uint64_t sequence() const;
  FrameId id() const;
  // It lasts as long as the frame.
  std::string_view stream_name() const;

  // As the publisher gave them in PublishOptions. user_data() lasts as long as the frame.
  int64_t timestamp_ns() const;
  FrameId source() const;
  std::string_view user_data() const;

  // A copy of what Loan::SetMetadata was given, or an empty one. DATA_LOSS if it is nonsense.
  absl::StatusOr<FrameMetadata> metadata() const;

  // A buffer's bytes with no Mapping, which saves two locked instructions. They are borrowed, and
  // last as long as the frame. FAILED_PRECONDITION for a device's memory, which needs Map.
  absl::StatusOr<absl::Span<const std::byte>> bytes(size_t buffer = 0) const {
    if (buffer == 0 && storage_.IsPlain(/*writes=*/false)) return storage_.plain();
    return Borrow(buffer, MapMode::kRead);
  }

  // Empties this handle, for a device that reads the frame until `sync_file`, which is borrowed,
  // signals. The slot is not reused sooner, even if this process dies, and counts against max_held
  // until a later Receive or Take finds it signalled. Where the memory cannot carry a fence, this
  // waits for it, up to `timeout`. After an error the frame is still held.
  absl::Status ReleaseAfter(int sync_file, absl::Duration timeout = absl::Seconds(1));

 private:
  friend class internal::SubscriberState;
  explicit Frame(internal::StorageRef storage) : TensorSet(std::move(storage)) {}
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_FRAME_H_
