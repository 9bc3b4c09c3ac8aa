#include "client/src/stream/subscriber_core.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/src/out_of_memory.h"
#include "client/src/stream/patience.h"
#include "shm/os/cpu.h"
#include "shm/os/dma_buf.h"
#include "shm/text.h"

namespace tensorbroker::internal {
namespace {

// In a backlog, how many frames take as long as a page walk and a line from another core.
constexpr uint64_t kPrefetchAhead = 4;

v1::Delivery DeliveryToWire(Delivery delivery) {
  if (delivery == Delivery::kLatest) return v1::DELIVERY_LATEST;
  return delivery == Delivery::kLossless ? v1::DELIVERY_LOSSLESS : v1::DELIVERY_QUEUE;
}

}  // namespace

Session& FrameStorage::session() const { return core_->hold_.session(); }

absl::Status FrameStorage::HoldUntil(int sync_file, absl::Duration timeout) try {
  if (inherited()) return InheritedStreamError();
  TB_RETURN_IF_ERROR(pool().AddFence(slot_, sync_file, MapMode::kRead, timeout));
  if (AwaitFence(sync_file, Deadline::At(0)).ok()) return absl::OkStatus();
  // The dma-buf's fence keeps the slot from being written. The claim makes a slow device run out of
  // its own max_held, and not the publisher out of slots.
  TB_ASSIGN_OR_RETURN(UniqueFd fence, Duplicate(sync_file));
  const std::lock_guard lock(core_->mutex_);
  fences_.push_back(std::move(fence));
  ++core_->fence_count_;
  return absl::OkStatus();
}
TB_CATCH_OUT_OF_MEMORY

void FrameStorage::OnLastRef() {
  if (inherited()) return;
  const std::shared_ptr<SubscriberCore> core = std::move(core_);  // It may be the last, and own us.
  if (fences_.empty()) return LetGo(*core);
  parked_.store(true, std::memory_order_release);
}

void FrameStorage::LetGo(const SubscriberCore& core) {
  core.reader_.Release(claim_);
  if (format_.get() != core.current_format_.load(std::memory_order_relaxed)) SetFormat(nullptr);
  held_.store(false, std::memory_order_release);
}

absl::StatusOr<std::shared_ptr<SubscriberCore>> SubscriberCore::Attach(
    Session& session, CallTimes times, std::string_view name, const SubscribeOptions& options) {
  TB_RETURN_IF_ERROR(stream::CheckMaxHeld(options.max_held));
  v1::SubscribeRequest request;
  request.set_name(std::string(name));
  request.set_delivery(DeliveryToWire(options.delivery));
  request.set_max_held(options.max_held);
  TB_ASSIGN_OR_RETURN(Held<v1::Attachment> held, session.Acquire(request, times));
  TB_ASSIGN_OR_RETURN(MappedAttachment mapped,
                      MappedAttachment::Map(held.hold, held.response, /*writable=*/false));
  const v1::Seat& own = held.response.seat();
  TB_ASSIGN_OR_RETURN(
      auto fds, session.Fetch(held.hold.id(), {own.id(), own.doorbell(), own.doorbell_ear()}));
  TB_ASSIGN_OR_RETURN(stream::Seat seat, stream::Seat::Map(fds[0].get(), options.max_held));

  auto core = MakeUninheritable<SubscriberCore>(
      std::move(held.hold), name, held.response.stream(), options.spin,
      stream::Reader::Parts{.board = std::move(mapped.board),
                            .seat = std::move(seat),
                            .doorbell = std::move(fds[1]),
                            .doorbell_ear = std::move(fds[2]),
                            .latest = options.delivery == Delivery::kLatest,
                            .lossless = options.delivery == Delivery::kLossless},
      mapped.pool);
  TB_RETURN_IF_ERROR(core->AwaitAdmission(std::min(times.answer, session.UsualTimes().answer)));
  session.Watch(core->hold_.id(), core->lookout_);
  return core;
}

SubscriberCore::SubscriberCore(Hold hold, std::string_view name, uint64_t stream_id,
                               absl::Duration spin, stream::Reader::Parts parts,
                               const std::shared_ptr<const Pool>& pool)
    : hold_(std::move(hold)),
      name_(Quote(name)),
      stream_id_(stream_id),
      spin_(spin),
      lookout_(std::make_shared<Lookout>(std::move(parts))),
      reader_(lookout_->reader),
      timed_out_(absl::DeadlineExceededError(absl::StrFormat("stream %s has no new frame", name_))),
      first_lines_(reader_.board().geometry().slots()),
      frames_(reader_.seat().max_held()) {
  for (uint32_t claim = 0; claim < frames_.size(); ++claim) frames_[claim].claim_ = claim;
  UseFormat(FrameFormat::Of(pool));
}

void SubscriberCore::UseFormat(FrameFormat::Shared format) {
  const FrameFormat::Shared old = std::exchange(format_, std::move(format));
  current_format_.store(format_.get(), std::memory_order_relaxed);
  for (FrameStorage& frame : frames_) {
    if (!frame.held_.load(std::memory_order_acquire)) frame.SetFormat(nullptr);
  }
  if (old != nullptr && old->pool == format_->pool) return;
  for (uint32_t slot = 0; slot < first_lines_.size(); ++slot) {
    first_lines_[slot].store(format_->pool->buffer(slot, 0).plain(), std::memory_order_relaxed);
  }
}

void SubscriberCore::PrefetchDue() const {
  const auto prefetch = [this](uint64_t sequence) {
    const std::optional<uint32_t> slot = reader_.board().SlotOf(sequence);
    if (!slot) return;
    PrefetchToRead(&reader_.board().header(*slot));
    PrefetchToRead(first_lines_[*slot].load(std::memory_order_relaxed));
  };
  const uint64_t newest = reader_.head();
  const uint64_t due = reader_.Due(newest);
  if (due == 0) return;
  prefetch(due);
  if (newest - due >= kPrefetchAhead) prefetch(due + kPrefetchAhead);
}

absl::Status SubscriberCore::AwaitAdmission(Deadline deadline) const {
  while (!reader_.admitted()) {
    if (orphaned()) return DaemonLostError();
    if (deadline.passed()) {
      return absl::DeadlineExceededError(absl::StrFormat(
          "the publisher of stream %s has not admitted this subscriber; it may be stopped, or out "
          "of descriptors",
          name_));
    }
    reader_.Sleep([this] { return reader_.admitted(); },
                  std::min(deadline, Deadline::After(absl::Milliseconds(100))));
  }
  return absl::OkStatus();
}

absl::StatusOr<Frame> SubscriberCore::Receive(std::shared_ptr<SubscriberCore> self,
                                              absl::Duration timeout) {
  if (inherited()) return InheritedStreamError();
  for (Patience patience(*lookout_, spin_, timeout);;) {
    PrefetchDue();
    // Before the head, so that the last frames come before the news that they were the last.
    const Lookout::Outlook outlook = lookout_->outlook();
    if (const uint64_t newest = reader_.head(); newest >= reader_.seat().Cursor()) {
      std::unique_lock lock(mutex_);
      FrameStorage* const frame = IdleFrame();
      if (frame == nullptr) [[unlikely]] {
        if (AwaitParked(lock, patience.deadline())) continue;
        return AllHeld();
      }
      if (const stream::Claimed claimed = reader_.TakeNext(newest, frame->claim_)) {
        absl::Status followed = FollowFormat(claimed, *frame);
        // A frame that cannot be read now, for want of the daemon or of memory, stays due.
        if (followed.ok() || absl::IsDataLoss(followed) || absl::IsAborted(followed)) {
          reader_.Pass(claimed.sequence, /*delivered=*/followed.ok());
        }
        if (!followed.ok()) return followed;
        return Load(std::move(self), claimed, *frame);
      }
    } else if (lookout_->Report(outlook)) {
      return NoFrame(outlook);
    }
    if (!patience.Wait()) return NoFrame(outlook);
  }
}

absl::StatusOr<Frame> SubscriberCore::Take(std::shared_ptr<SubscriberCore> self,
                                           uint64_t sequence) {
  if (inherited()) return InheritedStreamError();
  const std::lock_guard lock(mutex_);
  FrameStorage* const frame = IdleFrame();
  if (frame == nullptr) return AllHeld();
  const stream::Claimed claimed = reader_.Take(sequence, reader_.head(), frame->claim_);
  if (!claimed) {
    return absl::NotFoundError(absl::StrFormat(
        "frame %d is not among the last %d of stream %s, whose newest is %d; for a later stage, "
        "depth must exceed frames a second x its latency + 1",
        sequence, reader_.board().geometry().depth(), name_, reader_.head()));
  }
  TB_RETURN_IF_ERROR(FollowFormat(claimed, *frame));
  return Load(std::move(self), claimed, *frame);
}

void SubscriberCore::ReleaseSignalled() {
  for (FrameStorage& frame : frames_) {
    if (!frame.parked_.load(std::memory_order_acquire)) continue;
    fence_count_ -= std::erase_if(frame.fences_, [](const UniqueFd& fence) {
      return AwaitFence(fence.get(), Deadline::At(0)).ok();
    });
    if (!frame.fences_.empty()) continue;
    frame.parked_ = false;
    frame.LetGo(*this);
  }
}

bool SubscriberCore::AwaitParked(std::unique_lock<LightMutex>& lock, Deadline deadline) const {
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

FrameStorage* SubscriberCore::IdleFrame() {
  if (fence_count_ != 0) [[unlikely]]
    ReleaseSignalled();
  for (FrameStorage& frame : frames_) {
    if (!frame.held_.load(std::memory_order_acquire)) return &frame;
  }
  return nullptr;
}

absl::Status SubscriberCore::FollowFormat(stream::Claimed claimed, const FrameStorage& frame) {
  const stream::FrameHeader& header = reader_.board().header(claimed.slot);
  const uint32_t generation = header.generation.load(std::memory_order_relaxed);
  const std::string_view encoded(
      header.layout.data(),
      std::min<size_t>(header.layout_size.load(std::memory_order_relaxed), stream::kLayoutBytes));
  if (generation == format_->pool->generation && encoded == format_->encoded) [[likely]] {
    return absl::OkStatus();
  }
  absl::Status learnt =
      CatchOutOfMemory([&] { return LearnFormat(generation, std::string(encoded)); });
  if (!learnt.ok()) reader_.Release(frame.claim_);
  return learnt;
}

absl::Status SubscriberCore::LearnFormat(uint32_t generation, std::string encoded) {
  const auto broken = [this](const absl::Status& cause) {
    return absl::DataLossError(
        absl::StrFormat("the publisher of stream %s wrote a bad header, so a frame is dropped: %s",
                        name_, cause.message()));
  };
  absl::StatusOr<std::shared_ptr<const Pool>> pool = format_->pool;
  if (generation != format_->pool->generation) {
    pool = Pool::Fetch(hold_, generation, reader_.board().geometry().slots());
    if (absl::IsNotFound(pool.status())) return broken(pool.status());
    if (!pool.ok() && orphaned()) return OrphanedError(name_);
    // From Receive, UNAVAILABLE would mean that the publisher has gone.
    if (absl::IsUnavailable(pool.status())) {
      return absl::DeadlineExceededError(pool.status().message());
    }
    if (!pool.ok()) return pool.status();
  }
  absl::StatusOr<FrameFormat::Shared> format =
      FrameFormat::Decode(*std::move(pool), std::move(encoded));
  if (!format.ok()) return broken(format.status());
  UseFormat(*std::move(format));
  return absl::OkStatus();
}

Frame SubscriberCore::Load(std::shared_ptr<SubscriberCore> self, stream::Claimed claimed,
                           FrameStorage& frame) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const stream::FrameHeader& header = reader_.board().header(claimed.slot);
  if (frame.format_ != format_) frame.SetFormat(format_);
  frame.core_ = std::move(self);
  frame.slot_ = claimed.slot;
  frame.id = {stream_id_, claimed.sequence};
  frame.timestamp_ns = header.timestamp_ns.load(kRelaxed);
  frame.source = {header.source_stream.load(kRelaxed), header.source_sequence.load(kRelaxed)};
  frame.user_size = std::min<size_t>(header.user_size.load(kRelaxed), stream::kUserBytes);
  std::copy_n(header.user.begin(), frame.user_size, frame.user.begin());
  frame.held_.store(true, kRelaxed);
  return Frame(frame.Revive());
}

absl::Status SubscriberCore::NoFrame(Lookout::Outlook outlook) const {
  if (fd_in_use_.load(std::memory_order_relaxed)) Arm();
  if (!outlook.troubled()) return timed_out_;
  if (outlook.silence != 0) return OrphanedError(name_);
  if (outlook.presence.ended()) {
    return absl::OutOfRangeError(absl::StrFormat("stream %s has ended", name_));
  }
  return absl::UnavailableError(
      absl::StrFormat("stream %s has no publisher; another may take over", name_));
}

absl::Status SubscriberCore::AllHeld() const {
  return absl::ResourceExhaustedError(
      absl::StrFormat("this subscriber holds %d frames of stream %s, which is its max_held; drop "
                      "one, with its views and mappings, or subscribe with a larger max_held",
                      frames_.size(), name_));
}

void SubscriberCore::Arm() const {
  reader_.Arm([this] { return HasNews(); });
}

int SubscriberCore::fd() {
  if (inherited()) return -1;
  if (!fd_in_use_.exchange(true)) Arm();
  return doorbell();
}

Layout SubscriberCore::layout() const {
  if (inherited()) return {};
  const std::lock_guard lock(mutex_);
  return format_->layout;
}

SubscriberStats SubscriberCore::stats() const {
  if (inherited()) return {};
  const std::lock_guard lock(mutex_);
  const stream::Tally tally = reader_.seat().Count(reader_.head(), reader_.board().geometry());
  return {.delivered = tally.delivered, .dropped = tally.dropped, .pending = tally.pending};
}

}  // namespace tensorbroker::internal
