// The storage that is one slot of a stream's pool.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SLOT_STORAGE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SLOT_STORAGE_H_

#include <atomic>
#include <cstdint>
#include <string>

#include "client/src/stream/frame_format.h"
#include "client/src/stream/open_writes.h"
#include "client/src/tensor/storage.h"

namespace tensorbroker::internal {

// The base of a loan's and a frame's storage. These are made once and used again and again, so
// that a frame costs no allocation.
class SlotStorage : public Storage {
 public:
  const Layout& layout() const final { return layout_; }
  StorageKind kind() const final { return StorageKind::kBroker; }
  bool writable() const final { return writable_.load(std::memory_order_relaxed); }
  std::string_view memory(size_t buffer) const final {
    return pool().buffer(slot_, buffer).memory();
  }
  const MappedBuffer* mapped(size_t buffer) const final {
    return pool().packed() ? nullptr : &pool().buffer(slot_, buffer);
  }
  uint32_t slot() const { return slot_; }

  absl::Span<std::byte> PlainBytes(size_t buffer, MapMode mode) const final;
  absl::StatusOr<std::byte*> BeginAccess(size_t buffer, MapMode mode) final;
  absl::Status EndAccessAt(std::byte* start, size_t buffer, MapMode mode) final;
  absl::StatusOr<StorageRef> AllocateSibling(const Layout& layout) final;

 protected:
  using Storage::Storage;

  bool inherited() const { return creator_.is_ancestor(); }
  virtual HoldRef attachment() const = 0;

  const Pool& pool() const { return *format_->pool; }
  // Cleared while idle, so that it does not keep a replaced pool mapped.
  void SetFormat(FrameFormat::Shared format);

  FrameFormat::Shared format_;
  uint32_t slot_ = 0;
  std::atomic<bool> writable_ = false;
  OpenWrites open_writes_;

 private:
  const Creator creator_;
  Layout layout_;  // A copy, since a caller's reference must outlast Loan::SetLayout.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SLOT_STORAGE_H_
