#include "tensorbroker/frame.h"

#include "client/src/guard.h"
#include "client/src/stream/frame_storage.h"
#include "client/src/stream/metadata_codec.h"
#include "client/src/tensor/errors.h"
#include "shm/os/dma_buf.h"

namespace tensorbroker {

using internal::FactsOf;

int64_t MonotonicNanos() { return NowNanos(); }

uint64_t Frame::sequence() const { return id().sequence; }

FrameId Frame::id() const {
  const auto* const frame = FactsOf(storage_);
  return frame == nullptr ? FrameId{} : frame->id;
}

std::string_view Frame::stream_name() const {
  const auto* const frame = FactsOf(storage_);
  return frame == nullptr ? "" : frame->stream_name;
}

int64_t Frame::timestamp_ns() const {
  const auto* const frame = FactsOf(storage_);
  return frame == nullptr ? 0 : frame->timestamp_ns;
}

FrameId Frame::source() const {
  const auto* const frame = FactsOf(storage_);
  return frame == nullptr ? FrameId{} : frame->source;
}

std::string_view Frame::user_data() const {
  const auto* const frame = FactsOf(storage_);
  return frame == nullptr ? "" : std::string_view(frame->user.data(), frame->user_size);
}

absl::StatusOr<FrameMetadata> Frame::metadata() const {
  return internal::Guard(*this, [&]() -> absl::StatusOr<FrameMetadata> {
    const auto* const frame = FactsOf(storage_);
    if (frame == nullptr || frame->metadata.empty()) return FrameMetadata();
    return internal::DecodeMetadata({frame->metadata.begin(), frame->metadata.end()});
  });
}

absl::Status Frame::ReleaseAfter(int sync_file, absl::Duration timeout) {
  return internal::Guard(*this, [&]() -> absl::Status {
    if (FactsOf(storage_) == nullptr) return internal::EmptyHandleError();
    auto* const frame = internal::StorageAs<internal::FrameStorage>(storage_);
    TB_RETURN_IF_ERROR(frame != nullptr ? frame->HoldUntil(sync_file, timeout)
                                        : AwaitFence(sync_file, Deadline::After(timeout)));
    storage_.reset();
    return absl::OkStatus();
  });
}

}  // namespace tensorbroker
