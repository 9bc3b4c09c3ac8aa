// The frames that a forwarder goes on holding. Each is "pinned" while it is in the forwarder's
// window. A reader claims the memory for itself as it takes the frame, so none needs a pin
// afterwards.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_PINS_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_PINS_H_

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "client/src/session/watched_hold.h"
#include "client/src/tensor/storage.h"

namespace tensorbroker::internal {

class FrameStorage;
class PublisherDataPath;
class SubscriberDataPath;

// Thread-safe. Call it with no lock of an end held, since it drops frames.
class Pins {
 public:
  using Frames = absl::InlinedVector<StorageRef, 2>;  // Each is a FrameStorage.

  Pins(PublisherDataPath& data_path, const WatchedHold& hold)
      : data_path_(data_path), hold_(hold) {}

  bool empty() const { return count_.load(std::memory_order_relaxed) == 0; }

  // Before they are published: whether their streams are within kMaxUpstreams.
  absl::Status Admit(const Frames& frames);
  // They are in the frame that has just been published as `sequence`.
  void Add(uint64_t sequence, Frames frames);

  // Lets go of those that have left the window, or that nobody wants any more.
  void Sweep();
  // The same when the publisher has been idle for a while. A driver then gets its newest buffer
  // back too.
  void Tick();

  // Drops the oldest frame that takes room of `end`, though a reader may have yet to get it. It
  // gives false if there is none, or if that reader is lossless.
  bool Yield(const SubscriberDataPath& end);

  void ReleaseIf(absl::FunctionRef<bool(uint64_t sequence)> which);

 private:
  // Counts itself in its subscriber, which then knows that a forwarder can make room for it.
  class Pin {
   public:
    Pin(uint64_t in_frame, StorageRef frame);
    Pin(Pin&&) = default;
    Pin& operator=(Pin&& other) noexcept;
    ~Pin();

    const FrameStorage& frame() const;
    SubscriberDataPath& end() const;

    uint64_t sequence;

   private:
    StorageRef frame_;
    std::shared_ptr<const void> shared_;  // See FrameStorage::shared_claim.
  };

  // How many different frames of `end` are pinned.
  size_t CountOf(const SubscriberDataPath& end) const;
  // These two need the lock.
  bool NewestIsADrivers() const;
  void PlanTick(absl::Duration pause);

  PublisherDataPath& data_path_;
  const WatchedHold& hold_;
  std::atomic<size_t> count_ = 0;

  mutable LightMutex mutex_;  // No other lock is taken under it, but the session's.
  std::vector<Pin> pins_;
  std::map<uint64_t, Deadline> upstreams_;  // By id, until when each counts.
  Deadline next_tick_ = Deadline::Never();
  absl::Duration pause_;
  uint64_t head_at_tick_ = 0;
};

// The publishers that have forwarded a subscriber's frames. Thread-safe, and the same goes for
// locks.
class Forwarders {
 public:
  void Add(const std::shared_ptr<Pins>& pins);

  // Each calls that of Pins, the second until one gives true.
  void Sweep() const;
  bool Yield(const SubscriberDataPath& end) const;

 private:
  absl::InlinedVector<std::shared_ptr<Pins>, 2> Living() const;

  std::atomic<bool> any_ = false;
  mutable LightMutex mutex_;
  std::vector<std::weak_ptr<Pins>> all_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_PINS_H_
