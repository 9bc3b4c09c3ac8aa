// A worker: how it waits for requests, and chooses among its callers.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_SERVER_CORE_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_SERVER_CORE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/src/service/assignment.h"
#include "client/src/service/membership.h"
#include "client/src/service/spin.h"
#include "client/src/stream/epoll.h"
#include "tensorbroker/service.h"

namespace tensorbroker::internal {

// Thread-safe. Every caller's bell is in its epoll, and in each other worker's. The kernel wakes
// one of those that sleep there for each ring.
class ServerCore final : public Uninheritable, public std::enable_shared_from_this<ServerCore> {
 public:
  static absl::StatusOr<std::shared_ptr<ServerCore>> Create(Session& session, std::string_view name,
                                                            const ServeOptions& options);
  ServerCore(std::string_view name, ServeOptions options, Epoll epoll, UniqueFd alarm);
  ~ServerCore();

  // See Server.
  absl::StatusOr<Request> Receive(absl::Duration timeout);
  absl::StatusOr<std::vector<Request>> ReceiveBatch(size_t most, absl::Duration wait,
                                                    absl::Duration timeout);
  int fd();

  // These are for its Membership.

  // Takes a place in the service, in place of any that it has.
  absl::Status Join(Session& session, const v1::ServeRequest& request);
  // `bell` may be closed afterwards.
  absl::Status AddPeer(std::shared_ptr<Peer> peer, int bell);
  void DropGonePeers();
  // Has it look for requests again.
  void Wake() const;

 private:
  using Lock = std::unique_lock<LightMutex>;

  // A request that has been read, and not begun.
  struct Offer {
    std::shared_ptr<Assignment> assignment;
    Frame frame;
  };

  // Each gives the error of Receive if there is none.
  absl::StatusOr<Offer> Next(Deadline deadline);
  absl::StatusOr<std::shared_ptr<Assignment>> Take(Deadline deadline);

  // These need the lock.
  std::shared_ptr<Assignment> TryTake();
  absl::StatusOr<std::shared_ptr<Assignment>> Poll(Lock& lock, Deadline until);
  void Sleep(Lock& lock, Deadline deadline);
  void SetAsleep(bool asleep);
  // Makes fd() unreadable until the next request. It may find one meanwhile.
  std::shared_ptr<Assignment> Settle();

  const ServeOptions options_;
  const absl::Status timed_out_;
  const Epoll epoll_;
  const UniqueFd alarm_;  // An eventfd in that.

  LightMutex mutex_;
  std::shared_ptr<Membership> membership_;
  std::vector<std::shared_ptr<Peer>> peers_;
  std::vector<const service::CallBoard*> boards_;  // Theirs, side by side for a quick look.
  size_t turn_ = 0;                                // The peer to look at first.
  Spin spin_{options_.spin};
  bool asleep_ = false;  // As callers see it.
  // One thread sleeps in the epoll, and any others wait for their turn to.
  bool has_sleeper_ = false;
  EventCount sleeper_woke_;
  bool fd_in_use_ = false;
  bool fd_raised_ = false;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_SERVER_CORE_H_
