// Request and reply. Workers serve a name, and callers send them tensors and get tensors back, with
// no copy either way.

#ifndef TENSORBROKER_SERVICE_H_
#define TENSORBROKER_SERVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tensorbroker/access.h"
#include "tensorbroker/export.h"
#include "tensorbroker/frame.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/publisher.h"

namespace tensorbroker {

namespace internal {
class Assignment;
struct Call;
class CallerCore;
class ServerCore;
}  // namespace internal

struct ServeOptions {
  // If every worker gives a limit here, up to 65,536, a caller can have only their sum of calls and
  // loans at once. 0 means no limit.
  uint32_t max_outstanding = 0;
  // Readers may call. Writers may serve the name beside this worker. They are the whole service's:
  // a worker of its owner that gives any replaces them, and one of another user adds to them.
  Permissions permissions = {};
  // The kinds of memory for replies; see AllocateOptions::memory.
  std::vector<std::string> memory = {};
  // How long a wait polls before it sleeps; see SubscribeOptions::spin. After 4 polls in a row have
  // found nothing, only one wait in 64 polls, until one does.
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
  // False once the call has been cancelled, is late, or has lost its caller. It never waits.
  bool wanted() const;

  // Memory to write the reply in, which the caller pays for. It waits for the daemon if none of
  // about that size is free. If the caller has gone or cannot pay, this is the worker's own memory,
  // and Reply gives the caller that error.
  absl::StatusOr<Loan> Acquire(const Layout& layout);
  // Answers the request with `loan`, from Acquire. The reply has the request's timestamp and
  // source. It is not an error if it is no longer wanted.
  absl::Status Reply(Loan&& loan, std::string_view user_data = {});
  // Answers the request with an error. The caller gets its code and 256 bytes of its message at
  // most.
  absl::Status Fail(const absl::Status& error);

 private:
  friend class internal::ServerCore;
  Request(std::shared_ptr<internal::Assignment> assignment, Frame frame);

  void Finish();

  std::shared_ptr<internal::Assignment> assignment_;  // Null once it is answered.
  Frame frame_;
  int64_t deadline_ns_;
};

// One worker. Requests wait with their callers until a worker receives them, so dropping this fails
// none. Those that it has received can still be answered. Threads may share it.
class TENSORBROKER_EXPORT Server {
 public:
  Server(Server&&) = default;
  Server& operator=(Server&&) = default;

  // The next request that is still wanted, or DEADLINE_EXCEEDED. Callers take turns. It waits for
  // the daemon if the request is in memory that this worker has not mapped yet.
  absl::StatusOr<Request> Receive(absl::Duration timeout);
  // From 1 to `most` requests. It waits up to `timeout` for the first, and `wait` more for the
  // rest.
  absl::StatusOr<std::vector<Request>> ReceiveBatch(
      size_t most, absl::Duration wait, absl::Duration timeout = absl::InfiniteDuration());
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
  // As ServeOptions::spin.
  absl::Duration spin = absl::ZeroDuration();
};

struct CallOptions {
  // How long after sending the call fails with DEADLINE_EXCEEDED. A worker skips a request whose
  // time has run out.
  absl::Duration timeout = absl::Seconds(10);
  // How many times to send the request again if a worker dies that has begun it, and so may have
  // done the work. With no retries left, the call fails with UNAVAILABLE.
  uint32_t retries = 0;
  std::string_view user_data = {};  // Up to kMaxUserData bytes of any kind; they are copied.
};

// A request that has been sent. Dropping it discards the reply, and does not cancel the call. One
// thread at a time may use it, and any may call Cancel.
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
  // Ends the call with CANCELLED, unless it has ended. No later Receive gives it, and a worker that
  // has it can see this in Request::wanted.
  void Cancel();
  // For event loops: when the call has ended, Caller::TakeReady gives `tag`, once.
  absl::Status Watch(uint64_t tag);

 private:
  friend class Caller;
  PendingReply(std::shared_ptr<internal::CallerCore> core, std::shared_ptr<internal::Call> call)
      : core_(std::move(core)), call_(std::move(call)) {}

  std::shared_ptr<internal::CallerCore> core_;
  std::shared_ptr<internal::Call> call_;
};

// Sends requests to the workers of one service. No other caller can read its requests or replies.
// Its calls are cancelled when it and all its PendingReplies have gone. Threads may share it.
class TENSORBROKER_EXPORT Caller {
 public:
  Caller(Caller&&) = default;
  Caller& operator=(Caller&&) = default;

  // Memory to write a request in. It waits up to `timeout`: for the service to have a worker, else
  // UNAVAILABLE; for earlier calls to end if this caller is at a limit, else RESOURCE_EXHAUSTED;
  // and for the daemon if no memory of about that size is free. With a zero timeout, the daemon
  // gets 2 s.
  absl::StatusOr<Loan> Acquire(const Layout& layout, absl::Duration timeout = absl::Seconds(10));
  // Sends a loan from Acquire, and never waits. After an error the loan is still the caller's.
  absl::StatusOr<PendingReply> Send(Loan&& loan, const CallOptions& options = {});
  // Send, then Get.
  absl::StatusOr<Frame> Call(Loan&& loan, const CallOptions& options = {});

  // Sends a stream's frame, or a view or crop of one, or several as parts, with no copy; see
  // Publisher::Forward. It never waits, and holds the frames until the call ends. The request keeps
  // the frame's story, and its user data unless `options` has some. Workers need the right to read
  // the stream that has its memory.
  absl::StatusOr<PendingReply> Forward(const Frame& frame, const CallOptions& options = {});
  absl::StatusOr<PendingReply> Forward(const Tensor& view, const CallOptions& options = {});
  absl::StatusOr<PendingReply> Forward(absl::Span<const Frame> parts,
                                       const CallOptions& options = {});

  // How many workers take requests now.
  size_t worker_count();

  // For event loops. None of these waits.

  // A descriptor for epoll and the like. When it is readable, call TakeReady, and then TryAcquire
  // if you want a loan. A program that uses neither, nor Watch, can call worker_count instead, and
  // then look at each PendingReply. It is -1 if the process is out of descriptors or threads.
  int fd();
  // The tags of the calls that have ended since the last time, up to `most`; see
  // PendingReply::Watch.
  absl::StatusOr<std::vector<uint64_t>> TakeReady(size_t most = SIZE_MAX);
  // Nothing where Acquire would wait. fd() is then readable when it is worth trying again.
  absl::StatusOr<std::optional<Loan>> TryAcquire(const Layout& layout);

 private:
  friend class Client;
  explicit Caller(std::shared_ptr<internal::CallerCore> core) : core_(std::move(core)) {}

  std::shared_ptr<internal::CallerCore> core_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SERVICE_H_
