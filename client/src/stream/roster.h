// The part of a publisher that the session's thread shares: the protocol's writer, its lock, and
// the upkeep of its list of seats.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_ROSTER_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_ROSTER_H_

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "client/src/session/session.h"
#include "shm/os/light_mutex.h"
#include "shm/stream/writer.h"

namespace tensorbroker::internal {

class Roster final : public StreamWatcher {
 public:
  Roster(uint64_t hold, stream::Board board) : writer(std::move(board)), hold_(hold) {}

  // Fetches the list and applies it whole. A seat that cannot be mapped is left out, and so is not
  // admitted, and the result is an error. One thread at a time calls this.
  absl::Status SyncSeats(Session& session) override;

  void Orphaned() override;

  LightMutex mutex;
  std::condition_variable_any changed;  // The seats, the idle loans, or the session's being lost.
  stream::Writer writer;

 private:
  absl::StatusOr<std::shared_ptr<stream::Listener>> MapSeat(Session& session,
                                                            const v1::Seat& seat) const;

  const uint64_t hold_;
  std::optional<uint64_t> version_;  // Of the last list that was applied whole.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_ROSTER_H_
