// The storage that is one slot of a stream's pool.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SLOT_STORAGE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SLOT_STORAGE_H_

#include <atomic>
#include <boost/intrusive/slist.hpp>
#include <cstdint>
#include <memory>
#include <string>

#include "client/src/stream/frame_format.h"
#include "client/src/stream/open_writes.h"
#include "client/src/tensor/storage.h"

namespace tensorbroker::internal {

// The base of a loan's and a frame's storage. These are made once and used again and again, so
// that a frame costs no allocation.
class SlotStorage : public Storage,
                    public boost::intrusive::slist_base_hook<
                        boost::intrusive::link_mode<boost::intrusive::normal_link>> {
 public:
  const Layout& layout() const final { return layout_; }
  StorageKind kind() const final { return StorageKind::kBroker; }
  bool writable() const final { return plain_writable_.load(std::memory_order_relaxed); }
  std::string_view memory(size_t buffer) const final {
    return pool().buffer(slot_, buffer).memory();
  }
  const MappedBuffer* mapped(size_t buffer) const final {
    return pool().packed() ? nullptr : &pool().buffer(slot_, buffer);
  }
  absl::StatusOr<const DeviceMemory*> Device(size_t buffer) final {
    return pool().buffer(slot_, buffer).Device();
  }
  uint32_t slot() const { return slot_; }

  // Each call on a frame's path first tries a lean way, which has no call, wait or error in it.
  // That is open to the thread that has the lock's bias, for a storage that is lean: its last use
  // went as most do, and nothing has changed since. Whoever changes something clears this, and the
  // general way sets it again.
  bool lean() const { return lean_.load(std::memory_order_relaxed); }
  void set_lean(bool lean) { lean_.store(lean, std::memory_order_relaxed); }
  // Leaves a forked child only the general way, where the guard refuses it.
  void Disinherit() {
    set_lean(false);
    plain_data_ = nullptr;
  }

  absl::StatusOr<absl::Span<std::byte>> Borrow(size_t buffer) const final;
  absl::StatusOr<std::byte*> BeginAccess(size_t buffer, MapMode mode) final;
  absl::Status EndAccessAt(std::byte* start, size_t buffer, MapMode mode) final;
  absl::StatusOr<StorageRef> AllocateSibling(const Layout& layout) final;

 protected:
  using Storage::Storage;

  virtual HoldRef attachment() const = 0;

  const Pool& pool() const { return *format_->pool; }
  // An idle storage has its end's present format or none, so it keeps no replaced pool mapped.
  // This gives the format that it had.
  FrameFormat::Shared SetFormat(FrameFormat::Shared format);
  // Puts it to use, once it has its format.
  StorageRef Open(uint32_t slot, bool writable) {
    slot_ = slot;
    plain_data_ = first_bytes_[slot];
    if (writable) plain_writable_.store(true, std::memory_order_relaxed);
    references_.store(1, std::memory_order_relaxed);
    return StorageRef(this);
  }

  FrameFormat::Shared format_;
  std::byte* const* first_bytes_ = nullptr;  // Its pool's.
  uint32_t slot_ = 0;
  uint32_t generation_ = 0;  // Of that pool, as the frame's header names it.
  // Its end of the stream, if it was in use when the program dropped that.
  std::shared_ptr<void> kept_end_;
  OpenWrites open_writes_;

 private:
  std::atomic<bool> lean_ = false;
  Layout layout_;  // A copy, since a caller's reference must outlast Loan::SetLayout.
};

// Those storages of an end that are in some state, with the last to join it first.
template <typename T>
using StorageList = boost::intrusive::slist<T, boost::intrusive::linear<true>,
                                            boost::intrusive::constant_time_size<false>>;

// The pointer that an end's handles share. Loans and frames are not counted in it, which would take
// two locked instructions for each. Its last copy passes `core` on to those that are in use.
template <typename Core>
std::shared_ptr<Core> ForHandles(std::shared_ptr<Core> core) {
  return OnLastUse(std::move(core),
                   [](const std::shared_ptr<Core>& last) { last->state().KeepWhileInUse(last); });
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SLOT_STORAGE_H_
