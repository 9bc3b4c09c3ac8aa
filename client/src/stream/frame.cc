#include "tensorbroker/frame.h"

#include "client/src/stream/subscriber_core.h"
#include "client/src/tensor/errors.h"

namespace tensorbroker {

using internal::FrameStorage;

int64_t MonotonicNanos() { return NowNanos(); }

uint64_t Frame::sequence() const { return id().sequence; }

FrameId Frame::id() const { return storage_.get<FrameStorage>()->id; }

int64_t Frame::timestamp_ns() const { return storage_.get<FrameStorage>()->timestamp_ns; }

FrameId Frame::source() const { return storage_.get<FrameStorage>()->source; }

std::string_view Frame::user_data() const {
  const FrameStorage& frame = *storage_.get<FrameStorage>();
  return {frame.user.data(), frame.user_size};
}

absl::Status Frame::ReleaseAfter(int sync_file, absl::Duration timeout) {
  if (!storage_) return internal::EmptyHandleError();
  TB_RETURN_IF_ERROR(storage_.get<FrameStorage>()->HoldUntil(sync_file, timeout));
  storage_.reset();
  return absl::OkStatus();
}

}  // namespace tensorbroker
