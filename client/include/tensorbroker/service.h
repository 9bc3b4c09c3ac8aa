// Request and reply. Workers serve a name, and callers send them tensors and get tensors back, with
// no copy either way.

#ifndef TENSORBROKER_SERVICE_H_
#define TENSORBROKER_SERVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorbroker/access.h"
#include "tensorbroker/export.h"
#include "tensorbroker/frame.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/publisher.h"

namespace tensorbroker {

namespace internal {
class Call;
class CallerCore;
class Channel;
class ServerCore;
}  // namespace internal

struct ServeOptions {
  // How many requests each caller can have with this worker at once; at most 64. Either side can
  // hold twice as many of the other's frames.
  uint32_t max_outstanding = 4;
  // Readers may call. Writers may serve the name beside this worker.
  Permissions permissions;
  // For replies; as in AllocateOptions.
  std::vector<std::string> memory;
  // As in SubscribeOptions.
  absl::Duration spin = absl::ZeroDuration();
};

// One request, which is answered once. If it is dropped unanswered, its caller gets CANCELLED. One
// thread at a time may use it, and that need not be the one that received it.
class TENSORBROKER_EXPORT Request {
 public:
  Request(Request&&) = default;
  Request& operator=(Request&& other) noexcept;
  ~Request();

  // What the caller sent, with its user_data. It is empty once the request is answered.
  const Frame& frame() const { return frame_; }
  // The MonotonicNanos() at which the caller stops waiting.
  int64_t deadline_ns() const { return deadline_ns_; }

  // Memory to write the reply in, which the caller pays for. It waits for the daemon only if the
  // layout is larger than any that this caller has been sent.
  absl::StatusOr<Loan> Acquire(const Layout& layout);
  // A caller that has gone is no error.
  absl::Status Reply(Loan&& loan, std::string_view user_data = {});
  // The caller gets this error, with the first 256 bytes of its message.
  absl::Status Fail(const absl::Status& error);

 private:
  friend class internal::ServerCore;
  Request(std::shared_ptr<internal::Channel> replies, Frame frame)
      : replies_(std::move(replies)),
        frame_(std::move(frame)),
        deadline_ns_(frame_.timestamp_ns()) {}

  std::shared_ptr<internal::Channel> replies_;  // Null once it is answered.
  Frame frame_;
  int64_t deadline_ns_;
};

// One worker. It serves until it is dropped and its requests are answered. Threads may share it.
class TENSORBROKER_EXPORT Server {
 public:
  Server(Server&&) = default;
  Server& operator=(Server&&) = default;

  // The next request whose deadline has not passed, or DEADLINE_EXCEEDED. Callers take turns.
  absl::StatusOr<Request> Receive(absl::Duration timeout);
  // As Subscriber's.
  int fd();

 private:
  friend class Client;
  explicit Server(std::shared_ptr<internal::ServerCore> core) : core_(std::move(core)) {}

  std::shared_ptr<internal::ServerCore> core_;
};

struct CallerOptions {
  // For requests; as in AllocateOptions.
  std::vector<std::string> memory;
  // As in SubscribeOptions.
  absl::Duration spin = absl::ZeroDuration();
};

struct CallOptions {
  // From sending until DEADLINE_EXCEEDED. A worker skips a request that is past it.
  absl::Duration timeout = absl::Seconds(10);
  // How many times to copy the request to another worker if its own dies, which may have done the
  // work by then. After that the call fails with UNAVAILABLE.
  uint32_t retries = 0;
  std::string_view user_data;  // Up to kMaxUserData bytes of any kind; they are copied.
};

// A request that has been sent. Dropping it discards the reply. One thread at a time may use it.
class TENSORBROKER_EXPORT PendingReply {
 public:
  PendingReply(PendingReply&&) = default;
  PendingReply& operator=(PendingReply&&) = default;

  // Whether Get would return at once, after up to `timeout` of waiting for that.
  bool Wait(absl::Duration timeout);
  // Whether it would, going only by the replies that earlier calls on this caller have taken in.
  bool ready() const;
  // Waits for the reply, until the call's deadline, and gives it once.
  absl::StatusOr<Frame> Get();

 private:
  friend class Caller;
  PendingReply(std::shared_ptr<internal::CallerCore> core, std::shared_ptr<internal::Call> call)
      : core_(std::move(core)), call_(std::move(call)) {}

  std::shared_ptr<internal::CallerCore> core_;
  std::shared_ptr<internal::Call> call_;
};

// Sends requests to the workers of one service. It has two streams to itself with each of them,
// which nobody else can read. Threads may share it.
class TENSORBROKER_EXPORT Caller {
 public:
  Caller(Caller&&) = default;
  Caller& operator=(Caller&&) = default;

  // Memory to write a request in, for the worker that has the fewest of this caller's. It waits for
  // one that has room, and then gives RESOURCE_EXHAUSTED, or UNAVAILABLE if there is no worker.
  absl::StatusOr<Loan> Acquire(const Layout& layout, absl::Duration timeout = absl::Seconds(10));
  // Never waits. After an error the loan is still the caller's.
  absl::StatusOr<PendingReply> Send(Loan&& loan, const CallOptions& options = {});
  // Send, then Get.
  absl::StatusOr<Frame> Call(Loan&& loan, const CallOptions& options = {});

  // How many workers it can reach now.
  size_t worker_count();
  // For epoll and the like. When it is readable, call worker_count, which takes in what has come,
  // and then Wait with no timeout on each PendingReply. Any call may take in another's reply, so
  // look at each one's ready() before sleeping.
  int fd();

 private:
  friend class Client;
  explicit Caller(std::shared_ptr<internal::CallerCore> core) : core_(std::move(core)) {}

  std::shared_ptr<internal::CallerCore> core_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SERVICE_H_
