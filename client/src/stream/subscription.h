// What a Subscriber is: a seat, and whichever seat replaces it if the stream is created again while
// it is orphaned.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIPTION_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIPTION_H_

#include <atomic>
#include <forward_list>
#include <memory>
#include <optional>

#include "client/src/stream/epoll.h"
#include "client/src/stream/subscriber_core.h"
#include "shm/os/per_process.h"

namespace tensorbroker::internal {

// Thread-safe.
class Subscription : public Uninheritable {
 public:
  explicit Subscription(std::shared_ptr<SubscriberCore> core);
  Subscription(const Subscription&) = delete;
  Subscription& operator=(const Subscription&) = delete;
  // A frame may keep the seat, and must not keep a lossless publisher waiting.
  ~Subscription() { core_->Retire(); }

  // The present seat. It moves on once the old one has given its last frame.
  std::shared_ptr<SubscriberCore> Seat() {
    std::shared_ptr<SubscriberCore> core = present_.load(std::memory_order_acquire)->lock();
    return core != nullptr && !core->state().monitor().replaced() ? std::move(core) : MoveOn();
  }

  absl::StatusOr<Frame> Receive(absl::Duration timeout) {
    return ReceiveOr([&] { return ReceiveAny(timeout); });
  }
  // Its lean way, which calls `general` if it is not open; see SlotStorage::lean.
  template <typename General>
  [[gnu::always_inline]] absl::StatusOr<Frame> ReceiveOr(const General& general) {
    if (receiver_.load(std::memory_order_relaxed) == ThreadPointer()) [[likely]] {
      if (Frame frame = receivers_seat_->state().TryReceive()) [[likely]]
        return frame;
    }
    return general();
  }
  // Its general way.
  absl::StatusOr<Frame> ReceiveAny(absl::Duration timeout);
  int fd();
  SubscriberStats stats();

  std::atomic<int64_t> chosen_at = 0;  // When WaitAny last chose this one.

 private:
  std::shared_ptr<SubscriberCore> MoveOn();

  // The first thread to receive keeps the seat that it last used, and so need not count a reference
  // for each frame. Only it uses that pointer.
  std::atomic<const void*> receiver_ = nullptr;
  std::shared_ptr<SubscriberCore> receivers_seat_;

  // Any thread finds the seat through these, and takes no lock. None is ever erased.
  std::forward_list<std::weak_ptr<SubscriberCore>> seats_;
  std::atomic<const std::weak_ptr<SubscriberCore>*> present_;
  std::atomic<bool> fd_in_use_ = false;

  LightMutex mutex_;
  std::shared_ptr<SubscriberCore> core_;
  std::optional<Epoll> epoll_;  // Wraps the doorbell, so that fd() outlasts a seat.
  SubscriberStats earlier_;     // Of the seats that have been replaced.
};

// Makes a seat's doorbell readable just while Receive has news.
void Arm(SubscriberCore& core);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIPTION_H_
