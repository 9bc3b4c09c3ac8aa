#include "client/src/session/connector.h"

namespace tensorbroker::internal {

absl::StatusOr<std::shared_ptr<Session>> Connector::LiveSession(Deadline deadline) {
  TB_RETURN_IF_ERROR(CheckNotForked());
  const auto usable = [this] { return session_ != nullptr && !session_->lost(); };
  std::unique_lock lock(mutex_);
  if (usable()) return session_;
  // Without the lock, so that each thread keeps its own deadline. The first to connect wins.
  lock.unlock();
  TB_ASSIGN_OR_RETURN(std::shared_ptr<Session> fresh,
                      Session::Open(runtime_dir_, timeout_, deadline));
  lock.lock();
  if (!usable()) session_.swap(fresh);
  return session_;
}

}  // namespace tensorbroker::internal
