#include "client/src/stream/subscriber_control.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/format.h"
#include "shm/os/random.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

namespace {

v1::SubscribeRequest ToWire(const SeatRequest& request, uint32_t room) {
  v1::SubscribeRequest message;
  message.set_name(request.name);
  const Delivery delivery = request.options.delivery;
  message.set_delivery(delivery == Delivery::kLatest     ? v1::DELIVERY_LATEST
                       : delivery == Delivery::kLossless ? v1::DELIVERY_LOSSLESS
                                                         : v1::DELIVERY_QUEUE);
  message.set_room(room);
  message.set_backlog(request.options.backlog);
  message.set_upstream(request.upstream);
  message.set_hops(request.hops);
  message.set_by_worker(request.by_worker);
  return message;
}

absl::StatusOr<std::shared_ptr<FrameSource>> MapSource(const HoldRef& hold, uint64_t stream_id,
                                                       const v1::Table::Board& message,
                                                       std::shared_ptr<Seating> seating,
                                                       uint32_t backlog) {
  TB_ASSIGN_OR_RETURN(auto board, MapBoard(hold, message, /*writable=*/false));
  return std::make_shared<FrameSource>(stream_id, message.epoch(), std::move(board.first),
                                       std::move(seating), backlog);
}

// Maps a new seat, and its first board.
absl::StatusOr<std::shared_ptr<FrameSource>> MapSeat(const HoldRef& hold,
                                                     const v1::Attachment& attachment,
                                                     const SeatRequest& request, uint64_t first) {
  const v1::Table& table = attachment.table();
  if (table.seats_size() != 1 || table.boards().empty())
    return absl::DataLossError("tensorbrokerd gave no seat");
  const v1::Seat& own = table.seats(0);
  TB_ASSIGN_OR_RETURN(
      auto fds, hold.session->Fetch(hold.id, {own.id(), own.doorbell(), own.doorbell_read()}));
  TB_ASSIGN_OR_RETURN(stream::Seat seat, stream::Seat::Map(fds[0].get()));
  seat.words().key = RandomId();
  const Delivery delivery = request.options.delivery;
  // NOLINTNEXTLINE(modernize-make-shared): it cannot take designated initialisers.
  std::shared_ptr<Seating> seating(new Seating{{.seat = std::move(seat),
                                                .doorbell = std::move(fds[1]),
                                                .doorbell_read_fd = std::move(fds[2]),
                                                .latest = delivery == Delivery::kLatest,
                                                .lossless = delivery == Delivery::kLossless},
                                               request.options.history,
                                               first});
  if (request.watches_publisher)
    seating->seat_fd = KeptFd::Keep(std::move(fds[0]), KeptFd::Of::kBoardOrSeat);
  return MapSource(hold, attachment.stream(), table.boards(0), std::move(seating),
                   request.options.backlog);
}

}  // namespace

absl::StatusOr<std::shared_ptr<SubscriberControl>> SubscriberControl::Attach(
    Session& session, CallTimes times, const SeatRequest& request) {
  v1::SubscribeRequest message =
      ToWire(request, request.options.max_held != 0 ? request.options.max_held : wire::kFirstRoom);
  TB_RETURN_IF_ERROR(stream::CheckSeat(message.room(), message.backlog()));
  TB_ASSIGN_OR_RETURN(Held<v1::Attachment> held, session.Acquire(message, times));
  const HoldRef hold = held.hold.ref();
  // One that was waiting for the stream is owed all of it, though the publisher may not wait for
  // it.
  TB_ASSIGN_OR_RETURN(
      std::shared_ptr<FrameSource> source,
      MapSeat(hold, held.response, request, held.response.was_waiting() ? 1 : request.first));
  const auto control = MakeUninheritable<SubscriberControl>(std::move(held.hold), request,
                                                            held.response, std::move(source));
  if (request.upstream != 0) control->data_path().Retire();
  TB_RETURN_IF_ERROR(control->Apply(hold, held.response.table()));
  control->hold().Watch(*control);
  return KeepAliveForFrames(DetachOnLastUser(control));
}

SubscriberControl::SubscriberControl(Hold hold, SeatRequest request,
                                     const v1::Attachment& attachment,
                                     std::shared_ptr<FrameSource> source)
    : Attachment(std::move(hold), attachment.name()),
      request_(std::move(request)),
      data_path_(*this, request_.options, source, request_.forwarders),
      blocks_(/*writable=*/false, request_.options.keep_descriptors),
      sources_{{source->epoch, source}},
      newest_(std::move(source)) {}

absl::Status SubscriberControl::AwaitAdmission(Deadline deadline) {
  absl::Status admitted = data_path_.AwaitVersion(1, deadline);
  if (admitted.ok()) data_path_.Inspect();  // That starts the seat, and so takes its history.
  if (!absl::IsDeadlineExceeded(admitted)) return admitted;
  return absl::DeadlineExceededError(
      Sprintf("the publisher of stream %s has not admitted this subscriber; it may be stopped, or "
              "out of descriptors",
              quoted_name()));
}

absl::StatusOr<Hold> SubscriberControl::Keep(uint64_t block) {
  if (orphaned()) TB_RETURN_IF_ERROR(LockAttached().status());
  const HoldRef attachment = hold().ref();
  v1::KeepFrameRequest request;
  request.set_attachment(attachment.id);
  request.set_block(block);
  const CallTimes times = attachment.session->UsualTimes();
  TB_ASSIGN_OR_RETURN(Held<v1::Grant> kept, attachment.session->Acquire(request, times));
  // Until the publisher knows, only our claim keeps it from writing the block.
  absl::Status known = data_path_.AwaitVersion(kept.response.generation(), times.answer);
  if (attachment.session->lost()) return DaemonLostError();
  if (known.ok()) return std::move(kept.hold);
  if (!absl::IsDeadlineExceeded(known)) return known;
  return absl::DeadlineExceededError(
      Sprintf("the publisher of stream %s has not let this frame go; it may be stopped; try again, "
              "or Clone it",
              quoted_name()));
}

absl::StatusOr<std::shared_ptr<SubscriberControl>> SubscriberControl::JoinUpstream(uint64_t stream,
                                                                                   uint32_t hops) {
  const std::shared_ptr<Session> session = hold().ref().session;
  auto seat = Attach(*session, session->UsualTimes(),
                     {.name = name(),
                      .options = {.delivery = Delivery::kLatest,
                                  .max_held = request_.options.max_held,
                                  .keep_descriptors = request_.options.keep_descriptors},
                      .upstream = stream,
                      .hops = hops,
                      .forwarders = request_.forwarders});
  if (session->lost() || (absl::IsNotFound(seat.status()) && !others_heal_by_.passed()))
    return absl::UnavailableError("the stream upstream has yet to heal");
  return seat;
}

void SubscriberControl::Tick() {
  data_path_.Tick();
  hold().TickBy(upstreams_.DropIdle(orphaned()));
}

absl::Status SubscriberControl::Reconcile() {
  const absl::Status seated =
      upstreams_.MakeSeats(std::bind_front(&SubscriberControl::JoinUpstream, this));
  Tick();
  const SubscriberDataPath::Wishes wishes = data_path_.BeginSync();
  if (state() == State::kLost) return absl::OkStatus();
  absl::Status status = Update(std::max(wishes.room, wishes.more_room), wishes);
  absl::Status room_refusal;
  // A budget may have room for one more frame, though not for the whole step.
  if (absl::IsResourceExhausted(status) && wishes.more_room > wishes.room + 1)
    status = Update(wishes.room + 1, wishes);
  if (absl::IsResourceExhausted(status) && wishes.more_room != 0)
    room_refusal = std::exchange(status, Update(wishes.room, wishes));
  if (absl::IsNotFound(status)) {  // A new publisher has shut this seat out. A new seat may do.
    status = Heal(*hold().ref().session);
    if (state() == State::kLost) status = absl::OkStatus();
  }
  data_path_.EndSync(status, std::move(room_refusal));
  return status.ok() ? seated : status;
}

absl::Status SubscriberControl::Update(uint32_t room, const SubscriberDataPath::Wishes& wishes) {
  const HoldRef attachment = hold().ref();
  v1::UpdateSeatRequest request;
  request.set_hold(attachment.id);
  request.set_since(blocks_.version());
  request.set_room(room);
  request.set_epoch(wishes.epoch);
  request.set_released_retired(wishes.released_retired);
  TB_ASSIGN_OR_RETURN(const v1::Table table,
                      attachment.session->Call(request, attachment.session->UsualTimes()));
  if (table.seats_size() == 1)
    data_path_.GrantRoom(std::min(room, table.seats(0).room()), table.version());
  return Apply(attachment, table);
}

absl::Status SubscriberControl::Apply(const HoldRef& hold, const v1::Table& table) {
  absl::Status mapped = blocks_.Update(hold, table);
  TB_ASSIGN_OR_RETURN(const Layout pool_layout, ParseLayout(table.layout()));
  std::erase_if(sources_, [](const auto& each) { return each.second.expired(); });
  for (const v1::Table::Board& board : table.boards()) {
    const bool is_new = board.epoch() > newest_->epoch;
    std::shared_ptr<FrameSource> source =
        sources_.contains(board.epoch()) ? sources_.at(board.epoch()).lock() : nullptr;
    if (is_new) {
      absl::StatusOr<std::shared_ptr<FrameSource>> next =
          MapSource(hold, newest_->stream_id, board, newest_->seating, request_.options.backlog);
      if (absl::IsNotFound(next.status())) continue;  // It has been dropped since.
      TB_ASSIGN_OR_RETURN(source, std::move(next));
    }
    if (source == nullptr) continue;
    FrameSource::Blocks blocks;
    for (const auto& [id, entry] : blocks_.entries()) {
      if (entry.mapped != nullptr && entry.message.epoch() == board.epoch())
        blocks.emplace(id, entry.mapped);
    }
    data_path_.SetBlocks(*source, std::move(blocks), pool_layout);
    if (!is_new) continue;
    sources_[board.epoch()] = source;
    data_path_.AddSource(source);
    newest_ = std::move(source);
  }
  return mapped;
}

void SubscriberControl::WatchPeers() {
  const std::unique_ptr<KeptFd>& seat_fd = newest_->seating->seat_fd;
  const bool died = seat_fd != nullptr && !stream::IsAttended(seat_fd->Use()) &&
                    !newest_->publisher_dead.exchange(true);
  if (!std::exchange(orphan_told_, true) || died) data_path_.StateChanged();
  data_path_.ListenForSilence();
}

absl::Status SubscriberControl::Reattach(Session& session, std::optional<Hold>& hold) {
  v1::ReclaimSeatRequest reclaim;
  reclaim.set_name(name());
  reclaim.set_stream(newest_->stream_id);
  reclaim.set_key(newest_->reader.seat().words().key);
  absl::StatusOr<v1::Attachment> attachment =
      session.AcquireInto(hold, reclaim, session.UsualTimes());
  // The stream of that name has no such seat.
  if (absl::IsFailedPrecondition(attachment.status())) {
    v1::SubscribeRequest subscribe = ToWire(request_, data_path_.LeastRoom());
    attachment = session.AcquireInto(hold, subscribe, session.UsualTimes());
  }
  if (absl::IsNotFound(attachment.status()) && newest_->publisher_dead &&
      !newest_->abandoned.exchange(true))
    data_path_.StateChanged();
  TB_RETURN_IF_ERROR(attachment.status());

  // Either call may have been answered for an earlier try at the other. Only a new seat has both
  // ends.
  if (attachment->table().seats().empty() || attachment->table().seats(0).doorbell_read() != 0) {
    // It is owed what was published meanwhile, as far as the old seat has not had that.
    const stream::Seat& old = newest_->reader.seat();
    const bool same = attachment->stream() == newest_->stream_id;
    const uint64_t first = !same              ? 1
                           : old.First() != 0 ? newest_->reader.window().head + 1
                                              : newest_->seating->first;
    TB_ASSIGN_OR_RETURN(std::shared_ptr<FrameSource> source,
                        MapSeat(hold->ref(), *attachment, request_, first));
    sources_ = {{source->epoch, source}};
    data_path_.AddSource(source);
    newest_ = std::move(source);
  }
  newest_->publisher_dead = newest_->abandoned = false;
  orphan_told_ = false;
  others_heal_by_ = Deadline::After(absl::Seconds(2));
  return absl::OkStatus();
}

}  // namespace tensorbroker::internal
