// A caller: its two streams with each worker, and the calls that are under way.

#ifndef TENSORBROKER_CLIENT_SRC_PATTERNS_CALLER_CORE_H_
#define TENSORBROKER_CLIENT_SRC_PATTERNS_CALLER_CORE_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/patterns/service_protocol.h"
#include "client/src/patterns/stream_set.h"
#include "shm/os/event_count.h"
#include "tensorbroker/service.h"

namespace tensorbroker::internal {

// One request. The caller's lock guards it.
class Call {
 private:
  friend class CallerCore;

  Deadline deadline_ = Deadline::Never();
  uint32_t retries_ = 0;
  TensorSet request_;  // Kept while there are retries.
  std::string user_data_;
  bool needs_resend_ = false;  // Its worker has gone, and it is to be sent again.
  std::optional<absl::StatusOr<Frame>> outcome_;
};

// Thread-safe. It has no thread of its own: a thread that waits for one reply reads all that
// arrive, and hands each to its Call.
class CallerCore final : public StreamWatch {
 public:
  static absl::StatusOr<std::shared_ptr<CallerCore>> Create(Session& session, std::string_view name,
                                                            const CallerOptions& options);
  CallerCore(Hold hold, std::string service, std::string id, std::vector<std::string> memory,
             std::shared_ptr<StreamSet> replies);

  absl::StatusOr<Loan> Acquire(const Layout& layout, absl::Duration timeout);
  absl::StatusOr<std::shared_ptr<Call>> Send(Loan& loan, const CallOptions& options);
  // Whether the call has an outcome by `deadline`.
  bool Wait(const std::shared_ptr<Call>& call, Deadline deadline);
  bool IsReady(const Call& call);
  absl::StatusOr<Frame> Get(const std::shared_ptr<Call>& call);
  size_t worker_count();
  int fd() { return replies_->fd(); }

  void Detach() override;

 private:
  using Lock = std::unique_lock<LightMutex>;

  struct Outstanding {
    uint64_t sequence;
    std::weak_ptr<Call> call;
  };
  struct Worker {
    uint64_t id;
    size_t max_outstanding;
    std::shared_ptr<Channel> requests;
    bool ready = false;  // Its stream of replies to this caller has appeared.
    bool listed = true;  // If not, it has stopped serving, or has yet to heal.
    std::vector<Outstanding> outstanding = {};

    // How much of max_outstanding is in use: loans plus unanswered requests. A request that is kept
    // for a retry is still on loan, and counts once.
    size_t load() const;
  };

  // These need the lock. Those that take a Lock release it while they wait.

  // Pump handles one event of the reply streams, or waits while another thread does. It gives false
  // if there was none in time.
  absl::StatusOr<bool> Pump(Lock& lock, absl::Duration timeout);
  absl::Status Drain(Lock& lock);
  // Nothing if every worker is at its max_outstanding.
  absl::StatusOr<std::optional<Loan>> AcquireNow(Lock& lock, const Layout& layout);
  absl::StatusOr<Loan> Acquire(Lock& lock, const Layout& layout, Deadline deadline);
  void Resend(Lock& lock, const std::shared_ptr<Call>& call, Deadline deadline);
  absl::Status Publish(Loan& loan, const std::shared_ptr<Call>& call, std::string_view user_data);
  // Gives the worker if it has departed, to drop once the lock is free.
  std::unique_ptr<Worker> Dispatch(StreamNews& news);
  void Answer(Worker& worker, Frame reply) const;
  // Marks the call to be sent again, or fails it if it has no retries left.
  void OnWorkerGone(Call& call) const;
  Worker* LeastLoaded();
  // The error for a wait that timed out: `otherwise`, unless the cause is that the caller holds too
  // many replies to receive another.
  absl::Status TimeoutError(absl::Status otherwise) const;

  absl::Status Listed(Session& session, const Entries& entries) override;

  const std::string service_;
  const std::string id_;
  const std::vector<std::string> memory_;
  const std::shared_ptr<StreamSet> replies_;
  uint64_t channels_ = 0;  // How many request streams it has made. Only Listed uses it.

  LightMutex mutex_;
  EventCount pumped_;
  bool pumping_ = false;
  std::vector<std::unique_ptr<Worker>> workers_;
  size_t turn_ = 0;
  absl::Status reach_error_;     // Why a worker could not be reached.
  absl::Status max_held_error_;  // Why a reply that is waiting could not be taken.
  bool detached_ = false;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_PATTERNS_CALLER_CORE_H_
