#include "client/src/stream/subscriber_state.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <utility>

#include "client/src/stream/subscriber_core.h"
#include "proto/layout_codec.h"
#include "shm/format.h"
#include "shm/os/dma_buf.h"
#include "shm/os/futex.h"
#include "shm/scope_exit.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

// Lets a lock go while it lives.
class Unlocked {
 public:
  explicit Unlocked(BiasedMutex& mutex) : mutex_(mutex) { mutex.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { mutex_.lock(); }

 private:
  BiasedMutex& mutex_;
};

}  // namespace

SubscriberState::SubscriberState(SubscriberCore& owner, Setup setup)
    : counted_(std::bit_ceil(setup.reader.board.geometry().depth())),
      spin_(setup.spin),
      monitor_(std::move(setup.reader)),
      owner_(owner),
      name_(Quote(setup.name)),
      stream_id_(setup.stream_id),
      history_(setup.history),
      floor_(setup.floor),
      timed_out_(absl::DeadlineExceededError(Sprintf("stream %s has no new frame", name_))),
      frames_(reader().seat().max_held()),
      newest_pool_(std::move(setup.pool)) {
  for (uint32_t claim = frames_.size(); claim-- > 0;) {
    FrameStorage& frame = frames_[claim];
    frame.owner_ = &owner;
    frame.claim_ = claim;
    frame.id.stream = stream_id_;
    idle_.push_front(frame);
  }
  UseFormat(FrameFormat::Of(newest_pool_));
}

bool SubscriberState::TryStart() {
  if (!reader().admitted()) return false;
  const std::lock_guard lock(mutex_);
  if (started_) return true;
  reader().Rewind(history_, floor_);
  started_ = true;
  return true;
}

void SubscriberState::Retire() {
  const std::lock_guard lock(mutex_);
  started_ = true;
  reader().Retire();
}

void SubscriberState::DropPools() {
  // It serves no generation. What these two end up with is unmapped after the lock is let go.
  Pool::Shared pool = std::make_shared<const Pool>(Pool{.first_generation = 1, .layout = layout()});
  FrameFormat::Shared format = FrameFormat::Of(pool);
  const std::lock_guard lock(mutex_);
  newest_pool_.swap(pool);
  format_.swap(format);
  for (FrameStorage& frame : frames_) frame.set_lean(false);
  for (FrameStorage& frame : idle_) frame.SetFormat(nullptr);
}

void SubscriberState::KeepWhileInUse(const std::shared_ptr<void>& owner) {
  const std::lock_guard lock(mutex_);
  for (FrameStorage& frame : frames_) {
    frame.kept_end_ = owner;
    frame.set_lean(false);
  }
  for (FrameStorage& frame : idle_) frame.kept_end_.reset();
  for (FrameStorage& frame : parked_) frame.kept_end_.reset();
}

void SubscriberState::UseFormat(FrameFormat::Shared format) {
  const FrameFormat::Shared old = std::exchange(format_, std::move(format));
  for (FrameStorage& frame : frames_) frame.set_lean(false);
  for (FrameStorage& frame : idle_) frame.SetFormat(nullptr);
  if (old != nullptr && old->pool == format_->pool) return;
  newest_generation_ = std::max(newest_generation_, format_->pool->generation);
  monitor_.Expect(*format_->pool);
}

std::vector<Pool::Shared> SubscriberState::pools() const {
  std::vector<Pool::Shared> pools;
  pools.reserve(2);
  const std::lock_guard lock(mutex_);
  pools.assign({newest_pool_, format_->pool});
  return pools;
}

void SubscriberState::UseNewestPool(Pool::Shared newest) {
  // What these end up with is unmapped after the lock is let go.
  const FrameFormat::Shared fresh = FrameFormat::Of(newest);
  FrameFormat::Shared old;
  const std::lock_guard lock(mutex_);
  const uint32_t present = format_->pool->generation;
  // The daemon may lack a pool from before it healed, though that still has frames.
  const bool unused =
      present > last_before_healing_ && std::ranges::count(newest->message.kept(), present) == 0;
  if (present < newest->generation && (unused || newest->Serves(present))) {
    old = format_;
    UseFormat(fresh);
  }
  if (newest_pool_->generation <= newest->generation) newest_pool_.swap(newest);
}

void SubscriberState::Healed() {
  monitor_.Healed();
  const std::lock_guard lock(mutex_);
  last_before_healing_ = newest_generation_;
}

absl::StatusOr<Frame> SubscriberState::Receive(ReceiveWait& wait) {
  while (true) {
    if (Frame frame = TryReceive()) return frame;
    if (reader().HasFrame()) {
      const BiasedMutex::FrameLock lock(mutex_);
      if (!HasIdleFrame()) {
        TB_RETURN_IF_ERROR(AwaitDevices(wait.deadline()));
        continue;
      }
      FrameStorage& frame = idle_.front();
      if (const stream::Claimed claimed = reader().TakeNext(reader().head(), frame.claim_)) {
        monitor_.LinesOf(claimed.sequence).Prefetch();
        absl::Status occupied = Occupy(claimed, frame);
        if (reader().seat().Cursor() > claimed.sequence) {  // Another thread came meanwhile.
          if (occupied.ok()) MakeIdle(frame);
          continue;
        }
        // A frame that cannot be read now, for want of the daemon or of memory, stays due.
        if (occupied.ok() || absl::IsDataLoss(occupied) || absl::IsAborted(occupied))
          reader().Pass(claimed.sequence);
        if (occupied.ok()) {
          CountOnce(claimed.sequence);
          return Load(claimed, reader().board().header(claimed.slot), frame);
        }
        // A stream that has healed may lack its older pools, whose frames are then no history.
        if (!absl::IsDataLoss(occupied) || claimed.sequence >= reader().seat().words().admitted)
          return occupied;
        continue;
      }
    }
    if (!wait.Wait(monitor_, spin_)) return NoFrame(wait.trouble());
  }
}

absl::StatusOr<Frame> SubscriberState::Take(uint64_t sequence) {
  const BiasedMutex::FrameLock lock(mutex_);
  if (!HasIdleFrame()) return AllHeld();
  FrameStorage& frame = idle_.front();
  const stream::Claimed claimed = reader().Take(sequence, reader().head(), frame.claim_);
  if (!claimed) {
    return absl::NotFoundError(Sprintf(
        "frame %d is not among the last %d of stream %s, whose newest is %d; for a later stage, "
        "depth must exceed frames a second x its latency + 1",
        sequence, reader().board().geometry().depth(), name_, reader().head()));
  }
  TB_RETURN_IF_ERROR(Occupy(claimed, frame));
  last_taken_ = std::max(last_taken_, sequence);
  if (sequence >= reader().seat().First()) CountOnce(sequence);
  return Load(claimed, reader().board().header(claimed.slot), frame);
}

absl::Status SubscriberState::Occupy(stream::Claimed claimed, FrameStorage& frame) {
  const stream::Board& board = reader().board();
  idle_.pop_front();
  frame.set_lean(false);
  frame.generation_ = board.header(claimed.slot).generation.load(std::memory_order_relaxed);
  if (!format_->pool->Serves(frame.generation_) ||
      board.EncodedLayout(claimed.slot) != format_->encoded) {
    bool learnt = false;
    const ScopeExit undo([&] {
      if (learnt) return;
      frame.SetFormat(nullptr);
      MakeIdle(frame);
    });
    TB_RETURN_IF_ERROR(LearnFormat(frame.generation_, claimed.slot));
    learnt = true;
  }
  if (frame.format_ != format_) {
    frame.SetFormat(format_);
    last_layout_ = format_->layout;
  }
  // The lean way does not look at fences.
  frame.set_lean(format_->encoded.empty() && !format_->pool->has_dma_bufs);
  return absl::OkStatus();
}

void SubscriberState::ReturnAny(FrameStorage& frame) {
  if (frame.inherited()) return;
  // These go after the lock. The first may be the last, and own this.
  std::shared_ptr<void> owner;
  FrameFormat::Shared replaced;
  const BiasedMutex::FrameLock lock(mutex_);
  owner = std::move(frame.kept_end_);
  if (frame.format_ != format_ || !frame.fences_.empty()) replaced = frame.SetFormat(nullptr);
  frame.fences_.empty() ? MakeIdle(frame) : parked_.push_front(frame);
}

bool SubscriberState::HasIdleFrame() {
  const auto has_signalled = [](const UniqueFd& fence) {
    return AwaitFence(fence.get(), Deadline::At(0)).ok();
  };
  for (FrameStorage& frame : parked_) std::erase_if(frame.fences_, has_signalled);
  parked_.remove_and_dispose_if([](const FrameStorage& frame) { return frame.fences_.empty(); },
                                [this](FrameStorage* frame) { MakeIdle(*frame); });
  return !idle_.empty();
}

absl::Status SubscriberState::AwaitDevices(Deadline deadline) const {
  const uint32_t expected = *expected_releases_;
  if (expected == 0) return AwaitParked(deadline) ? absl::OkStatus() : AllHeld();
  if (deadline.passed()) {
    return absl::DeadlineExceededError(Sprintf(
        "a GPU has not finished with the frames that this subscriber holds of stream %s", name_));
  }
  const Unlocked unlocked(mutex_);
  FutexWait(*expected_releases_, expected, deadline);
  return absl::OkStatus();
}

bool SubscriberState::AwaitParked(Deadline deadline) const {
  std::array<UniqueFd, stream::kMaxHeld> copies;  // Another thread may close the frames' own.
  std::array<pollfd, stream::kMaxHeld> fences;
  size_t count = 0;
  for (const FrameStorage& frame : parked_) {
    copies[count] = Duplicate(frame.fences_.front().get()).value_or(UniqueFd());
    fences[count] = {copies[count].get(), POLLIN, 0};
    ++count;
  }
  const Unlocked unlocked(mutex_);
  const timespec wait = absl::ToTimespec(deadline.remaining());
  return count != 0 && ppoll(fences.data(), count, &wait, nullptr) != 0;
}

absl::StatusOr<Pool::Shared> SubscriberState::PoolServing(uint32_t generation) {
  if (generation == 0) return absl::NotFoundError("no pool has generation 0");
  if (newest_pool_->Serves(generation)) return newest_pool_;
  if (format_->pool->Serves(generation)) return format_->pool;
  std::vector<Pool::Shared> known = {newest_pool_, format_->pool};
  const Unlocked unlocked(mutex_);  // Dropping a frame must not wait for the daemon.
  return owner_.FetchPool(generation, std::move(known));
}

absl::Status SubscriberState::LearnFormat(uint32_t generation, uint32_t slot) {
  const auto broken = [this](const absl::Status& cause) {
    return absl::DataLossError(
        Sprintf("the publisher of stream %s wrote a bad header, so a frame is dropped: %s", name_,
                cause.message()));
  };
  absl::StatusOr<Pool::Shared> pool = PoolServing(generation);
  if (absl::IsNotFound(pool.status())) return broken(pool.status());
  // From Receive, UNAVAILABLE would mean that the publisher has gone.
  if (absl::IsUnavailable(pool.status()))
    return absl::DeadlineExceededError(pool.status().message());
  if (!pool.ok()) return pool.status();
  if ((*pool)->generation > newest_pool_->generation) newest_pool_ = *pool;
  absl::StatusOr<FrameFormat::Shared> format =
      FrameFormat::Decode(*std::move(pool), std::string(reader().board().EncodedLayout(slot)));
  if (!format.ok()) return broken(format.status());
  UseFormat(*std::move(format));
  return absl::OkStatus();
}

absl::Status SubscriberState::NoFrame(std::optional<StreamHealth> trouble) const {
  if (!trouble) return timed_out_;
  if (trouble->silence != 0) return OrphanedError(name_);
  if (trouble->presence.ended()) {
    return absl::OutOfRangeError(Sprintf("stream %s has ended", name_));
  }
  return absl::UnavailableError(
      Sprintf("stream %s has no publisher; another may take over", name_));
}

absl::Status SubscriberState::AllHeld() const {
  return absl::ResourceExhaustedError(
      Sprintf("this subscriber holds %d frames of stream %s, which is its max_held; drop "
              "one, with its views and mappings, or subscribe with a larger max_held",
              frames_.size(), name_));
}

Layout SubscriberState::layout() const {
  std::unique_lock lock(mutex_);
  if (!last_layout_.empty()) return last_layout_;
  const Layout of_pool = newest_pool_->layout;
  lock.unlock();
  const std::optional<std::string> posted = reader().board().PostedLayout();
  return posted ? ParseLayout(*posted).value_or(of_pool) : of_pool;
}

SubscriberStats SubscriberState::stats() const {
  const std::lock_guard lock(mutex_);
  const uint64_t head = reader().head();
  const stream::Geometry& geometry = reader().board().geometry();
  const uint64_t due = std::max(reader().seat().Cursor(), geometry.Oldest(head));
  uint64_t taken_ahead = 0;
  for (uint64_t sequence = due; sequence <= std::min(head, last_taken_); ++sequence) {
    taken_ahead += counted_[sequence & counted_mask_] == sequence;
  }
  const stream::Tally tally = reader().seat().Count(head, geometry, taken_ahead);
  return {.delivered = tally.delivered, .dropped = tally.dropped, .pending = tally.pending};
}

}  // namespace tensorbroker::internal
