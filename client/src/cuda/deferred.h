// Work that waits for a point on a CUDA stream.
//
// A thread of the library's waits for an event there. A host function would not do: it holds its
// stream up, it may not call CUDA, as dropping a buffer does, and it is never run after a fault.

#ifndef TENSORBROKER_CLIENT_SRC_CUDA_DEFERRED_H_
#define TENSORBROKER_CLIENT_SRC_CUDA_DEFERRED_H_

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shm/cuda/memory.h"

namespace tensorbroker::internal {

// The present end of a stream's work. A stream that is capturing a graph takes no event of ours, so
// there it is the end of the work once the capture is over.
class StreamPoint {
 public:
  // `otherwise` is the context that a default stream belongs to.
  static absl::StatusOr<std::shared_ptr<StreamPoint>> Record(cuda::Stream stream,
                                                             cuda::Context otherwise);

  StreamPoint(cuda::Context context, cuda::Stream stream) : context_(context), stream_(stream) {}
  StreamPoint(const StreamPoint&) = delete;
  StreamPoint& operator=(const StreamPoint&) = delete;
  ~StreamPoint();

  cuda::Context context() const { return context_; }
  bool recorded() const { return event_ != nullptr; }

  // It sleeps, and fails if that work has.
  absl::Status Await();

 private:
  absl::Status RecordUnlessCapturing();

  const cuda::Context context_;
  CUstream_st* const stream_;
  cuda::Event event_ = nullptr;
};

// Tasks with one key run in order, on a thread that ends when it has been idle for a second.
struct LaneKey {
  const void* owner = nullptr;
  const void* part = nullptr;

  friend auto operator<=>(const LaneKey&, const LaneKey&) = default;
};

// A task's error is kept for TakeLaneError, for as long as `listener` lives.
absl::Status RunInLane(LaneKey key, std::weak_ptr<void> listener,
                       std::function<absl::Status()> task);

// The first error since the last such call.
absl::Status TakeLaneError(LaneKey key);

// False if some task is left after `timeout`.
bool FinishLane(LaneKey key, absl::Duration timeout);

// Another pointer to `mapping`, whose last copy does not wait for the GPU as it goes: a lane does.
cuda::Mapping::Shared UnmapInLane(cuda::Mapping::Shared mapping);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_CUDA_DEFERRED_H_
