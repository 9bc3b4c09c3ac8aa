#include "client/src/stream/roster.h"

#include <algorithm>

namespace tensorbroker::internal {
namespace {

struct OwnListener {
  stream::Listener listener;
  const ForkCleanup close_in_child{listener.doorbell.get()};
};

}  // namespace

absl::Status Roster::SyncSeats(Session& session) {
  v1::GetSeatsRequest request;
  request.set_hold(hold_);
  TB_ASSIGN_OR_RETURN(const v1::SeatList list, session.Call(request, session.UsualTimes()));
  if (list.version() == version_) return absl::OkStatus();

  // Only this thread changes the list, so it reads it without the lock. Its copy also puts off
  // unmapping the seats that have gone until the lock is free again.
  const stream::Listeners known = writer.listeners();
  stream::Listeners listeners;
  absl::Status outcome;
  for (const v1::Seat& seat : list.seats()) {
    const auto found = std::ranges::find(known, seat.id(), &stream::Listener::id);
    auto listener = found != known.end() ? *found : MapSeat(session, seat);
    if (listener.ok()) {
      listeners.push_back(*std::move(listener));
    } else if (!absl::IsNotFound(listener.status())) {  // That one has left since.
      outcome.Update(listener.status());
    }
  }
  if (outcome.ok()) version_ = list.version();
  const std::lock_guard lock(mutex);
  writer.SetListeners(std::move(listeners));
  changed.notify_all();
  return outcome;
}

absl::StatusOr<std::shared_ptr<stream::Listener>> Roster::MapSeat(Session& session,
                                                                  const v1::Seat& seat) const {
  TB_ASSIGN_OR_RETURN(auto fds, session.Fetch(hold_, {seat.id(), seat.doorbell()}));
  TB_ASSIGN_OR_RETURN(stream::Seat mapped, stream::Seat::Map(fds[0].get(), seat.max_held()));
  // NOLINTNEXTLINE(modernize-make-shared): it cannot take designated initialisers.
  const std::shared_ptr<OwnListener> own(
      new OwnListener{.listener = {.id = seat.id(),
                                   .seat = std::move(mapped),
                                   .doorbell = std::move(fds[1]),
                                   .lossless = seat.delivery() == v1::DELIVERY_LOSSLESS,
                                   .process = seat.process()}});
  return std::shared_ptr<stream::Listener>(own, &own->listener);
}

void Roster::Orphaned() {
  const std::lock_guard lock(mutex);
  changed.notify_all();
}

}  // namespace tensorbroker::internal
