// What a Subscriber and its frames share. See tensorbroker/subscriber.h for each call's contract.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_CORE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_CORE_H_

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/stream/lookout.h"
#include "client/src/stream/slot_storage.h"
#include "shm/os/light_mutex.h"
#include "tensorbroker/subscriber.h"

namespace tensorbroker::internal {

// One claim word, and a private copy of the header of the frame that it is on.
class FrameStorage final : public SlotStorage {
 public:
  static constexpr Role kRole = Role::kFrame;

  FrameStorage() : SlotStorage(kRole) {}

  // Keeps the claim, after the last reference has gone, until the fence has signalled.
  absl::Status HoldUntil(int sync_file, absl::Duration timeout);

  FrameId id;
  int64_t timestamp_ns = 0;
  FrameId source;
  uint32_t user_size = 0;
  std::array<char, stream::kUserBytes> user;

 private:
  friend SubscriberCore;

  Session& session() const override;
  void OnLastRef() override;
  void LetGo(const SubscriberCore& core);

  std::shared_ptr<SubscriberCore> core_;  // While it is held.
  uint32_t claim_ = 0;
  std::atomic<bool> held_ = false;
  std::vector<UniqueFd> fences_;      // Changed under the core's lock.
  std::atomic<bool> parked_ = false;  // Only its fences hold it.
};

class SubscriberCore {
 public:
  static absl::StatusOr<std::shared_ptr<SubscriberCore>> Attach(Session& session, CallTimes times,
                                                                std::string_view name,
                                                                const SubscribeOptions& options);

  SubscriberCore(Hold hold, std::string_view name, uint64_t stream_id, absl::Duration spin,
                 stream::Reader::Parts parts, const std::shared_ptr<const Pool>& pool);

  // `self` is this, for the frame to keep. It is copied before the wait, when there is time.
  absl::StatusOr<Frame> Receive(std::shared_ptr<SubscriberCore> self, absl::Duration timeout);
  absl::StatusOr<Frame> Take(std::shared_ptr<SubscriberCore> self, uint64_t sequence);

  bool inherited() const { return creator_.is_ancestor(); }
  bool HasNews() const { return lookout_->HasNews(); }
  // Makes the doorbell readable just while there is news.
  void Arm() const;
  int doorbell() const { return reader_.doorbell_ear(); }
  int fd();

  Layout layout() const;
  SubscriberStats stats() const;
  bool orphaned() const { return hold_.session().lost(); }
  uint64_t stream_id() const { return stream_id_; }

  std::atomic<int64_t> chosen_at = 0;  // When WaitAny last chose this one.

 private:
  friend FrameStorage;

  absl::Status AwaitAdmission(Deadline deadline) const;
  // Starts the next frame's header and first line on their way here, while it is being claimed.
  void PrefetchDue() const;
  // These need the lock.
  void UseFormat(FrameFormat::Shared format);
  FrameStorage* IdleFrame();
  void ReleaseSignalled();
  // Unlocks, and waits for a fence of a parked frame. False if there is none, or it is late.
  bool AwaitParked(std::unique_lock<LightMutex>& lock, Deadline deadline) const;
  // Follows the format of a claimed frame. After an error the claim is released.
  absl::Status FollowFormat(stream::Claimed claimed, const FrameStorage& frame);
  absl::Status LearnFormat(uint32_t generation, std::string encoded);
  Frame Load(std::shared_ptr<SubscriberCore> self, stream::Claimed claimed, FrameStorage& frame);

  absl::Status NoFrame(Lookout::Outlook outlook) const;
  absl::Status AllHeld() const;

  Hold hold_;               // First, so that it is released after everything is unmapped.
  const std::string name_;  // Quoted.
  const uint64_t stream_id_;
  const Creator creator_;
  const absl::Duration spin_;
  const std::shared_ptr<Lookout> lookout_;
  const stream::Reader& reader_;
  // Made once, so that a poll that finds nothing allocates nothing.
  const absl::Status timed_out_;
  std::atomic<bool> fd_in_use_ = false;
  std::vector<std::atomic<const std::byte*>> first_lines_;  // Of each slot; for PrefetchDue.

  mutable LightMutex mutex_;
  std::vector<FrameStorage> frames_;
  size_t fence_count_ = 0;  // Of all the frames.
  // The format of the last frame, which the next is likely to have too.
  FrameFormat::Shared format_;
  std::atomic<const FrameFormat*> current_format_ = nullptr;  // To compare with, without the lock.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_CORE_H_
