// A publisher that the program has dropped keeps its pins, and the holders of its imports, for as
// long as its subscribers need them. The stream is free for the next publisher meanwhile.

#include <algorithm>
#include <map>
#include <utility>

#include "client/src/stream/publisher_control.h"
#include "shm/os/interruption.h"
#include "shm/os/thread.h"
#include "shm/out_of_memory.h"

namespace tensorbroker::internal {

namespace {

constexpr absl::Duration kFirstLook = absl::Milliseconds(2);
constexpr absl::Duration kBetweenLooks = absl::Milliseconds(100);

}  // namespace

// What a publisher that has gone still keeps for the subscribers that it had.
class PublisherControl::Leftovers {
 public:
  Leftovers(PublisherControl& owner, std::vector<stream::SubscriberEntry> subscribers)
      : owner_(owner), board_(owner.data_path_.board()), subscribers_(std::move(subscribers)) {
    for (const uint32_t slot : owner.imported_.Held())
      frames_[slot] = board_.header(slot).sequence.load();
    if (frames_.empty()) return;
    const uint64_t head = board_.window().head;
    for (const stream::SubscriberEntry& entry : subscribers_)
      entry.link->seat.words().watched_through = head;
    board_.closed_through() = head;
  }

  // Lets go of what nobody needs any more, and gives whether that was all.
  bool Release() {
    std::erase_if(subscribers_,
                  [](const auto& entry) { return stream::HasHungUp(entry.link->doorbell.get()); });
    Pins& pins = owner_.forwarder_.pins();
    pins.ReleaseIf([this](uint64_t sequence) { return !IsAwaited(sequence); });
    std::erase_if(frames_,
                  [this](const auto& frame) { return Reclaim(frame.first, frame.second); });
    std::vector<bool> busy(board_.geometry().slots());
    for (const auto& [slot, sequence] : frames_) busy[slot] = true;
    owner_.imported_.Release(busy);
    return pins.empty() && frames_.empty();
  }

 private:
  bool IsAwaited(uint64_t sequence) const {
    const stream::Window window = board_.window();
    return window.Has(sequence) && std::ranges::any_of(subscribers_, [&](const auto& entry) {
             return entry.Awaits(window, sequence);
           });
  }

  bool IsClaimed(uint32_t slot) const {
    bool claimed = false;
    for (const stream::SubscriberEntry& entry : subscribers_) {
      // Its room may have grown since.
      entry.link->seat.ForEachClaim(stream::kMaxHeld, board_.geometry().slots(),
                                    [&](uint32_t each) { claimed |= each == slot; });
    }
    return claimed;
  }

  // As Writer::Reclaim, though the next publisher may have the board by now.
  bool Reclaim(uint32_t slot, uint64_t sequence) const {
    std::atomic<uint64_t>& named = board_.header(slot).sequence;
    if (const uint64_t present = named.load(); present != sequence && present != 0) return true;
    if (IsAwaited(sequence) || IsClaimed(slot)) return false;
    named.compare_exchange_strong(sequence, 0);
    std::atomic_thread_fence(std::memory_order_seq_cst);  // [reclaim]
    const Block* const block = table_->At(slot);
    return !IsClaimed(slot) && (block == nullptr || !block->IsFenced());
  }

  PublisherControl& owner_;
  const stream::Board& board_;
  const std::shared_ptr<const SlotTable> table_ = owner_.data_path_.table();
  std::vector<stream::SubscriberEntry> subscribers_;
  std::map<uint32_t, uint64_t> frames_;  // By slot, the frame that each holder is kept for.
};

void PublisherControl::Closing() {
  if (forwarder_.pins().empty() && imported_.lent() == 0) return;
  const auto leftovers = std::make_shared<Leftovers>(*this, data_path_.Close());
  if (leftovers->Release()) return;
  // If no thread starts, they stay for good, which is safe.
  lingering_ = shared_from_this();
  absl::StatusOr<Thread> thread = Thread::Start("tb-linger", [this, leftovers] {
    const auto all_released = [&] {
      return CatchOutOfMemory([&]() -> absl::StatusOr<bool> { return leftovers->Release(); })
          .value_or(false);
    };
    for (absl::Duration pause = kFirstLook; !all_released();
         pause = std::min(2 * pause, kBetweenLooks))
      InterruptibleSleep(Deadline::After(pause)).IgnoreError();
    const std::shared_ptr<Watcher> last = std::move(lingering_);
  });
  if (thread.ok()) thread->Detach();
}

}  // namespace tensorbroker::internal
