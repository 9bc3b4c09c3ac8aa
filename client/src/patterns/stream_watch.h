// Follows the daemon's list of the streams under a prefix, as they come and go.

#ifndef TENSORBROKER_CLIENT_SRC_PATTERNS_STREAM_WATCH_H_
#define TENSORBROKER_CLIENT_SRC_PATTERNS_STREAM_WATCH_H_

#include <memory>
#include <string>
#include <vector>

#include "client/src/session/watched_hold.h"

namespace tensorbroker::internal {

// If the daemon loses its state, the watch moves to a new session by itself.
class StreamWatch : public Watcher {
 public:
  using Entries = std::vector<v1::ListResponse::Entry>;

  // Lists the streams once on the calling thread. The session's thread does the later listings.
  absl::Status Start();

  absl::Status Sync() final;
  void Orphaned(Session* successor) final;
  void Detach() override { hold_.Drop(); }

 protected:
  // `hold` is a new one, and identifies the watch to the daemon.
  StreamWatch(Hold hold, std::string prefix) : hold_(std::move(hold)), prefix_(std::move(prefix)) {}

  // Called with each complete listing, on one thread at a time. If it fails, the streams are listed
  // again later.
  virtual absl::Status Listed(Session& session, const Entries& entries) = 0;
  // The time of the first listing, by the daemon's clock.
  int64_t began() const { return began_; }
  void ListAgain() const { hold_.Poke(); }
  CallTimes UsualTimes() const { return hold_.ref().session->UsualTimes(); }

 private:
  absl::StatusOr<Entries> List(const HoldRef& hold);

  WatchedHold hold_;
  const std::string prefix_;
  int64_t began_ = 0;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_PATTERNS_STREAM_WATCH_H_
