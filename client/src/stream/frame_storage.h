// The storage behind a Frame.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_FRAME_STORAGE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_FRAME_STORAGE_H_

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/stream/slot_storage.h"
#include "tensorbroker/frame.h"

namespace tensorbroker::internal {

class SubscriberCore;
class SubscriberState;

// One claim word, and a private copy of the header of the frame that it is on.
class FrameStorage final : public SlotStorage {
 public:
  static constexpr Role kRole = Role::kFrame;

  FrameStorage() : SlotStorage(kRole) {}

  // Keeps the claim, after the last reference has gone, until the fence has signalled.
  absl::Status HoldUntil(int sync_file, absl::Duration timeout);
  std::string_view stream_name() const;
  absl::StatusOr<FrameMetadata> ReadMetadata() const;

  std::shared_ptr<void> ExpectRelease() override;
  absl::StatusOr<std::string> Share(const Selection& selection, Access access,
                                    absl::Duration lifetime) override;
  absl::StatusOr<uint64_t> Bind(const Selection& selection, std::string_view name,
                                const Permissions& permissions) override;

  FrameId id;
  int64_t timestamp_ns = 0;
  FrameId source;
  uint32_t user_size = 0;

 private:
  friend SubscriberState;

  // `user_size` is as the header says, until this has checked it.
  void CopyUserData(const stream::FrameHeader& header);
  // Takes the frame's buffers out of the pool for good.
  absl::StatusOr<Hold> Keep() const;
  HoldRef attachment() const override;
  void OnLastRef() noexcept override;

  SubscriberCore* owner_ = nullptr;
  uint32_t claim_ = 0;
  std::vector<UniqueFd> fences_;  // Changed under the subscriber's lock.

 public:
  std::array<char, stream::kUserBytes> user;  // Last, since most frames have none.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_FRAME_STORAGE_H_
