// What a subscriber has to tell besides frames, and how its waiters are woken.

#include <algorithm>
#include <utility>

#include "client/src/stream/subscriber_data_path.h"
#include "shm/format.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

void SubscriberDataPath::Changed() {
  stall_ = Stall::kNone;
  ++changes_;
  stream::RingDoorbell(present().seating->doorbell.get());
  FutexBump(reader_->seat().words().bell);
}

void SubscriberDataPath::Wake() {
  const std::lock_guard lock(mutex_);
  FutexBump(reader_->seat().words().bell);
}

StreamHealth SubscriberDataPath::Health(stream::Presence presence) const {
  const bool silent = !presence.ended() && silent_at_ && *silent_at_ == reader_->window().head;
  return {presence, silent || shut_out_ ? outages_ : 0};
}

absl::Status SubscriberDataPath::NoFrame(StreamHealth health) const {
  const std::string& name = owner_.quoted_name();
  if (short_of_room_ != nullptr) {
    return absl::DeadlineExceededError(
        Sprintf("the frames of stream %s that this process has forwarded fill its room, and a "
                "lossless subscriber has yet to take them",
                name));
  }
  if (stall_ == Stall::kUpstream && health.outage == 0) {
    return absl::DeadlineExceededError(
        Sprintf("a frame of stream %s is forwarded from another, whose publisher or tensorbrokerd "
                "has not let this subscriber at it in time",
                name));
  }
  if (stall_ == Stall::kFull && gpu_holds_ != 0) {
    return absl::DeadlineExceededError(Sprintf(
        "a GPU has not finished with the frames that this subscriber holds of stream %s", name));
  }
  if (stall_ == Stall::kFull) {
    return AllHeld(
        !parked_.empty()
            ? "some of them for a device's fence"
            : "and has asked for more room, which the daemon and the publisher have yet to give");
  }
  if (stall_ == Stall::kUnmapped && health.outage == 0) {
    return absl::DeadlineExceededError(
        Sprintf("a frame of stream %s is in new memory, which tensorbrokerd %s", name,
                owner_.orphaned() ? "will hand over once it is back and the stream has healed"
                                  : "has not handed over in time"));
  }
  if (!health.troubled()) return timed_out_;
  if (shut_out_)
    return Annotate(
        owner_.refusal(),
        Sprintf(
            "a new publisher of stream %s has shut this subscriber out, so it must subscribe again",
            name));
  if (health.outage != 0) return owner_.OrphanedError();
  if (health.presence.ended()) return absl::OutOfRangeError(Sprintf("stream %s has ended", name));
  return absl::UnavailableError(Sprintf("stream %s has no publisher; another may take over", name));
}

void SubscriberDataPath::ListenForSilence() {
  const std::lock_guard lock(mutex_);
  const uint64_t head = reader_->window().head;
  if (std::exchange(last_heard_, head) != head) quiet_until_ = Deadline::After(absl::Seconds(1));
  if (!quiet_until_.passed() || std::exchange(silent_at_, head) == head) return;
  ++outages_;
  Changed();
}

void SubscriberDataPath::StateChanged() {
  const Attachment::State state = owner_.state();
  const std::lock_guard lock(mutex_);
  shut_out_ = state == Attachment::State::kLost && !owner_.orphaned();
  outages_ += shut_out_;
  if (state == Attachment::State::kAttached) {
    silent_at_ = last_heard_ = std::nullopt;
    missing_block_ = 0;
  }
  Changed();
}

SubscriberDataPath::Outlook SubscriberDataPath::LookLocked() {
  const bool started = Advance();
  const stream::Presence presence = present().presence();
  const stream::Window window = reader_->window();
  const uint64_t due = started ? reader_->Due(window) : 0;
  const bool stalled = (stall_ == Stall::kFull && !HasIdleFrame()) ||
                       (stall_ != Stall::kNone && stall_ != Stall::kFull && due == stalled_at_);
  return {.stream_id = present().stream_id,
          .presence = presence,
          .publisher = started && presence.live() ? uint64_t{moves_} << 32 | presence.word() : 0,
          .next = window.head + 1,
          .started = started,
          .has_frame = due != 0,
          .can_receive = due != 0 && !stalled,
          .unmappable = due != 0 && !sync_outcome_.ok() && !IsUnanswered(sync_outcome_),
          .refused = refused_upstream_,
          .finished = shut_out_ || present().publisher_dead,
          .answer_by = stalled ? AnswerBy() : Deadline::At(0)};
}

SubscriberDataPath::Outlook SubscriberDataPath::Look() {
  const BiasedMutex::FrameLock lock(mutex_);
  return LookLocked();
}

SubscriberDataPath::Outlook SubscriberDataPath::Inspect() {
  const std::lock_guard lock(mutex_);
  return LookLocked();
}

bool SubscriberDataPath::HasNewsLocked() {
  if (!deferred_.ok()) return true;
  const Outlook outlook = LookLocked();
  if (outlook.has_frame) return outlook.can_receive;
  const StreamHealth health = Health(outlook.presence);
  return health.troubled() && health != reported_;
}

bool SubscriberDataPath::HasNews() {
  const BiasedMutex::FrameLock lock(mutex_);
  return HasNewsLocked();
}

void SubscriberDataPath::ArmLocked(absl::FunctionRef<bool()> has_news) {
  Advance();
  const Seating& seating = *present().seating;
  const bool full = !HasIdleFrame() && stall_ == Stall::kFull && reader_->HasFrame();
  seating.Silence();
  // While it is full, new frames are no news. Dropping one rings, and so does more room.
  if (!full || seating.seat.words().armed == 0) seating.Arm();
  for (const FrameStorage& frame : parked_) {
    if (full && epoll_ != nullptr)
      epoll_->Add(frame.fences_.front().get(), epoll_tag_).IgnoreError();
  }
  if (has_news()) stream::RingDoorbell(seating.doorbell.get());
}

void SubscriberDataPath::Arm(absl::FunctionRef<bool(const Outlook&)> has_news) {
  const std::lock_guard lock(mutex_);
  ArmLocked([&] { return has_news(LookLocked()); });
}

int SubscriberDataPath::ArmForPoll() {
  std::unique_lock lock(mutex_);
  ArmLocked([this] { return HasNewsLocked(); });
  if (parked_.empty()) return present().seating->doorbell_read_fd.get();
  lock.unlock();
  return fd();
}

absl::Status SubscriberDataPath::ReportTo(std::shared_ptr<const Epoll> epoll, void* tag) {
  const std::lock_guard lock(mutex_);
  TB_RETURN_IF_ERROR(epoll->Add(present().seating->doorbell_read_fd.get(), tag));
  epoll_ = std::move(epoll);
  epoll_tag_ = tag;
  return absl::OkStatus();
}

int SubscriberDataPath::fd() {
  const std::lock_guard lock(mutex_);
  if (epoll_ != nullptr) return epoll_->fd();
  absl::StatusOr<Epoll> epoll = Epoll::Create();
  if (!epoll.ok() || !epoll->Add(present().seating->doorbell_read_fd.get()).ok()) return -1;
  epoll_ = std::make_shared<Epoll>(*std::move(epoll));
  fd_in_use_ = true;
  ArmLocked([this] { return HasNewsLocked(); });
  return epoll_->fd();
}

bool SubscriberDataPath::Sleep(absl::FunctionRef<bool(const Outlook&)> has_news,
                               absl::FunctionRef<bool()> woken, Deadline deadline) {
  std::unique_lock lock(mutex_);
  Advance();
  const std::shared_ptr<const FrameSource> source = sources_.front();
  const Sight seen = Sight::Of(*source, changes_);
  if (has_news(LookLocked())) return true;
  if (!parked_.empty()) return false;
  lock.unlock();
  source->seating->Sleep([&] { return woken() || Sight::Of(*source, changes_) != seen; }, deadline);
  return true;
}

absl::Status SubscriberDataPath::AwaitVersion(uint64_t version, Deadline deadline) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Seating> seating = sources_.back()->seating;
  stream::SeatWords& words = seating->seat.words();
  words.awaited = std::max(words.awaited.load(), version);
  lock.unlock();
  const auto in_force = [&] { return words.applied >= version; };
  while (!in_force()) {
    if (owner_.orphaned()) return DaemonLostError();
    if (deadline.passed()) return absl::DeadlineExceededError("");
    TB_RETURN_IF_ERROR(CheckInterruption());
    seating->Sleep([&] { return in_force() || owner_.orphaned(); }, deadline);
  }
  return absl::OkStatus();
}

}  // namespace tensorbroker::internal
