#include "client/src/stream/seat_list.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace tensorbroker::internal {

namespace {

struct OwnLink : stream::SeatLink {
  OwnLink(const v1::Seat& message, stream::Seat mapped, UniqueFd seat_file, UniqueFd write_end)
      : SeatLink(std::move(mapped), std::move(write_end)),
        id(message.id()),
        backlog(message.backlog()),
        hops(message.hops()),
        seat_fd(KeptFd::Keep(std::move(seat_file), KeptFd::Of::kBoardOrSeat)) {}

  const uint64_t id;
  const uint32_t backlog;  // As it was asked for.
  const uint32_t hops;
  const std::unique_ptr<KeptFd> seat_fd;
  const ForkCleanup close_in_child{doorbell.get()};
};

const OwnLink& OwnLinkOf(const stream::SubscriberEntry& entry) {
  return static_cast<const OwnLink&>(*entry.link);
}

absl::StatusOr<std::shared_ptr<stream::SeatLink>> MapSeat(const HoldRef& hold,
                                                          const v1::Seat& seat) {
  TB_ASSIGN_OR_RETURN(auto fds, hold.session->Fetch(hold.id, {seat.id(), seat.doorbell()}));
  TB_ASSIGN_OR_RETURN(stream::Seat mapped, stream::Seat::Map(fds[0].get()));
  stream::MarkAttended(fds[0].get());
  return std::make_shared<OwnLink>(seat, std::move(mapped), std::move(fds[0]), std::move(fds[1]));
}

}  // namespace

SeatList SeatList::Map(const HoldRef& hold, const v1::Table& message, const SeatList& known,
                       absl::Status& outcome) {
  SeatList list;
  const uint32_t depth = message.boards().rbegin()->geometry().depth();
  for (const v1::Seat& seat : message.seats()) {
    const auto found = std::ranges::find(known.entries_, seat.id(),
                                         [](const auto& entry) { return OwnLinkOf(entry).id; });
    const auto link = found != known.entries_.end() ? found->link : MapSeat(hold, seat);
    if (!link.ok() && !absl::IsNotFound(link.status()))
      outcome.Update(link.status());  // Or else it has left since.
    if (!link.ok()) continue;
    list.entries_.push_back({.link = *link,
                             .room = seat.room(),
                             .backlog = seat.backlog() != 0 ? seat.backlog() : depth,
                             .latest = seat.delivery() == v1::DELIVERY_LATEST,
                             .lossless = seat.delivery() == v1::DELIVERY_LOSSLESS,
                             .process = seat.process(),
                             .passive = seat.hops() != 0 || seat.lingering()});
  }
  return list;
}

SeatList SeatList::Living() const {
  SeatList living = *this;
  std::erase_if(living.entries_,
                [](const auto& entry) { return stream::HasHungUp(entry.link->doorbell.get()); });
  return living;
}

void SeatList::Offer(v1::AdoptStreamRequest& request, std::vector<int>& fds) const {
  for (const stream::SubscriberEntry& entry : entries_) {
    v1::Seat& seat = *request.add_seats();
    seat.set_room(entry.room);
    seat.set_delivery(entry.lossless ? v1::DELIVERY_LOSSLESS
                      : entry.latest ? v1::DELIVERY_LATEST
                                     : v1::DELIVERY_QUEUE);
    const OwnLink& own = OwnLinkOf(entry);
    seat.set_backlog(own.backlog);
    seat.set_hops(own.hops);
    fds.push_back(own.seat_fd != nullptr ? own.seat_fd->Use() : -1);
    fds.push_back(own.doorbell.get());
  }
}

}  // namespace tensorbroker::internal
