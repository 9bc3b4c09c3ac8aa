#include "client/src/session/connector.h"

#include "shm/out_of_memory.h"

namespace tensorbroker::internal {

absl::StatusOr<std::shared_ptr<Session>> Connector::LiveSession(CallTimes times) {
  PrepareToThrow();
  Current& current = current_.get();
  const auto usable = [&] { return current.session != nullptr && !current.session->lost(); };
  std::unique_lock lock(current.mutex);
  if (usable()) return current.session;
  // Without the lock, so that each thread keeps its own deadline. The first to connect wins.
  lock.unlock();
  TB_ASSIGN_OR_RETURN(std::shared_ptr<Session> fresh,
                      Session::Open(endpoint_, weak_from_this(), times));
  const std::lock_guard again(current.mutex);  // It is let go before `fresh` is closed.
  if (!usable()) current.session.swap(fresh);
  return current.session;
}

}  // namespace tensorbroker::internal
