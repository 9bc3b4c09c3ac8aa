// A subscriber's frame path: its claims, its reader and their lock. It never calls the daemon. When
// a frame needs a block that is not mapped, or more room, it asks the session's thread, and waits.
// See tensorbroker/subscriber.h for each call's contract.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_DATA_PATH_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_DATA_PATH_H_

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "client/src/stream/attachment.h"
#include "client/src/stream/epoll.h"
#include "client/src/stream/frame_storage.h"
#include "client/src/stream/pins.h"
#include "client/src/stream/receive_wait.h"
#include "client/src/stream/upstreams.h"
#include "client/src/tensor/view_storage.h"
#include "shm/os/biased_mutex.h"
#include "shm/stream/window.h"
#include "tensorbroker/subscriber.h"

namespace tensorbroker::internal {

// Thread-safe.
class SubscriberDataPath {
 public:
  // `owner` has this. `options.max_held` is 0 if the room follows use.
  SubscriberDataPath(SubscriberControl& owner, const SubscribeOptions& options,
                     std::shared_ptr<FrameSource> source, std::shared_ptr<Forwarders> forwarders);

  // The fast path; see SlotStorage::fast_path. The frame is empty if that is not open, or if the
  // board's presence is not `expected`.
  Frame TryReceive(const stream::Presence* expected = nullptr);
  absl::StatusOr<Frame> ReceiveSlow(ReceiveWait wait);
  absl::StatusOr<Frame> Receive(absl::Duration timeout) {
    if (Frame frame = TryReceive()) return frame;
    return ReceiveSlow(ReceiveWait(timeout));
  }

  // Has the next Receive give this error.
  void Defer(absl::Status error);

  absl::StatusOr<Frame> Take(uint64_t sequence);

  // For a seat upstream: claims the frame that `buffer` is of. It never waits.
  UpstreamClaim TakeForwarded(const CarriedBuffer& buffer);

  // For a publisher that forwards this subscriber's frames.
  Forwarders& forwarders() { return *forwarders_; }
  void NoteFeed(const FrameStorage& frame, uint64_t stream, uint64_t sequence);  // See Seat.
  std::atomic<int> pinned = 0;                                                   // See Pins.

  // The source to look at for earlier frames. From now on the publisher keeps those for it.
  std::shared_ptr<const FrameSource> LookBack();
  std::shared_ptr<const FrameSource> source();

  // How things stand, for a StreamSet.
  struct Outlook {
    uint64_t stream_id = 0;
    stream::Presence presence = {};
    // Not 0 while there is one. No other of this subscriber's has the same.
    uint64_t publisher = 0;
    uint64_t next = 0;         // The first frame that its counts do not include.
    bool started = false;      // The seat has been admitted.
    bool has_frame = false;    // One is due.
    bool can_receive = false;  // And Receive has not found that it must wait for something else.
    bool unmappable = false;   // Its block could not be mapped.
    bool refused = false;      // The last Receive dropped a frame for want of a seat upstream.
    bool finished = false;     // No more will come to this seat.
    Deadline answer_by = Deadline::At(0);  // See ReceiveWait::HasTime.
  };
  Outlook Look();     // On a frame's path.
  Outlook Inspect();  // From any other thread.

  // Until this version of the table is in force, which admits the seat. It must be this daemon's.
  absl::Status AwaitVersion(uint64_t version, Deadline deadline);

  // Whether Receive has a frame or a new error to give.
  bool HasNews();

  // Makes the doorbell readable only while there is news.
  void Arm(absl::FunctionRef<bool(const Outlook&)> has_news);
  // Arms it, and gives a descriptor to poll once.
  int ArmForPoll();

  // From now on `epoll` is readable, with this tag, while the doorbell is.
  absl::Status ReportTo(std::shared_ptr<const Epoll> epoll, void* tag);
  int fd();

  // Sleeps until the doorbell would ring, or Wake is called after `woken` has become true. It gives
  // false, at once, if only the epoll can tell of its news.
  bool Sleep(absl::FunctionRef<bool(const Outlook&)> has_news, absl::FunctionRef<bool()> woken,
             Deadline deadline);
  void Wake();

  Layout layout();
  SubscriberStats stats();

  // Wants no more frames, though some may still be held.
  void Retire();
  // See KeepAliveForFrames. It retires too.
  void HandOver(const std::shared_ptr<void>& owner);

  // For the control side. Each exchange with the daemon starts with BeginSync, and ends with
  // EndSync.
  struct Wishes {
    uint32_t room;          // That it has.
    uint32_t more_room;     // That it would like, or 0.
    uint32_t epoch;         // Of the oldest board that it needs.
    bool released_retired;  // As in UpdateSeatRequest.
  };
  Wishes BeginSync();
  void EndSync(absl::Status outcome, absl::Status room_refusal);
  // Gives up the room that is not in use, and says what a new seat needs.
  uint32_t LeastRoom();
  // The seat has this room, once this version is in force.
  void GrantRoom(uint32_t room, uint64_t version);
  void AddSource(std::shared_ptr<FrameSource> source);
  void SetBlocks(FrameSource& source, FrameSource::Blocks blocks, Layout pool_layout);
  // With no daemon, silence may be the only sign of trouble.
  void ListenForSilence();
  void StateChanged();
  void Tick();  // See RetrySoon.

  std::atomic<int64_t> chosen_at = 0;  // When WaitAny last chose this one.

 private:
  friend FrameStorage;

  // Why a frame that is due cannot be taken.
  enum class Stall { kNone, kFull, kUnmapped, kUpstream };

  void Return(FrameStorage& frame);
  [[gnu::noinline]] void ReturnSlow(FrameStorage& frame);
  void NoteGpuHolds(int change);

  // Tries `attempt` until it gives a frame or an error, or the wait is over.
  absl::StatusOr<Frame> Await(ReceiveWait& wait, bool for_next,
                              absl::FunctionRef<absl::StatusOr<Frame>()> attempt);

  // The rest need the lock.

  // Starts a seat that has been admitted, and leaves a source that has a successor and no more
  // frames. With `at_once`, it leaves any frames too. It gives whether the seat has started.
  bool Advance(bool at_once = false);
  void MoveOn();
  void UsePresentSource();

  // OK if the call should go on waiting.
  absl::Status WhyNotToWait(ReceiveWait& wait, StreamHealth health);
  Deadline AnswerBy() const;

  // These give an empty frame, or null, if they have to wait.
  absl::StatusOr<Frame> TakeDue();
  absl::StatusOr<Frame> TakeByNumber(uint64_t sequence);
  // Gives the first idle frame, whose claim word has just been used, its block and layout, and
  // takes it. If there is no frame to give, that claim is released.
  absl::StatusOr<Frame> Occupy(const std::shared_ptr<FrameSource>& source, stream::Claimed claimed);
  absl::StatusOr<const Block*> FindBlock(const FrameSource& source, uint64_t id, uint32_t slot);
  absl::StatusOr<std::optional<Notes>> ReadNotes(const FrameSource& source, uint32_t slot,
                                                 FrameStorage& frame);
  absl::StatusOr<const Layout*> DecodeLayout(std::string_view encoded);
  absl::Status BadHeader(std::string_view why) const;
  Frame Load(stream::Claimed claimed, const stream::Board& board, const Block& block,
             FrameStorage& frame);
  void CountOnce(uint64_t sequence);  // As delivered.

  // Forwarded frames: subscriber_cargo.cc. The first gives a ViewStorage that lacks its slot, or
  // NOT_FOUND if some of its memory has gone.
  absl::StatusOr<StorageRef> TakeCargo(const Notes& notes, const Block& block);
  absl::StatusOr<std::shared_ptr<const Frame>> ClaimUpstream(const CarriedBuffer& buffer);
  // Wakes the waiters in a while, and later each time, since what they wait for rings another seat.
  void RetrySoon();

  // Room: subscriber_room.cc.
  bool HasIdleFrame();
  // When there is none: asks for more room if it may. An error means that waiting will not help.
  absl::Status MakeRoom(bool wait_for_devices);
  absl::Status AskForRoom();
  absl::Status AllHeld(std::string_view why) const;
  void MakeIdle(FrameStorage& frame);
  void Release(FrameStorage& frame);  // That is the slow way to do it, which any frame can take.
  // An epoll that is readable when a parked frame may be free, or the doorbell is.
  UniqueFd WatchFences();
  void PlanTrim();
  void TrimRoom();
  uint32_t held() const { return room_ - idle_.size(); }
  absl::Span<const std::unique_ptr<FrameStorage>> frames() const { return {frames_.data(), room_}; }

  void AskControl();
  void CloseFastPath();
  void ForgetCachedBlocks();

  // News: subscriber_news.cc.
  void Changed();  // Wakes every waiter, for a change that this process has made.
  StreamHealth Health(stream::Presence presence) const;
  Outlook LookLocked();
  bool HasNewsLocked();
  void ArmLocked(absl::FunctionRef<bool()> has_news);
  absl::Status NoFrame(StreamHealth health) const;
  FrameSource& present() const { return *sources_.front(); }

  // How long a call waits for the daemon past its own timeout, when a frame that is due needs that.
  static constexpr absl::Duration kPatience = absl::Seconds(2);
  // In a backlog, how many frames take as long as a page walk and a line from another core.
  static constexpr uint64_t kPrefetchAhead = 4;

  // What each frame needs comes first.
  mutable BiasedMutex mutex_;
  StorageList<FrameStorage> idle_;
  const stream::Reader* reader_ = nullptr;  // These five are the present source's.
  uint64_t* counted_ = nullptr;
  uint64_t counted_mask_ = 0;
  const Block** cached_blocks_ = nullptr;
  uint32_t cached_mask_ = 0;
  FrameHints hints_;

  SubscriberControl& control_;
  const Attachment& owner_;
  const absl::Duration spin_;
  const bool follows_use_;
  const uint32_t first_room_;
  const std::shared_ptr<Forwarders> forwarders_;
  const absl::Status timed_out_;  // Made once, so that a poll that finds nothing allocates nothing.

  // The present one, and then its successors.
  std::vector<std::shared_ptr<FrameSource>> sources_;
  std::vector<std::shared_ptr<FrameSource>> spent_sources_;  // For the session's thread to unmap.
  uint32_t moves_ = 0;
  SubscriberStats earlier_;  // Of the seats that have been replaced.
  uint64_t last_taken_ = 0;  // By number.
  bool has_cached_blocks_ = false;
  bool looks_back_;
  bool has_received_ = false;
  bool retired_ = false;
  bool released_retired_ = false;
  Layout pool_layout_;
  Layout layout_;  // Of the last frame. Empty before the first.
  LayoutCache layouts_;
  absl::Status deferred_;

  // By claim word. The first `room_` are in use or idle.
  std::array<std::unique_ptr<FrameStorage>, stream::kMaxHeld> frames_;
  StorageList<FrameStorage> parked_;  // Only their fences hold these.
  uint32_t room_ = 0;
  uint32_t granted_room_ = 0;  // By the daemon. It is ours once `granted_in_` is in force.
  uint64_t granted_in_ = 0;
  uint32_t wanted_room_ = 0;
  absl::Status room_refusal_;
  Deadline refusal_stands_until_ = Deadline::At(0);
  uint32_t peak_ = 0;  // The most that it has held since a trim was planned.
  Deadline trim_at_ = Deadline::Never();
  int gpu_holds_ = 0;  // Frames that the library holds for a GPU.

  Stall stall_ = Stall::kNone;
  uint64_t stalled_at_ = 0;  // The frame that is unmapped, or waits upstream.
  // As of the last attempt: the seat, this or one upstream, that a forwarder must make room in.
  const SubscriberDataPath* short_of_room_ = nullptr;
  bool refused_upstream_ = false;
  absl::Duration retry_pause_;  // 0 until a frame has had to wait.
  std::atomic<Deadline> retry_at_ = Deadline::Never();
  uint64_t missing_block_ = 0;
  uint64_t syncs_begun_ = 0;
  uint64_t syncs_ended_ = 0;
  uint64_t awaited_sync_ = 0;
  absl::Status sync_outcome_;
  Deadline answer_by_ = Deadline::At(0);
  std::atomic<uint32_t> changes_ = 0;

  StreamHealth reported_;
  uint32_t outages_ = 0;
  bool shut_out_ = false;
  std::optional<uint64_t> silent_at_;  // A head.
  std::optional<uint64_t> last_heard_;
  Deadline quiet_until_ = Deadline::Never();

  std::shared_ptr<const Epoll> epoll_;  // Wraps the doorbell, so that it outlasts a seat.
  void* epoll_tag_ = nullptr;
  bool fd_in_use_ = false;

  const ForkCleanup disinherit_{[this] {
    for (const auto& frame : frames()) frame->Disinherit();
  }};
};

inline void SubscriberDataPath::MakeIdle(FrameStorage& frame) {
  frame.in_use_ = false;
  idle_.push_front(frame);
}

inline void SubscriberDataPath::CountOnce(uint64_t sequence) {
  if (std::exchange(counted_[sequence & counted_mask_], sequence) != sequence)
    reader_->CountDelivery();
}

[[gnu::always_inline]] inline Frame SubscriberDataPath::Load(stream::Claimed claimed,
                                                             const stream::Board& board,
                                                             const Block& block,
                                                             FrameStorage& frame) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const stream::FrameHeader& header = board.header(claimed.slot);
  idle_.pop_front();
  frame.in_use_ = true;
  StorageRef opened = frame.Open(block, claimed.slot, /*writable=*/false);
  FrameFacts& facts = frame.facts_;
  facts.id.sequence = claimed.sequence;
  facts.timestamp_ns = header.timestamp_ns.load(kRelaxed);
  facts.source = {header.source_stream.load(kRelaxed), header.source_sequence.load(kRelaxed)};
  facts.user_size = header.user_size.load(kRelaxed);
  if (facts.user_size != 0) frame.CopyUserData(board.extras(claimed.slot));
  return Frame(std::move(opened));
}

[[gnu::always_inline]] inline Frame SubscriberDataPath::TryReceive(
    const stream::Presence* expected) {
  if (!mutex_.TryWithBias()) [[unlikely]]
    return Frame({});
  const auto idle = idle_.begin();
  const stream::Reader& reader = *reader_;
  if (idle != idle_.end() && idle->fast_path() &&
      (expected == nullptr || reader.board().presence() == *expected)) [[likely]] {
    const uint64_t head = reader.window().head;
    if (const stream::Claimed claimed = reader.TakeAtCursor(head, idle->claim_)) [[likely]] {
      const stream::FrameHeader& header = reader.board().header(claimed.slot);
      const Block* const block = cached_blocks_[claimed.slot & cached_mask_];
      if (block != nullptr && header.block.load(std::memory_order_relaxed) == block->id &&
          block->Has(claimed.slot) && header.notes_size.load(std::memory_order_relaxed) == 0)
          [[likely]] {
        if (head - claimed.sequence >= kPrefetchAhead) {
          const uint64_t ahead = reader.board().SlotOf(claimed.sequence + kPrefetchAhead);
          if (reader.board().IsSlot(ahead)) hints_.In(reader.board(), ahead).Prefetch();
        }
        CountOnce(claimed.sequence);
        Frame frame = Load(claimed, reader.board(), *block, *idle);
        reader.PassAtCursor();
        mutex_.UnlockWithBias();
        return frame;
      }
      reader.Release(idle->claim_);
    }
  }
  mutex_.UnlockWithBias();
  return Frame({});
}

inline void SubscriberDataPath::Return(FrameStorage& frame) {
  if (mutex_.TryWithBias()) [[likely]] {
    const bool fast = frame.fast_path();
    if (fast) {
      reader_->Release(frame.claim_);
      MakeIdle(frame);
    }
    mutex_.UnlockWithBias();
    if (fast) return;
  }
  ReturnSlow(frame);
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_DATA_PATH_H_
