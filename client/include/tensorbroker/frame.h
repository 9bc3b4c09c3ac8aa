// One published frame of a stream.

#ifndef TENSORBROKER_FRAME_H_
#define TENSORBROKER_FRAME_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "tensorbroker/export.h"
#include "tensorbroker/frame_metadata.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker {
namespace internal {
class MessageFrame;
class SubscriberDataPath;
}  // namespace internal

// The most user bytes that one frame can carry.
inline constexpr size_t kMaxUserData = 256;

// The most frames that one can name as its sources.
inline constexpr size_t kMaxSources = 64;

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
// Share and Bind, on the frame or on a view of it, take the frame's buffers out of the pool with no
// copy, so their contents never change again. The slot gets new buffers, and the caller's user pays
// for the extra memory. Both calls wait until the publisher has learnt of the change. They fail if
// the pool is imported: Clone the frame first. A small frame, which shares its buffer with others,
// is copied instead.
//
// An empty Frame gives zeros and no user data. A Frame is empty after ReleaseAfter, after it is
// moved from, or after something else is assigned to its TensorSet base.
class TENSORBROKER_EXPORT Frame : public TensorSet {
 public:
  // A frame's "story" is what the calls below give: its id, time, sources, user data and metadata.
  // That stays with its views and clones, and goes with its tickets and names. These give any of
  // those as a Frame again, with no copy. FAILED_PRECONDITION for what never was a frame.
  static absl::StatusOr<Frame> From(const TensorSet& set);
  static absl::StatusOr<Frame> From(const Tensor& view);

  // As in TensorSet. The regions of a crop's metadata are moved to where they are in the crop.
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): they only narrow the result.
  absl::StatusOr<Frame> Crop(const Rectangle& box) const;
  absl::StatusOr<Frame> part(size_t index) const;
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  // The frame's number in its stream, from 1. A publisher that takes over continues the count.
  uint64_t sequence() const;
  FrameId id() const;
  // The name of the frame's stream. The text is valid as long as the frame.
  std::string_view stream_name() const;

  // As the publisher gave them in PublishOptions. user_data() lasts as long as the frame.
  int64_t timestamp_ns() const;
  FrameId source() const;  // The first of sources().
  std::vector<FrameId> sources() const;
  std::string_view user_data() const;

  // A copy of what the publisher gave Loan::SetMetadata, or empty metadata if it gave none.
  // DATA_LOSS if it is malformed.
  absl::StatusOr<FrameMetadata> metadata() const;

  // A buffer's bytes, borrowed for as long as the frame is held. This is cheaper than Map by two
  // atomic operations. FAILED_PRECONDITION for a device's memory, which needs Map.
  absl::StatusOr<absl::Span<const std::byte>> bytes(size_t buffer = 0) const {
    if (buffer == 0 && storage_.IsPlain(/*writes=*/false)) return storage_.plain();
    return Borrow(buffer, MapMode::kRead);
  }

  // Releases a frame that a device is still reading, and empties this handle. `sync_file`, which is
  // borrowed, must signal when the device is done. The slot is not reused before that, even if this
  // process dies, and counts against max_held until a later Receive or Take sees the signal. If the
  // memory cannot carry a fence, this call waits for the signal, up to `timeout`. After an error
  // the frame is still held.
  absl::Status ReleaseAfter(int sync_file, absl::Duration timeout = absl::Seconds(1));

 private:
  friend class internal::MessageFrame;
  friend class internal::SubscriberDataPath;
  explicit Frame(internal::StorageRef storage) : TensorSet(std::move(storage)) {}
};

// What a new frame was made from: nothing, a FrameId, a Frame, or several. Its base is the first.
// It holds no frame.
struct TENSORBROKER_EXPORT Sources : FrameId {
  // NOLINTBEGIN(google-explicit-constructor)
  Sources() = default;
  Sources(uint64_t stream_id, uint64_t number) : FrameId{stream_id, number} {}
  Sources(FrameId id) : FrameId(id) {}
  Sources(const Frame& frame) { Add(frame); }
  Sources(std::initializer_list<Frame> frames) {
    for (const Frame& frame : frames) Add(frame);
  }
  Sources(const std::vector<Frame>& frames) {
    for (const Frame& frame : frames) Add(frame);
  }
  // NOLINTEND(google-explicit-constructor)

  // Each ignores a frame that is there already, or is none.
  void Add(FrameId id);
  void Add(const Frame& frame);

  std::vector<FrameId> others = {};
  std::optional<int64_t> timestamp_ns = {};  // Of the first that was given as a Frame.
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_FRAME_H_
