#include "client/src/stream/seat_list.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tensorbroker::internal {

namespace {

struct OwnEntry : stream::SubscriberEntry {
  v1::Seat message;
  std::unique_ptr<KeptFd> seat_fd;
  const ForkCleanup close_in_child{doorbell.get()};
};

absl::StatusOr<std::shared_ptr<stream::SubscriberEntry>> MapSeat(const HoldRef& hold,
                                                                 const v1::Seat& seat) {
  TB_ASSIGN_OR_RETURN(auto fds, hold.session->Fetch(hold.id, {seat.id(), seat.doorbell()}));
  TB_ASSIGN_OR_RETURN(stream::Seat mapped, stream::Seat::Map(fds[0].get(), seat.max_held()));
  // NOLINTNEXTLINE(modernize-make-shared): it cannot take designated initialisers.
  return std::shared_ptr<OwnEntry>(
      new OwnEntry{{.id = seat.id(),
                    .seat = std::move(mapped),
                    .doorbell = std::move(fds[1]),
                    .lossless = seat.delivery() == v1::DELIVERY_LOSSLESS,
                    .process = seat.process()},
                   seat,
                   KeptFd::Keep(std::move(fds[0]), KeptFd::Of::kBoardOrSeat)});
}

}  // namespace

SeatList SeatList::Map(const HoldRef& hold, const v1::SeatList& message, const SeatList& known,
                       absl::Status& outcome) {
  SeatList list;
  for (const v1::Seat& seat : message.seats()) {
    const auto found = std::ranges::find(known.entries_, seat.id(), &stream::SubscriberEntry::id);
    const bool is_known = found != known.entries_.end();
    // A seat's process changes when it is reclaimed.
    auto entry = is_known && (*found)->process == seat.process() ? *found : MapSeat(hold, seat);
    if (entry.ok() || is_known) {
      list.entries_.push_back(entry.ok() ? *entry : *found);
    } else if (!absl::IsNotFound(entry.status())) {  // That one has left since.
      outcome.Update(entry.status());
    }
  }
  return list;
}

uint64_t SeatList::room() const {
  uint64_t room = 0;
  for (const auto& entry : entries_) room += entry->seat.max_held();
  return room;
}

SeatList SeatList::Living() const {
  SeatList living;
  std::ranges::copy_if(entries_, std::back_inserter(living.entries_),
                       [](const auto& entry) { return !stream::HasHungUp(entry->doorbell.get()); });
  return living;
}

void SeatList::Offer(v1::AdoptStreamRequest& request, std::vector<int>& fds) const {
  for (const auto& entry : entries_) {
    const auto& own = static_cast<const OwnEntry&>(*entry);
    *request.add_seats() = own.message;
    fds.push_back(own.seat_fd != nullptr ? own.seat_fd->get() : -1);
    fds.push_back(own.doorbell.get());
  }
}

}  // namespace tensorbroker::internal
