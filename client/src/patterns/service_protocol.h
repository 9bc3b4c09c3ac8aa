// How a service is made of streams; docs/protocol.md has the daemon's part.
//
//   SERVICE/workers/WORKER            announces a worker; it has no frames
//   SERVICE/requests/WORKER/CALLER-N  a request's timestamp is its deadline
//   SERVICE/replies/CALLER-N/WORKER   a reply's source is its request
//
// WORKER is K-ID, where K is the worker's max_outstanding. CALLER is an ID, and N counts its
// streams. A reply that is an error has the status code in place of its source's stream, and the
// message as its user data. A caller has at most K requests unanswered, so with a depth of K
// neither side drops one.

#ifndef TENSORBROKER_CLIENT_SRC_PATTERNS_SERVICE_PROTOCOL_H_
#define TENSORBROKER_CLIENT_SRC_PATTERNS_SERVICE_PROTOCOL_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/stream/publisher_control.h"
#include "shm/os/per_process.h"

namespace tensorbroker::internal {

inline constexpr uint32_t kMaxOutstanding = 64;
// Either side can hold this many times K of the other's frames.
inline constexpr uint32_t kHeldFactor = 2;
inline constexpr auto kLastStatusCode = static_cast<uint64_t>(absl::StatusCode::kUnauthenticated);

absl::Status CheckServiceName(std::string_view service);
// 16 hex digits that nobody can guess.
std::string NewServiceId();
// For a stream whose name ends in WORKER, these give WORKER and its K. K is 0 if it is not valid.
std::string WorkerIn(const std::string& name);
uint32_t OutstandingIn(const std::string& name);

// The writing end of requests or of replies. Thread-safe.
class Channel : public Uninheritable {
 public:
  struct Options {
    std::string name;
    ServiceRole role;
    uint32_t max_outstanding;
    bool carries_errors = false;  // It then keeps a loan back for them.
    std::vector<std::string> memory;
  };

  // Its pool is as small as can be until the first Acquire.
  static absl::StatusOr<std::shared_ptr<Channel>> Create(Session& session, const Options& options);
  Channel(std::shared_ptr<PublisherControl> core, uint32_t max_outstanding)
      : core_(std::move(core)), max_outstanding_(max_outstanding) {}

  // It waits neither for a loan nor for the daemon, so it gives nothing if the pool has to grow.
  // core().SetLayout does that.
  absl::StatusOr<std::optional<Loan>> TryAcquire(const Layout& layout);
  // For replies. It grows the pool.
  absl::StatusOr<Loan> Acquire(const Layout& layout);
  absl::Status SendError(const absl::Status& error, uint64_t request);
  PublisherControl& core() const { return *core_; }

 private:
  const std::shared_ptr<PublisherControl> core_;
  const uint32_t max_outstanding_;
  LightMutex mutex_;  // One loan is kept for errors, so they are sent one at a time.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_PATTERNS_SERVICE_PROTOCOL_H_
