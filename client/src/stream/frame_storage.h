// The storage behind a Frame.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_FRAME_STORAGE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_FRAME_STORAGE_H_

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "client/src/stream/frame_source.h"
#include "client/src/stream/slot_storage.h"
#include "tensorbroker/frame.h"

namespace tensorbroker::internal {

class SubscriberControl;
class SubscriberDataPath;

// A private copy of what a frame's header says.
struct FrameFacts {
  FrameId id;
  int64_t timestamp_ns = 0;
  FrameId source;
  std::string_view stream_name;
  absl::Span<const char> metadata;  // Encoded, and untrusted.
  uint32_t user_size = 0;
  std::array<char, stream::kUserBytes> user;  // Last, since most frames have none.
};

// One claim word, and the frame that it is on.
class FrameStorage final : public SlotStorage {
 public:
  static constexpr Role kRole = Role::kFrame;

  FrameStorage(SubscriberControl& owner, uint32_t claim);

  const FrameFacts& facts() const { return facts_; }

  // Keeps the claim, after the last reference has gone, until the fence has signalled.
  absl::Status HoldUntil(int sync_file, absl::Duration timeout);

  // A FrameCopy of it. It must be in plain memory.
  absl::StatusOr<StorageRef> Copy() const;

  std::shared_ptr<void> ExpectRelease() override;
  absl::StatusOr<std::string> Share(const Selection& selection, Access access,
                                    absl::Duration lifetime) override;
  absl::StatusOr<uint64_t> Bind(const Selection& selection, std::string_view name,
                                const Permissions& permissions) override;

 private:
  friend SubscriberDataPath;

  // `user_size` is as the header says, until this has checked it.
  void CopyUserData(const stream::FrameExtras& extras);

  // A hold on the frame's bytes, which then never change.
  absl::StatusOr<Hold> Keep() const;

  HoldRef attachment() const override;
  void OnLastRef() noexcept override;

  SubscriberControl& owner_;
  uint32_t claim_;
  std::shared_ptr<FrameSource>
      other_source_;              // Its own, if that is not the subscriber's present one.
  std::vector<UniqueFd> fences_;  // Changed under the subscriber's lock.
  FrameFacts facts_;
};

// A small frame in this process's own memory, which holds no slot.
class FrameCopy final : public Storage {
 public:
  static constexpr Role kRole = Role::kFrameCopy;

  FrameCopy(const FrameFacts& facts, Layout layout, absl::Span<const absl::Span<std::byte>> buffers,
            std::shared_ptr<Connector> connector);

  const FrameFacts& facts() const { return facts_; }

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
  FrameFacts facts_;
  const std::string stream_name_;
  const std::string metadata_;
  const Layout layout_;
  const std::shared_ptr<Connector> connector_;
  std::vector<std::byte> bytes_;
  absl::InlinedVector<absl::Span<std::byte>, 1> buffers_;
};

// Null unless it is a frame's.
inline const FrameFacts* FactsOf(const StorageRef& storage) {
  if (const auto* const frame = StorageAs<FrameStorage>(storage)) return &frame->facts();
  const auto* const copy = StorageAs<FrameCopy>(storage);
  return copy != nullptr ? &copy->facts() : nullptr;
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_FRAME_STORAGE_H_
