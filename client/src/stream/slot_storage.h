// The storage that is one slot of a stream's pool.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SLOT_STORAGE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SLOT_STORAGE_H_

#include <atomic>
#include <boost/intrusive/slist.hpp>
#include <cstdint>
#include <memory>
#include <string>

#include "client/src/stream/block.h"
#include "client/src/stream/loan_arrays.h"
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
  std::string_view memory(size_t buffer) const final { return block_->buffers[buffer].memory(); }
  const MappedBuffer* mapped(size_t buffer) const final {
    return block_->packed() ? nullptr : &block_->buffers[buffer];
  }
  Placement Place(size_t buffer) const final {
    return block_->packed() ? Placement{&block_->buffers[buffer], block_->offset(slot_, buffer)}
                            : Placement();
  }
  absl::StatusOr<const DeviceMemory*> Device(size_t buffer) final {
    return block_->buffers[buffer].Device();
  }

  const Block& block() const { return *block_; }
  uint32_t slot() const { return slot_; }
  virtual HoldRef attachment() const = 0;

  // Each call on a frame's path first tries a fast path, which has no call, wait or error in it.
  // The thread that has the lock's bias may take that, with a storage for which this is true: it
  // has the layout that its end expects, and plain memory, and nothing has changed since its last
  // use. Whoever changes something clears this, and the slow path sets it again.
  bool fast_path() const { return fast_path_.load(std::memory_order_relaxed); }
  void set_fast_path(bool open) { fast_path_.store(open, std::memory_order_relaxed); }

  // Leaves a forked child only the slow path, where the guard refuses it.
  void Disinherit() {
    set_fast_path(false);
    plain_data_ = nullptr;
  }

  absl::StatusOr<absl::Span<std::byte>> Borrow(size_t buffer) const final;
  absl::StatusOr<std::byte*> BeginAccess(size_t buffer, MapMode mode) final;
  absl::Status EndAccessAt(std::byte* start, size_t buffer, MapMode mode) final;
  absl::StatusOr<StorageRef> AllocateSibling(const Layout& layout) final;
  absl::Status NoteDeviceWrites() override;

  // For a loan; see loan_arrays.h. The draft that its arrays are to be of, or else null, and then
  // each must count itself in `arrays` while it lives.
  std::shared_ptr<const Draft> DraftForArrays();
  std::atomic<uint32_t> arrays = 0;

 protected:
  using Storage::Storage;

  // As a loan is sent. After that, nothing that its arrays write reaches the slot.
  absl::Status DetachArrays();
  // At its last reference. False if it must never be lent again.
  bool ForgetArrays();

  // For Loan::SetLayout.
  absl::Status PrepareForLayout(const Layout& layout);
  static absl::Status LoanNotShareable();

  void UseLayout(const Layout& layout) {
    layout_ = layout;
    plain_size_ = layout_.buffers().front().size;
  }

  // Puts it to use, once it has its layout.
  StorageRef Open(const Block& block, uint32_t slot, bool writable) {
    block_ = &block;
    slot_ = slot;
    plain_data_ = block.first_byte(slot);
    if (writable) plain_writable_.store(true, std::memory_order_relaxed);
    references_.store(1, std::memory_order_relaxed);
    return StorageRef(this);
  }

  // The same for a new one that is used once. All access to it goes through the guard.
  void OpenGuarded(Block::Shared block, uint32_t slot, bool writable) {
    pinned_block_ = std::move(block);
    Open(*pinned_block_, slot, writable).release();
    plain_data_ = nullptr;
  }

  // Its end is about to let some blocks go. It needs that end's lock.
  void PinBlock() {
    set_fast_path(false);
    if (in_use_ && pinned_block_ == nullptr) pinned_block_ = block_->shared_from_this();
  }

  // Its end's table keeps the block, since counting a reference would take two locked instructions.
  const Block* block_ = nullptr;
  uint32_t slot_ = 0;
  bool in_use_ = false;
  Block::Shared pinned_block_;
  Block::Shared annex_;  // Where its notes are, unless that is the header.
  // Its end of the stream, if it was in use when the program dropped that.
  std::shared_ptr<void> kept_end_;
  OpenWrites open_writes_;

 private:
  std::byte* FirstByteOf(size_t buffer, std::byte* of_block) const {
    return draft_ != nullptr ? draft_->buffer(buffer) : of_block + block_->offset(slot_, buffer);
  }
  void CommitDraft();

  std::atomic<bool> fast_path_ = false;
  bool device_writes_ = false;
  std::shared_ptr<const Draft> draft_;
  StandIns stand_ins_;
  Layout layout_;  // A copy, since a caller's reference must outlast Loan::SetLayout.
};

// Those storages of an end that are in some state, with the last to join it first.
template <typename T>
using StorageList = boost::intrusive::slist<T, boost::intrusive::linear<true>,
                                            boost::intrusive::constant_time_size<false>>;

// The pointer that an end's handles share. Loans and frames are not counted in it, which would take
// two locked instructions for each. Its last copy passes `control` on to those that are in use.
template <typename Control>
std::shared_ptr<Control> KeepAliveForFrames(std::shared_ptr<Control> control) {
  return OnLastUse(std::move(control),
                   [](const std::shared_ptr<Control>& last) { last->data_path().HandOver(last); });
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SLOT_STORAGE_H_
