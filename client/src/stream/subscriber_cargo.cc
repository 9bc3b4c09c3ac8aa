// How a subscriber takes a forwarded frame, whose buffers are in other streams' slots.

#include <algorithm>
#include <utility>

#include "client/src/stream/shipment.h"
#include "client/src/stream/subscriber_control.h"
#include "shm/format.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

constexpr absl::Duration kSoonestRetry = absl::Microseconds(200);
constexpr absl::Duration kLatestRetry = absl::Milliseconds(100);

}  // namespace

absl::StatusOr<StorageRef> SubscriberDataPath::TakeCargo(const Notes& notes, const Block& block) {
  const Layout* layout = nullptr;
  if (!notes.layout.empty()) {
    TB_ASSIGN_OR_RETURN(layout, DecodeLayout(notes.layout));
  }
  return Unpacker{.claim = [this](const CarriedBuffer& buffer) { return ClaimUpstream(buffer); },
                  .bad_header = [this](std::string_view why) { return BadHeader(why); },
                  .hold = [this] { return owner_.hold().ref(); }}
      .Unpack(notes, layout, block.layout);
}

absl::StatusOr<std::shared_ptr<const Frame>> SubscriberDataPath::ClaimUpstream(
    const CarriedBuffer& buffer) {
  using Outcome = UpstreamClaim::Outcome;
  UpstreamClaim claim = control_.upstreams().Claim(buffer);
  const auto explained = [&] {
    return Annotate(
        claim.why, Sprintf("a frame of stream %s is forwarded from another", owner_.quoted_name()));
  };
  switch (claim.outcome) {
    case Outcome::kTaken:
      return std::move(claim.frame);
    case Outcome::kGone:
      return absl::NotFoundError(
          Sprintf("frame %d of stream %s has gone: its forwarder died or gave it up, or the "
                  "publisher of its memory has left",
                  stalled_at_, owner_.quoted_name()));
    case Outcome::kRefused:
      refused_upstream_ = true;
      return explained();
    case Outcome::kFailed:
      stall_ = Stall::kUpstream;
      answer_by_ = Deadline::At(0);
      CloseFastPath();  // On which a frame comes back and wakes nobody.
      return explained();
    case Outcome::kUnseated:
    case Outcome::kWaiting:
      break;
  }
  if (claim.outcome == Outcome::kUnseated) owner_.hold().Poke();
  if (retry_pause_ == absl::ZeroDuration()) answer_by_ = Deadline::After(kPatience);
  stall_ = Stall::kUpstream;
  short_of_room_ = claim.short_of_room;
  if (short_of_room_ == nullptr) RetrySoon();
  return nullptr;
}

UpstreamClaim SubscriberDataPath::TakeForwarded(const CarriedBuffer& buffer) {
  using Outcome = UpstreamClaim::Outcome;
  const auto frame =
      std::make_shared<Frame>(Frame({}));  // Here, since none may be dropped under the lock.
  const BiasedMutex::FrameLock lock(mutex_);
  const auto has_had_it = [&] {
    return present().stream_id == buffer.frame.stream &&
           buffer.frame.sequence <= reader_->window().head;
  };
  for (Advance(); sources_.size() > 1 && !has_had_it(); Advance()) MoveOn();
  stall_ = Stall::kNone;
  short_of_room_ = nullptr;
  if (shut_out_) return {.outcome = Outcome::kRefused, .why = owner_.refusal()};
  if (present().stream_id != buffer.frame.stream) return {.outcome = Outcome::kGone};
  if (present().presence().superseded() && !has_had_it()) {
    if (!std::exchange(present().successor_asked, true)) AskControl();
    return {.outcome = owner_.orphaned() ? Outcome::kGone : Outcome::kWaiting};
  }
  if (!reader_->admitted()) return {};
  if (!HasIdleFrame()) {
    const absl::Status room = MakeRoom(/*wait_for_devices=*/true);
    return {.outcome = room.ok() ? Outcome::kWaiting : Outcome::kFailed,
            .why = room,
            .short_of_room = short_of_room_};
  }
  const stream::Claimed claimed =
      reader_->TakeForwarded(buffer.frame.sequence, buffer.slot, idle_.front().claim_);
  if (!claimed) return {.outcome = Outcome::kGone};
  absl::StatusOr<Frame> taken = Occupy(sources_.front(), claimed);
  if (absl::IsNotFound(taken.status()) || absl::IsDataLoss(taken.status()))
    return {.outcome = Outcome::kGone};
  if (!taken.ok()) return {.outcome = Outcome::kFailed, .why = taken.status()};
  if (!*taken) return {};
  *frame = *std::move(taken);
  FrameStorage& storage = *frame->storage().get<FrameStorage>();
  // Nothing takes the slots of a superseded board back, though a driver may refill their buffers.
  if (storage.block().imported() && present().presence().superseded())
    return {.outcome = Outcome::kGone};
  storage.shared_claim = frame;
  return {.outcome = Outcome::kTaken, .frame = frame};
}

void SubscriberDataPath::NoteFeed(const FrameStorage& frame, uint64_t stream, uint64_t sequence) {
  const std::lock_guard lock(mutex_);
  (frame.other_source_ != nullptr ? frame.other_source_->reader : *reader_)
      .seat()
      .NoteFeed(stream, sequence);
}

void SubscriberDataPath::RetrySoon() {
  if (retry_at_.load() != Deadline::Never()) return;
  retry_pause_ = std::clamp(retry_pause_ * 1.5, kSoonestRetry, kLatestRetry);
  retry_at_ = Deadline::After(retry_pause_);
  owner_.hold().TickBy(retry_at_);
}

void SubscriberDataPath::Tick() {
  if (const Deadline retry_at = retry_at_; !retry_at.passed())
    return owner_.hold().TickBy(retry_at);
  const std::lock_guard lock(mutex_);
  retry_at_ = Deadline::Never();
  if (stall_ != Stall::kNone) Changed();
}

}  // namespace tensorbroker::internal
