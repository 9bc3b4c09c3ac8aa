#include "client/src/stream/subscriber_state.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/src/out_of_memory.h"
#include "client/src/stream/receive_wait.h"
#include "proto/layout_codec.h"
#include "shm/os/cpu.h"
#include "shm/os/dma_buf.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

// In a backlog, how many frames take as long as a page walk and a line from another core.
constexpr uint64_t kPrefetchAhead = 4;

}  // namespace

SubscriberState::SubscriberState(Setup setup)
    : name_(Quote(setup.name)),
      stream_id_(setup.stream_id),
      spin_(setup.spin),
      history_(setup.history),
      floor_(setup.floor),
      fetch_pool_(std::move(setup.fetch_pool)),
      monitor_(std::move(setup.reader)),
      timed_out_(absl::DeadlineExceededError(absl::StrFormat("stream %s has no new frame", name_))),
      first_lines_(reader().board().geometry().slots()),
      frames_(reader().seat().max_held()),
      counted_(std::bit_ceil(reader().board().geometry().depth())),
      newest_pool_(std::move(setup.pool)) {
  for (uint32_t claim = 0; claim < frames_.size(); ++claim) frames_[claim].claim_ = claim;
  UseFormat(FrameFormat::Of(newest_pool_));
}

bool SubscriberState::TryStart() {
  if (!reader().admitted()) return false;
  const std::lock_guard lock(mutex_);
  if (started_) return true;
  reader().Rewind(history_, floor_);
  first_owed_ = reader().seat().First();
  started_ = true;
  return true;
}

void SubscriberState::Retire() {
  const std::lock_guard lock(mutex_);
  started_ = true;
  reader().Retire();
}

void SubscriberState::UseFormat(FrameFormat::Shared format) {
  const FrameFormat::Shared old = std::exchange(format_, std::move(format));
  for (FrameStorage& frame : frames_) {
    auto use = FrameStorage::Use::kHeld;
    frame.use_.compare_exchange_strong(use, FrameStorage::Use::kHeldInOldFormat);
    if (use == FrameStorage::Use::kIdle) frame.SetFormat(nullptr);
  }
  if (old != nullptr && old->pool == format_->pool) return;
  newest_generation_ = std::max(newest_generation_.load(), format_->pool->generation);
  for (const uint32_t slot : format_->pool->slots) {
    first_lines_[slot].store(format_->pool->plain(slot, 0), std::memory_order_relaxed);
  }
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
  last_before_healing_ = newest_generation_.load();
}

void SubscriberState::PrefetchDue() const {
  const auto prefetch = [this](uint64_t sequence) {
    const std::optional<uint32_t> slot = reader().board().SlotOf(sequence);
    if (!slot) return;
    PrefetchToRead(&reader().board().header(*slot));
    PrefetchToRead(first_lines_[*slot].load(std::memory_order_relaxed));
  };
  const uint64_t newest = reader().head();
  const uint64_t due = reader().Due(newest);
  if (due == 0) return;
  prefetch(due);
  if (newest - due >= kPrefetchAhead) prefetch(due + kPrefetchAhead);
}

absl::StatusOr<Frame> SubscriberState::Receive(std::shared_ptr<SubscriberCore>& owner,
                                               absl::Duration timeout,
                                               std::optional<Deadline>& deadline) {
  for (ReceiveWait wait(monitor_, spin_, timeout, deadline);;) {
    PrefetchDue();
    // Before the head, so that the last frames come before the news that they were the last.
    const StreamHealth health = monitor_.health();
    if (const uint64_t newest = reader().head(); newest >= reader().seat().Cursor()) {
      Lock lock(mutex_);
      FrameStorage* const frame = IdleFrame();
      if (frame == nullptr) [[unlikely]] {
        if (AwaitParked(lock, wait.deadline())) continue;
        return AllHeld();
      }
      if (const stream::Claimed claimed = reader().TakeNext(newest, frame->claim_)) {
        absl::Status followed = FollowFormat(claimed, *frame);
        // A frame that cannot be read now, for want of the daemon or of memory, stays due.
        if (followed.ok() || absl::IsDataLoss(followed) || absl::IsAborted(followed))
          reader().Pass(claimed.sequence);
        if (followed.ok()) return Load(std::move(owner), claimed, *frame);
        // A stream that has healed may lack its older pools, whose frames are then no history.
        if (!absl::IsDataLoss(followed) || claimed.sequence >= reader().seat().words().admitted)
          return followed;
        continue;
      }
    } else if (monitor_.replaced()) {
      return timed_out_;
    } else if (monitor_.Report(health) || (health.troubled() && wait.BeganBefore(health))) {
      return NoFrame(health);
    }
    if (!wait.Wait(health)) return NoFrame(health);
  }
}

absl::StatusOr<Frame> SubscriberState::Take(std::shared_ptr<SubscriberCore>& owner,
                                            uint64_t sequence) {
  const std::lock_guard lock(mutex_);
  FrameStorage* const frame = IdleFrame();
  if (frame == nullptr) return AllHeld();
  const stream::Claimed claimed = reader().Take(sequence, reader().head(), frame->claim_);
  if (!claimed) {
    return absl::NotFoundError(absl::StrFormat(
        "frame %d is not among the last %d of stream %s, whose newest is %d; for a later stage, "
        "depth must exceed frames a second x its latency + 1",
        sequence, reader().board().geometry().depth(), name_, reader().head()));
  }
  TB_RETURN_IF_ERROR(FollowFormat(claimed, *frame));
  last_taken_ = std::max(last_taken_, sequence);
  return Load(std::move(owner), claimed, *frame);
}

void SubscriberState::ReleaseSignalled() {
  for (FrameStorage& frame : frames_) {
    if (!frame.parked_.load(std::memory_order_acquire)) continue;
    fence_count_ -= std::erase_if(frame.fences_, [](const UniqueFd& fence) {
      return AwaitFence(fence.get(), Deadline::At(0)).ok();
    });
    if (!frame.fences_.empty()) continue;
    frame.parked_ = false;
    frame.LetGo(reader());
  }
}

bool SubscriberState::AwaitParked(Lock& lock, Deadline deadline) const {
  std::array<UniqueFd, stream::kMaxHeld> copies;  // Another thread may close the frames' own.
  std::array<pollfd, stream::kMaxHeld> fences;
  size_t count = 0;
  for (const FrameStorage& frame : frames_) {
    if (!frame.parked_.load(std::memory_order_acquire)) continue;
    copies[count] = Duplicate(frame.fences_.front().get()).value_or(UniqueFd());
    fences[count] = {copies[count].get(), POLLIN, 0};
    ++count;
  }
  lock.unlock();
  const timespec wait = absl::ToTimespec(deadline.remaining());
  return count != 0 && ppoll(fences.data(), count, &wait, nullptr) != 0;
}

FrameStorage* SubscriberState::IdleFrame() {
  if (fence_count_ != 0) [[unlikely]]
    ReleaseSignalled();
  for (FrameStorage& frame : frames_) {
    if (frame.use_.load(std::memory_order_acquire) == FrameStorage::Use::kIdle) return &frame;
  }
  return nullptr;
}

absl::Status SubscriberState::FollowFormat(stream::Claimed claimed, FrameStorage& frame) {
  const stream::Board& board = reader().board();
  const stream::FrameHeader& header = board.header(claimed.slot);
  const uint32_t generation = frame.generation_ = header.generation.load(std::memory_order_relaxed);
  const size_t size =
      std::min<size_t>(header.layout_size.load(std::memory_order_relaxed), board.layout_room());
  const std::string_view encoded(board.layout_bytes(claimed.slot, size), size);
  if (format_->pool->Serves(generation) && encoded == format_->encoded) [[likely]] {
    return absl::OkStatus();
  }
  absl::Status learnt =
      CatchOutOfMemory([&] { return LearnFormat(generation, std::string(encoded)); });
  if (!learnt.ok()) reader().Release(frame.claim_);
  return learnt;
}

absl::Status SubscriberState::LearnFormat(uint32_t generation, std::string encoded) {
  const auto broken = [this](const absl::Status& cause) {
    return absl::DataLossError(
        absl::StrFormat("the publisher of stream %s wrote a bad header, so a frame is dropped: %s",
                        name_, cause.message()));
  };
  if (generation == 0) return broken(absl::NotFoundError("no pool has generation 0"));
  absl::StatusOr<Pool::Shared> pool =
      newest_pool_->Serves(generation) ? newest_pool_ : format_->pool;
  if (!(*pool)->Serves(generation)) {
    pool = fetch_pool_(generation, {newest_pool_, format_->pool});
    if (absl::IsNotFound(pool.status())) return broken(pool.status());
    // From Receive, UNAVAILABLE would mean that the publisher has gone.
    if (absl::IsUnavailable(pool.status()))
      return absl::DeadlineExceededError(pool.status().message());
    if (!pool.ok()) return pool.status();
    if ((*pool)->generation > newest_pool_->generation) newest_pool_ = *pool;
  }
  absl::StatusOr<FrameFormat::Shared> format =
      FrameFormat::Decode(*std::move(pool), std::move(encoded));
  if (!format.ok()) return broken(format.status());
  UseFormat(*std::move(format));
  return absl::OkStatus();
}

Frame SubscriberState::Load(std::shared_ptr<SubscriberCore> owner, stream::Claimed claimed,
                            FrameStorage& frame) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const stream::FrameHeader& header = reader().board().header(claimed.slot);
  if (frame.format_ != format_) {
    frame.SetFormat(format_);
    last_layout_ = format_->layout;
  }
  frame.owner_ = std::move(owner);
  frame.slot_ = claimed.slot;
  frame.id = {stream_id_, claimed.sequence};
  frame.timestamp_ns = header.timestamp_ns.load(kRelaxed);
  frame.source = {header.source_stream.load(kRelaxed), header.source_sequence.load(kRelaxed)};
  frame.user_size = std::min<size_t>(header.user_size.load(kRelaxed), stream::kUserBytes);
  std::copy_n(header.user.begin(), frame.user_size, frame.user.begin());
  frame.use_.store(FrameStorage::Use::kHeld, kRelaxed);

  uint64_t& counted = counted_[claimed.sequence & (counted_.size() - 1)];
  if (claimed.sequence >= first_owed_ &&
      std::exchange(counted, claimed.sequence) != claimed.sequence)
    reader().CountDelivery();
  return Frame(frame.Revive());
}

absl::Status SubscriberState::NoFrame(StreamHealth health) const {
  if (!health.troubled()) return timed_out_;
  if (health.silence != 0) return OrphanedError(name_);
  if (health.presence.ended()) {
    return absl::OutOfRangeError(absl::StrFormat("stream %s has ended", name_));
  }
  return absl::UnavailableError(
      absl::StrFormat("stream %s has no publisher; another may take over", name_));
}

absl::Status SubscriberState::AllHeld() const {
  return absl::ResourceExhaustedError(
      absl::StrFormat("this subscriber holds %d frames of stream %s, which is its max_held; drop "
                      "one, with its views and mappings, or subscribe with a larger max_held",
                      frames_.size(), name_));
}

Layout SubscriberState::layout() const {
  if (inherited()) return {};
  Lock lock(mutex_);
  if (!last_layout_.empty()) return last_layout_;
  const Layout of_pool = newest_pool_->layout;
  lock.unlock();
  return CatchOutOfMemory([&]() -> absl::StatusOr<Layout> {
           const std::optional<std::string> posted = reader().board().PostedLayout();
           return posted ? ParseLayout(*posted) : of_pool;
         })
      .value_or(of_pool);
}

SubscriberStats SubscriberState::stats() const {
  if (inherited()) return {};
  const std::lock_guard lock(mutex_);
  const uint64_t head = reader().head();
  const stream::Geometry& geometry = reader().board().geometry();
  const uint64_t due = std::max(reader().seat().Cursor(), geometry.Oldest(head));
  uint64_t taken_ahead = 0;
  for (uint64_t sequence = due; sequence <= std::min(head, last_taken_); ++sequence) {
    taken_ahead += counted_[sequence & (counted_.size() - 1)] == sequence;
  }
  const stream::Tally tally = reader().seat().Count(head, geometry, taken_ahead);
  return {.delivered = tally.delivered, .dropped = tally.dropped, .pending = tally.pending};
}

}  // namespace tensorbroker::internal
