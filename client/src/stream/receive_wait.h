// One Receive's waiting: first polling, then sleeping.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_RECEIVE_WAIT_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_RECEIVE_WAIT_H_

#include <optional>

#include "client/src/stream/stream_monitor.h"

namespace tensorbroker::internal {

// The clock costs about as much as taking a frame, so it is read only once a wait has begun.
class ReceiveWait {
 public:
  explicit ReceiveWait(absl::Duration timeout) : timeout_(timeout) {}

  // Waits a while, perhaps until there is a frame. False if the time is up or there is trouble to
  // tell of, and then trouble() says which.
  bool Wait(StreamMonitor& monitor, absl::Duration spin);
  std::optional<StreamHealth> trouble() const { return trouble_; }

  Deadline deadline() {
    if (!deadline_) deadline_ = Deadline::After(timeout_);
    return *deadline_;
  }
  absl::Duration remaining() const { return deadline_ ? deadline_->remaining() : timeout_; }

 private:
  const absl::Duration timeout_;
  std::optional<StreamHealth> began_;  // How things were when it first had to wait.
  std::optional<StreamHealth> trouble_;
  std::optional<Deadline> deadline_;
  std::optional<Deadline> polling_until_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_RECEIVE_WAIT_H_
