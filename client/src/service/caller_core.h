// What a Caller and its PendingReplies share: the waiting, and the search for the service.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_CALLER_CORE_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_CALLER_CORE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/src/service/call_table.h"
#include "client/src/service/spin.h"
#include "client/src/session/watched_hold.h"
#include "tensorbroker/service.h"

namespace tensorbroker::internal {

// Thread-safe. Its hold only watches the name. It opens a channel whenever that has a service which
// its last channel is not to: at first, under a new owner, and after the daemon has been lost.
class CallerCore final : public Watcher {
 public:
  static absl::StatusOr<std::shared_ptr<CallerCore>> Create(Session& session, std::string_view name,
                                                            const CallerOptions& options);
  CallerCore(Hold hold, std::string_view name, CallerOptions options);

  // See Caller and PendingReply.
  absl::StatusOr<Loan> Acquire(const Layout& layout, absl::Duration timeout);
  absl::StatusOr<std::optional<Loan>> TryAcquire(const Layout& layout);
  absl::StatusOr<std::shared_ptr<Call>> Send(Loan& loan, const CallOptions& options);
  // Unless they are to be `parts`, there is one frame.
  absl::StatusOr<std::shared_ptr<Call>> Forward(absl::Span<const Frame> frames, bool parts,
                                                const CallOptions& options);
  bool Wait(Call& call, Deadline deadline);
  bool IsReady(const Call& call);
  absl::StatusOr<Frame> Get(Call& call);
  void Cancel(Call& call);
  void Watch(Call& call, uint64_t tag);
  std::vector<uint64_t> TakeReady(size_t most);
  size_t worker_count();
  int fd();

  absl::Status Sync() override;
  void Tick() override;
  void Orphaned(Session* successor) override;
  void Detach() override;

 private:
  using Lock = std::unique_lock<LightMutex>;

  absl::Status Join(Session& session, uint64_t service);
  void Observe(Channel& channel, Roster roster);

  // The rest need the lock.
  absl::StatusOr<StorageRef> TryLend(const Layout& layout);
  absl::Status WhyNoLoan() const;
  void Start(const std::shared_ptr<Call>& call, const CallOptions& options);
  void Ended(Call& call);

  // It rings for news of any call, and for room.
  service::Bell& news_bell() {
    return calls_.channel() != nullptr ? calls_.channel()->board().bell : idle_bell_;
  }
  // Sleeps until that rings, unless workers have news already or `ready` gives true.
  void SleepForNews(Lock& lock, Deadline deadline, absl::FunctionRef<bool()> ready);
  // The call has a slot. The first returns after a moment, so that its caller can look around.
  void PollForNews(Lock& lock, const Call& call);
  void SleepOnSlot(Lock& lock, const Call& call, Deadline deadline);

  // A thread that does what no thread of the program may be there to do: it posts the requests
  // that have queued up, lets go of forwarded frames, and raises fd().
  void Relay();
  bool NeedsRelay() const { return event_.valid() || calls_.NeedsTending(); }
  void WakeRelay();
  void RaiseFd();
  void ClearFd();

  WatchedHold hold_;
  const std::string name_;
  const std::string quoted_name_;
  const CallerOptions options_;
  MessageLayouts layouts_;

  LightMutex mutex_;
  CallTable calls_;
  Spin spin_{options_.spin};
  absl::Status refusal_;          // Why the last channel could not be opened.
  service::Bell idle_bell_ = {};  // While there is no channel.
  uint32_t news_sleepers_ = 0;    // Of the program's threads.
  bool ticking_ = false;
  bool detached_ = false;

  UniqueFd event_;  // Behind fd().
  bool raised_ = false;
  bool takes_tags_ = false;  // Then only TakeReady clears fd().
  bool wants_room_ = false;  // TryAcquire has given nothing.
  std::vector<uint64_t> ready_;
  size_t watched_ = 0;  // Calls that have a tag, and have not ended. `ready_` has room for them.

  EventCount relay_needed_;
  Deadline relay_wakes_by_ = Deadline::At(0);
  Thread relay_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_CALLER_CORE_H_
