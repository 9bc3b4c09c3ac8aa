#include "client/src/stream/subscriber_core.h"

#include <algorithm>
#include <utility>

#include "client/src/session/connector.h"
#include "shm/format.h"
#include "shm/os/interruption.h"
#include "shm/os/random.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

namespace {

// A publisher heals within a tenth of this, unless it is stopped.
constexpr absl::Duration kTimeToHeal = absl::Seconds(3);

v1::Delivery DeliveryToWire(Delivery delivery) {
  if (delivery == Delivery::kLatest) return v1::DELIVERY_LATEST;
  return delivery == Delivery::kLossless ? v1::DELIVERY_LOSSLESS : v1::DELIVERY_QUEUE;
}

}  // namespace

absl::StatusOr<std::shared_ptr<SubscriberCore>> SubscriberCore::Attach(Session& session,
                                                                       CallTimes times,
                                                                       const SeatRequest& request) {
  const SubscribeOptions& options = request.options;
  TB_RETURN_IF_ERROR(stream::CheckMaxHeld(options.max_held));
  v1::SubscribeRequest message;
  message.set_name(request.name);
  message.set_delivery(DeliveryToWire(options.delivery));
  message.set_max_held(options.max_held);
  TB_ASSIGN_OR_RETURN(Held<v1::Attachment> held, session.Acquire(message, times));
  TB_ASSIGN_OR_RETURN(MappedAttachment mapped,
                      MappedAttachment::Map(held.hold.ref(), held.response, /*writable=*/false,
                                            options.keep_descriptors));

  const v1::Seat& own = held.response.seat();
  TB_ASSIGN_OR_RETURN(
      auto fds, session.Fetch(held.hold.id(), {own.id(), own.doorbell(), own.doorbell_ear()}));
  TB_ASSIGN_OR_RETURN(stream::Seat seat, stream::Seat::Map(fds[0].get(), options.max_held));
  const auto core = MakeUninheritable<SubscriberCore>(
      std::move(held.hold), request, held.response.stream(),
      stream::Reader::Parts{.board = std::move(mapped.board),
                            .seat = std::move(seat),
                            .doorbell = std::move(fds[1]),
                            .doorbell_ear = std::move(fds[2]),
                            .latest = options.delivery == Delivery::kLatest,
                            .lossless = options.delivery == Delivery::kLossless},
      mapped.pool);
  core->hold_.Watch(*core);
  return ForHandles(ForProgram(core));
}

SubscriberCore::SubscriberCore(Hold hold, const SeatRequest& request, uint64_t stream_id,
                               stream::Reader::Parts parts, Pool::Shared pool)
    : hold_(std::move(hold)),
      request_(request),
      key_(RandomId()),
      state_(*this, {.name = request.name,
                     .stream_id = stream_id,
                     .spin = request.options.spin,
                     .history = request.options.history,
                     .floor = request.resumed.stream == stream_id ? request.resumed.sequence : 0,
                     .reader = std::move(parts),
                     .pool = std::move(pool)}) {
  state_.reader().seat().words().key = key_;
}

absl::Status SubscriberCore::AwaitAdmission(Deadline deadline) {
  while (!state_.Started()) {
    if (hold_.lost()) return DaemonLostError();
    if (deadline.passed()) {
      return absl::DeadlineExceededError(Sprintf(
          "the publisher of stream %s has not admitted this subscriber; it may be stopped, or out "
          "of descriptors",
          state_.name()));
    }
    TB_RETURN_IF_ERROR(CheckInterruption());
    state_.reader().Sleep([this] { return state_.reader().admitted(); },
                          std::min(NextLook(deadline), Deadline::After(absl::Milliseconds(100))));
  }
  return absl::OkStatus();
}

std::shared_ptr<SubscriberCore> SubscriberCore::Retire() {
  state_.Retire();
  const std::lock_guard lock(replacement_mutex_);
  retired_ = true;
  return std::move(replacement_);
}

Pool::Source SubscriberCore::SourceWith(std::vector<Pool::Shared> known) const {
  return {hold_.ref(), state_.reader().board().geometry(), /*writable=*/false, std::move(known),
          request_.options.keep_descriptors};
}

absl::Status SubscriberCore::Sync() {
  const Pool::Source source = SourceWith(state_.pools());
  TB_ASSIGN_OR_RETURN(Pool::Shared newest, Pool::Fetch(source, /*generation=*/0));
  state_.UseNewestPool(std::move(newest));
  return absl::OkStatus();
}

absl::StatusOr<Pool::Shared> SubscriberCore::FetchPool(uint32_t generation,
                                                       std::vector<Pool::Shared> known) {
  TB_RETURN_IF_ERROR(HealIfLost(CallTimes::AtOnce()));  // Receive waits only briefly for a hello.
  absl::StatusOr<Pool::Shared> pool = Pool::Fetch(SourceWith(std::move(known)), generation);
  return !pool.ok() && hold_.lost() ? OrphanedError(state_.name()) : pool;
}

absl::Status SubscriberCore::HealIfLost(CallTimes times) {
  if (!hold_.lost()) return absl::OkStatus();
  const auto successor = hold_.ref().session->connector()->LiveSession(times);
  const absl::Status healed = successor.ok() ? Reclaim(**successor) : successor.status();
  return absl::IsCancelled(healed) ? healed : absl::OkStatus();
}

absl::Status SubscriberCore::Reclaim(Session& successor) {
  TB_ASSIGN_OR_RETURN(const auto lock, LockUnlessInterrupted(healing_));
  if (!hold_.lost()) return absl::OkStatus();
  v1::ReclaimSeatRequest request;
  request.set_name(name());
  request.set_stream(state_.stream_id());
  request.set_key(key_);
  const std::shared_ptr<Session> session = successor.OrSessionOf(unanswered_);
  TB_RETURN_IF_ERROR(session->AcquireInto(unanswered_, request, session->UsualTimes()).status());
  state_.Healed();
  give_up_ = Deadline::Never();
  hold_.Replace(unanswered_, *this);
  return absl::OkStatus();
}

void SubscriberCore::Orphaned(Session* successor) {
  StreamMonitor& monitor = state_.monitor();
  if (monitor.replaced()) return;
  const absl::Status reclaimed = successor != nullptr ? Reclaim(*successor) : DaemonLostError();
  if (absl::IsFailedPrecondition(reclaimed) && request_.follow) Follow(*successor);

  const std::lock_guard lock(healing_);
  if (!hold_.lost()) return;
  monitor.ListenForSilence();
  give_up_ = absl::IsNotFound(reclaimed) ? std::min(give_up_, Deadline::After(kTimeToHeal))
                                         : Deadline::Never();
  const bool hopeless =
      absl::IsFailedPrecondition(reclaimed) || (give_up_.passed() && monitor.health().troubled());
  if (hopeless && !monitor.abandoned()) monitor.Abandon();
}

void SubscriberCore::Follow(Session& successor) {
  if (const std::lock_guard lock(replacement_mutex_); retired_) return;
  SeatRequest request = request_;
  request.options.history = UINT32_MAX;  // What was published while this seat was orphaned.
  request.resumed = {state_.stream_id(), state_.reader().seat().Cursor()};
  absl::StatusOr<std::shared_ptr<SubscriberCore>> core =
      Attach(successor, successor.UsualTimes(), request);
  if (!core.ok() || !(*core)->AwaitAdmission(Deadline::After(absl::Seconds(1))).ok()) return;
  {
    const std::lock_guard lock(replacement_mutex_);
    if (retired_) return;
    replacement_ = *std::move(core);
  }
  state_.monitor().MarkReplaced();
}

}  // namespace tensorbroker::internal
