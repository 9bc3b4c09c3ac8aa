#include "tensorbroker/frame.h"

#include <algorithm>

#include "client/src/guard.h"
#include "client/src/stream/frame_storage.h"
#include "client/src/tensor/errors.h"
#include "client/src/tensor/view_storage.h"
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

std::vector<FrameId> Frame::sources() const {
  return internal::GuardOr({}, *this, [&] {
    const auto* const frame = FactsOf(storage_);
    return frame == nullptr ? std::vector<FrameId>() : frame->Sources();
  });
}

std::string_view Frame::user_data() const {
  const auto* const frame = FactsOf(storage_);
  return frame == nullptr ? "" : std::string_view(frame->user.data(), frame->user_size);
}

absl::StatusOr<FrameMetadata> Frame::metadata() const {
  return internal::Guard(*this, [&]() -> absl::StatusOr<FrameMetadata> {
    const auto* const frame = FactsOf(storage_);
    return frame == nullptr ? FrameMetadata() : frame->Metadata();
  });
}

absl::Status Frame::ReleaseAfter(int sync_file, absl::Duration timeout) {
  return internal::Guard(*this, [&]() -> absl::Status {
    if (FactsOf(storage_) == nullptr) return internal::EmptyHandleError();
    const internal::Storage* last = nullptr;
    for (const internal::BufferRef& buffer : internal::Underlying(storage_)) {
      if (std::exchange(last, buffer.storage.get()) == buffer.storage.get()) continue;
      auto* const slot = internal::StorageAs<internal::FrameStorage>(buffer.storage);
      TB_RETURN_IF_ERROR(slot != nullptr ? slot->HoldUntil(sync_file, timeout)
                                         : AwaitFence(sync_file, Deadline::After(timeout)));
    }
    storage_.reset();
    return absl::OkStatus();
  });
}

void Sources::Add(FrameId id) {
  FrameId& first = *this;
  if (first == FrameId{}) {
    first = id;
  } else if (id != FrameId{} && id != first && std::ranges::count(others, id) == 0) {
    others.push_back(id);
  }
}

void Sources::Add(const Frame& frame) {
  if (!timestamp_ns && FactsOf(frame.storage()) != nullptr) timestamp_ns = frame.timestamp_ns();
  Add(frame.id());
}

}  // namespace tensorbroker
