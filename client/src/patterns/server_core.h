// A service's worker: the stream that announces it, and a seat on each caller's stream of requests.

#ifndef TENSORBROKER_CLIENT_SRC_PATTERNS_SERVER_CORE_H_
#define TENSORBROKER_CLIENT_SRC_PATTERNS_SERVER_CORE_H_

#include <memory>
#include <string_view>

#include "client/src/patterns/stream_set.h"
#include "client/src/stream/publisher_control.h"
#include "shm/os/per_process.h"
#include "tensorbroker/service.h"

namespace tensorbroker::internal {

// Thread-safe.
class ServerCore : public Uninheritable {
 public:
  static absl::StatusOr<std::shared_ptr<ServerCore>> Create(Session& session, std::string_view name,
                                                            const ServeOptions& options);
  ServerCore(std::string_view service, std::shared_ptr<PublisherControl> announcement,
             std::shared_ptr<StreamSet> requests);

  absl::StatusOr<Request> Receive(absl::Duration timeout);
  int fd() { return requests_->fd(); }

 private:
  const absl::Status timed_out_;
  const std::shared_ptr<StreamSet> requests_;
  // Declared last so that it is destroyed first. Otherwise a caller whose streams have ended would
  // still see the worker listed, and connect again.
  const std::shared_ptr<PublisherControl> announcement_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_PATTERNS_SERVER_CORE_H_
