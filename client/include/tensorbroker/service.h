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
  Permissions permissions = {};
  // The kinds of memory for replies; see AllocateOptions::memory.
  std::vector<std::string> memory = {};
  // How long a wait polls before it sleeps; see SubscribeOptions::spin.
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
  // Answers the request with `loan`, from Acquire. It is not an error if the caller has gone.
  absl::Status Reply(Loan&& loan, std::string_view user_data = {});
  // Answers the request with an error. The caller gets its code and 256 bytes of its message at
  // most.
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
  // A descriptor to poll for requests; see Subscriber::fd.
  int fd();

 private:
  friend class Client;
  explicit Server(std::shared_ptr<internal::ServerCore> core) : core_(std::move(core)) {}

  std::shared_ptr<internal::ServerCore> core_;
};

struct CallerOptions {
  // The kinds of memory for requests; see AllocateOptions::memory.
  std::vector<std::string> memory = {};
  // How long a wait polls before it sleeps; see SubscribeOptions::spin.
  absl::Duration spin = absl::ZeroDuration();
};

struct CallOptions {
  // How long after sending the call fails with DEADLINE_EXCEEDED. A worker skips a request whose
  // time has run out.
  absl::Duration timeout = absl::Seconds(10);
  // How many times to copy the request to another worker if the one that has it dies. The dead
  // worker may have done the work already. With no retries left, the call fails with UNAVAILABLE.
  uint32_t retries = 0;
  std::string_view user_data = {};  // Up to kMaxUserData bytes of any kind; they are copied.
};

// A request that has been sent. Dropping it discards the reply. One thread at a time may use it.
class TENSORBROKER_EXPORT PendingReply {
 public:
  PendingReply(PendingReply&&) = default;
  PendingReply& operator=(PendingReply&&) = default;

  // Waits up to `timeout` for the call to end, and says whether Get would now return at once.
  bool Wait(absl::Duration timeout);
  // Whether Get would return at once. It does not look for new replies, so it knows only those that
  // earlier calls on the same Caller have read.
  bool ready() const;
  // Waits for the reply, until the call's deadline. A second Get gives FAILED_PRECONDITION.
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

  // Memory to write a request in, for the worker that has the fewest of this caller's requests. It
  // waits up to `timeout` for a worker with room. It then gives RESOURCE_EXHAUSTED if all are at
  // their max_outstanding, or UNAVAILABLE if there is no worker.
  absl::StatusOr<Loan> Acquire(const Layout& layout, absl::Duration timeout = absl::Seconds(10));
  // Sends a loan from Acquire, and never waits. After an error the loan is still the caller's.
  absl::StatusOr<PendingReply> Send(Loan&& loan, const CallOptions& options = {});
  // Send, then Get.
  absl::StatusOr<Frame> Call(Loan&& loan, const CallOptions& options = {});

  // How many workers it can reach now.
  size_t worker_count();
  // A descriptor for epoll and the like. When it is readable, call worker_count, which reads
  // whatever has arrived, and then Wait with a zero timeout on each PendingReply. Any call may read
  // the reply to another request, so check each one's ready() before sleeping.
  int fd();

 private:
  friend class Client;
  explicit Caller(std::shared_ptr<internal::CallerCore> core) : core_(std::move(core)) {}

  std::shared_ptr<internal::CallerCore> core_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SERVICE_H_
