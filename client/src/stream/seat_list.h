// A publisher's subscribers: the daemon's list of seats, mapped.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SEAT_LIST_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SEAT_LIST_H_

#include <memory>
#include <vector>

#include "client/src/memory/kept_fd.h"
#include "client/src/session/session.h"
#include "shm/stream/writer.h"

namespace tensorbroker::internal {

class SeatList {
 public:
  // Maps the seats of `message` that `known` lacks. A seat that cannot be mapped is left out, so
  // its subscriber is not admitted, and `outcome` gets the error.
  static SeatList Map(const HoldRef& hold, const v1::Table& message, const SeatList& known,
                      absl::Status& outcome);

  const std::vector<stream::SubscriberEntry>& entries() const { return entries_; }

  // The seats whose subscribers are still alive. It is for when there is no daemon to report
  // deaths.
  SeatList Living() const;
  // Adds each seat to `request`, and its two descriptors to `fds`; -1 for one that was not kept.
  void Offer(v1::AdoptStreamRequest& request, std::vector<int>& fds) const;

 private:
  std::vector<stream::SubscriberEntry> entries_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SEAT_LIST_H_
