// The storage behind a Frame.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_FRAME_STORAGE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_FRAME_STORAGE_H_

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "client/src/stream/frame_source.h"
#include "client/src/stream/slot_storage.h"
#include "client/src/stream/story.h"

namespace tensorbroker::internal {

class SubscriberControl;
class SubscriberDataPath;

// A slot that another process has written.
class ReceivedStorage : public SlotStorage {
 public:
  // Takes its block, which has no other slot, out of use for good.
  virtual absl::StatusOr<Hold> KeepBlock() const = 0;

  absl::StatusOr<std::string> Share(const Selection& selection, Access access,
                                    absl::Duration lifetime) final;
  absl::StatusOr<uint64_t> Bind(const Selection& selection, std::string_view name,
                                const Permissions& permissions) final;

 protected:
  using SlotStorage::SlotStorage;
};

// One claim word, and the frame that it is on.
class FrameStorage final : public ReceivedStorage {
 public:
  static constexpr Role kRole = Role::kFrame;

  FrameStorage(SubscriberControl& owner, uint32_t claim);

  const FrameFacts* facts() const override { return &facts_; }
  SubscriberControl& owner() const { return owner_; }

  // Keeps the claim, after the last reference has gone, until the fence has signalled.
  absl::Status HoldUntil(int sync_file, absl::Duration timeout);

  std::shared_ptr<void> ExpectRelease() override;
  absl::StatusOr<Hold> KeepBlock() const override;

  // In a seat upstream: while this lives, later frames that carry the same one share its claim.
  std::weak_ptr<const void> shared_claim;

 private:
  friend SubscriberDataPath;

  // `user_size` is as the header says, until this has checked it.
  void CopyUserData(const stream::FrameExtras& extras);

  HoldRef attachment() const override;
  void OnLastRef() noexcept override;

  SubscriberControl& owner_;
  uint32_t claim_;
  // Its own, if that is not the subscriber's present one.
  std::shared_ptr<FrameSource> other_source_;
  std::vector<UniqueFd> fences_;  // Changed under the subscriber's lock.
  FrameFacts facts_;
};

// A small frame in this process's own memory, which holds no slot.
class FrameCopy final : public Storage {
 public:
  static constexpr Role kRole = Role::kFrameCopy;

  // `frame` must be in plain memory.
  static absl::StatusOr<StorageRef> Of(const Storage& frame, std::shared_ptr<Connector> connector);

  FrameCopy(const FrameFacts& facts, Layout layout, absl::Span<const std::string_view> buffers,
            std::shared_ptr<Connector> connector);

  Connector& connector() const { return *connector_; }

  const FrameFacts* facts() const override { return &story_.facts(); }
  const Layout& layout() const override { return layout_; }
  StorageKind kind() const override { return StorageKind::kLocal; }
  bool writable() const override { return false; }
  absl::StatusOr<absl::Span<std::byte>> Borrow(size_t buffer) const override {
    return buffers_[buffer];
  }
  absl::StatusOr<std::byte*> BeginAccess(size_t buffer, MapMode /*mode*/) override {
    return buffers_[buffer].data();
  }
  absl::Status EndAccessAt(std::byte* /*start*/, size_t /*buffer*/, MapMode /*mode*/) override {
    return absl::OkStatus();
  }
  absl::StatusOr<StorageRef> AllocateSibling(const Layout& layout) override;
  absl::StatusOr<std::string> Share(const Selection& selection, Access access,
                                    absl::Duration lifetime) override;
  absl::StatusOr<uint64_t> Bind(const Selection& selection, std::string_view name,
                                const Permissions& permissions) override;

 private:
  const Story story_;
  const Layout layout_;
  const std::shared_ptr<Connector> connector_;
  std::vector<std::byte> bytes_;
  absl::InlinedVector<absl::Span<std::byte>, 1> buffers_;
};

// Null unless it is a frame's, or came from one.
inline const FrameFacts* FactsOf(const StorageRef& storage) {
  if (const auto* const frame = StorageAs<FrameStorage>(storage)) return frame->facts();
  return storage ? storage->facts() : nullptr;
}

// Whether each of a frame's buffers is a copy, or is packed with those of other frames.
bool IsSmallFrame(const StorageRef& frame);

// A read-only hold on the bytes of a frame, a FrameCopy or a service's message, which then never
// change.
absl::StatusOr<Hold> KeepFrame(const Storage& frame);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_FRAME_STORAGE_H_
