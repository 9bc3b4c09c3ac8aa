// A subscriber's frame path: its claims, its reader and their lock. It calls the daemon only for a
// pool that has not been mapped ahead of it. See tensorbroker/subscriber.h for each call's
// contract.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_STATE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_STATE_H_

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/stream/frame_storage.h"
#include "client/src/stream/receive_wait.h"
#include "client/src/stream/stream_monitor.h"
#include "shm/os/biased_mutex.h"
#include "tensorbroker/subscriber.h"

namespace tensorbroker::internal {

// Thread-safe.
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
  };

  // `owner` has this.
  SubscriberState(SubscriberCore& owner, Setup setup);

  // Whether the seat has been admitted. Nothing is taken before this has said so.
  bool Started() { return started_.load(std::memory_order_acquire) || TryStart(); }
  absl::StatusOr<Frame> Receive(ReceiveWait& wait);
  // Its lean way, alone; see SlotStorage::lean. The frame is empty if that is not open.
  Frame TryReceive();
  absl::StatusOr<Frame> Take(uint64_t sequence);
  // Wants no more frames, though some may still be held.
  void Retire();
  // Once it has been retired: keeps no pool mapped, but for the frames that are held.
  void DropPools();
  // See ForHandles.
  void KeepWhileInUse(const std::shared_ptr<void>& owner);

  const std::string& name() const { return name_; }
  uint64_t stream_id() const { return stream_id_; }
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

  bool TryStart();
  void Return(FrameStorage& frame);
  [[gnu::noinline]] void ReturnAny(FrameStorage& frame);

  // These need the lock, and the last four let it go while they wait.
  void UseFormat(FrameFormat::Shared format);
  void MakeIdle(FrameStorage& frame);
  bool HasIdleFrame();
  // Takes the first idle frame, whose claim word has just been used, and gives it its format.
  // After an error it is idle again.
  absl::Status Occupy(stream::Claimed claimed, FrameStorage& frame);
  Frame Load(stream::Claimed claimed, const stream::FrameHeader& header, FrameStorage& frame);
  void CountOnce(uint64_t sequence);  // As delivered.
  // When every frame is held: waits for one that only a GPU or a fence still holds. An error means
  // that there is no such frame, or that the deadline has passed.
  absl::Status AwaitDevices(Deadline deadline) const;
  // Waits for a fence of a parked frame. False if there is none, or it is late.
  bool AwaitParked(Deadline deadline) const;
  absl::Status LearnFormat(uint32_t generation, uint32_t slot);
  absl::StatusOr<Pool::Shared> PoolServing(uint32_t generation);

  absl::Status NoFrame(std::optional<StreamHealth> trouble) const;
  absl::Status AllHeld() const;

  // In a backlog, how many frames take as long as a page walk and a line from another core.
  static constexpr uint64_t kPrefetchAhead = 4;

  // What each frame needs comes first.
  std::atomic<bool> started_ = false;
  mutable BiasedMutex mutex_;
  StorageList<FrameStorage> idle_;
  StorageList<FrameStorage> parked_;  // Only their fences hold these.
  // The format of the last frame, which the next is likely to have too.
  FrameFormat::Shared format_;
  // The sequence numbers that have been counted as delivered, by their low bits. It has a place for
  // each frame of the window.
  std::vector<uint64_t> counted_;
  const uint64_t counted_mask_ = counted_.size() - 1;
  const absl::Duration spin_;
  StreamMonitor monitor_;

  SubscriberCore& owner_;
  const std::string name_;  // Quoted.
  const uint64_t stream_id_;
  const uint64_t history_;
  const uint64_t floor_;
  // Made once, so that a poll that finds nothing allocates nothing.
  const absl::Status timed_out_;
  std::vector<FrameStorage> frames_;
  uint64_t last_taken_ = 0;  // By number.
  Pool::Shared newest_pool_;
  uint32_t newest_generation_ = 0;  // That a format has had.
  uint32_t last_before_healing_ = 0;
  Layout last_layout_;  // Empty before the first frame.
  // Frames that the library holds for a GPU. The last of them may be what keeps this alive.
  const std::shared_ptr<std::atomic<uint32_t>> expected_releases_ =
      std::make_shared<std::atomic<uint32_t>>();
  const ForkCleanup disinherit_{
      [this] { std::ranges::for_each(frames_, &FrameStorage::Disinherit); }};
};

inline void SubscriberState::MakeIdle(FrameStorage& frame) {
  reader().Release(frame.claim_);
  idle_.push_front(frame);
}

inline void SubscriberState::CountOnce(uint64_t sequence) {
  if (std::exchange(counted_[sequence & counted_mask_], sequence) != sequence)
    reader().CountDelivery();
}

[[gnu::always_inline]] inline Frame SubscriberState::Load(stream::Claimed claimed,
                                                          const stream::FrameHeader& header,
                                                          FrameStorage& frame) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  StorageRef opened = frame.Open(claimed.slot, /*writable=*/false);
  frame.id.sequence = claimed.sequence;
  frame.timestamp_ns = header.timestamp_ns.load(kRelaxed);
  frame.source = {header.source_stream.load(kRelaxed), header.source_sequence.load(kRelaxed)};
  frame.user_size = header.user_size.load(kRelaxed);
  if (frame.user_size != 0) frame.CopyUserData(header);
  return Frame(std::move(opened));
}

[[gnu::always_inline]] inline Frame SubscriberState::TryReceive() {
  if (!mutex_.TryWithBias()) [[unlikely]]
    return Frame({});
  const auto idle = idle_.begin();
  if (idle != idle_.end() && idle->lean()) [[likely]] {
    const uint64_t newest = reader().head();
    if (const stream::Claimed claimed = reader().TakeAtCursor(newest, idle->claim_)) [[likely]] {
      const stream::FrameHeader& header = reader().board().header(claimed.slot);
      if (header.generation.load(std::memory_order_relaxed) == idle->generation_ &&
          header.layout_size.load(std::memory_order_relaxed) == 0) [[likely]] {
        if (newest - claimed.sequence >= kPrefetchAhead)
          monitor_.LinesOf(claimed.sequence + kPrefetchAhead).Prefetch();
        idle_.pop_front();
        CountOnce(claimed.sequence);
        Frame frame = Load(claimed, header, *idle);
        reader().PassAtCursor();
        mutex_.UnlockWithBias();
        return frame;
      }
      reader().Release(idle->claim_);
    }
  }
  mutex_.UnlockWithBias();
  return Frame({});
}

inline void SubscriberState::Return(FrameStorage& frame) {
  if (mutex_.TryWithBias()) [[likely]] {
    const bool lean = frame.lean();
    if (lean) MakeIdle(frame);
    mutex_.UnlockWithBias();
    if (lean) return;
  }
  ReturnAny(frame);
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_STATE_H_
