// A subscriber's frame path: its claims, its reader and their lock. It calls the daemon only for a
// pool that has not been mapped ahead of it. See tensorbroker/subscriber.h for each call's
// contract.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_STATE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_STATE_H_

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/stream/frame_storage.h"
#include "client/src/stream/stream_monitor.h"
#include "shm/os/light_mutex.h"
#include "tensorbroker/subscriber.h"

namespace tensorbroker::internal {

// Thread-safe. Each `owner` has this, and is for the frame to keep.
class SubscriberState {
 public:
  struct Setup {
    std::string_view name;
    uint64_t stream_id;
    absl::Duration spin;
    uint64_t history;
    uint64_t floor;  // No frame of the history is before this one.
    stream::Reader::Parts reader;
    Pool::Shared pool;
    std::function<absl::StatusOr<Pool::Shared>(uint32_t generation,
                                               std::vector<Pool::Shared> known)>
        fetch_pool;
  };

  explicit SubscriberState(Setup setup);

  // Whether the seat has been admitted. Nothing is taken before this has said so.
  bool Started() { return started_.load(std::memory_order_acquire) || TryStart(); }
  // It takes `owner` only if it succeeds, and sets `deadline` only if it has had to wait.
  absl::StatusOr<Frame> Receive(std::shared_ptr<SubscriberCore>& owner, absl::Duration timeout,
                                std::optional<Deadline>& deadline);
  absl::StatusOr<Frame> Take(std::shared_ptr<SubscriberCore>& owner, uint64_t sequence);
  // Wants no more frames, though some may still be held.
  void Retire();

  const std::string& name() const { return name_; }
  uint64_t stream_id() const { return stream_id_; }
  bool inherited() const { return creator_.is_ancestor(); }
  StreamMonitor& monitor() { return monitor_; }
  const stream::Reader& reader() const { return monitor_.reader; }
  Layout layout() const;
  SubscriberStats stats() const;

  std::vector<Pool::Shared> pools() const;
  // Keeps `newest` ready, and lets go of any pool that it does not list as kept.
  void UseNewestPool(Pool::Shared newest);
  // The seat is a new daemon's now.
  void Healed();

 private:
  friend FrameStorage;
  using Lock = std::unique_lock<LightMutex>;

  bool TryStart();
  // Starts the next frame's header and first line on their way here, while it is being claimed.
  void PrefetchDue() const;

  // These need the lock.
  void UseFormat(FrameFormat::Shared format);
  FrameStorage* IdleFrame();
  void ReleaseSignalled();
  // Unlocks, and waits for a fence of a parked frame. False if there is none, or it is late.
  bool AwaitParked(Lock& lock, Deadline deadline) const;
  // Follows the format of a claimed frame. After an error the claim is released.
  absl::Status FollowFormat(stream::Claimed claimed, FrameStorage& frame);
  absl::Status LearnFormat(uint32_t generation, std::string encoded);
  Frame Load(std::shared_ptr<SubscriberCore> owner, stream::Claimed claimed, FrameStorage& frame);

  absl::Status NoFrame(StreamHealth health) const;
  absl::Status AllHeld() const;

  const std::string name_;  // Quoted.
  const uint64_t stream_id_;
  const Creator creator_;
  const absl::Duration spin_;
  const uint64_t history_;
  const uint64_t floor_;
  const decltype(Setup::fetch_pool) fetch_pool_;
  StreamMonitor monitor_;
  // Made once, so that a poll that finds nothing allocates nothing.
  const absl::Status timed_out_;
  std::atomic<bool> started_ = false;
  // Generations. They are atomic because Healed may be called with or without the lock.
  std::atomic<uint32_t> newest_generation_ = 0;  // That a format has had.
  std::atomic<uint32_t> last_before_healing_ = 0;
  std::vector<std::atomic<const std::byte*>> first_lines_;  // Of each slot; for PrefetchDue.

  mutable LightMutex mutex_;
  std::vector<FrameStorage> frames_;
  size_t fence_count_ = 0;  // Of all the frames.
  // The sequence numbers that have been counted as delivered, by their low bits. It has a place for
  // each frame of the window.
  std::vector<uint64_t> counted_;
  uint64_t first_owed_ = 0;
  uint64_t last_taken_ = 0;  // By number.
  // The format of the last frame, which the next is likely to have too.
  FrameFormat::Shared format_;
  Pool::Shared newest_pool_;
  Layout last_layout_;  // Empty before the first frame.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_STATE_H_
