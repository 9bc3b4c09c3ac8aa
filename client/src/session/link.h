// The library's end of fd.sock. The daemon keeps this client's holds for as long as it is open.

#ifndef TENSORBROKER_CLIENT_SRC_SESSION_LINK_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_LINK_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "client/src/session/socket.h"
#include "shm/os/clock.h"
#include "shm/os/event_count.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::internal {

// UNAVAILABLE: what an RPC on a handle from before the daemon's restart gives.
absl::Status DaemonLostError();

// Thread-safe.
class Link {
 public:
  struct Greeted {
    std::unique_ptr<Socket> socket;
    std::string token;
  };

  // Waits until `appear` for a daemon to be there, and until `answer` for it to answer the hello.
  static absl::StatusOr<Greeted> Connect(const std::string& runtime_dir, const std::string& name,
                                         Deadline appear, Deadline answer);

  // `hold_changed` may run on any thread that calls the link, and must not call it. It is given 0
  // when a new daemon has taken over.
  Link(std::unique_ptr<Socket> socket, std::function<void(uint64_t hold)> hold_changed)
      : socket_(std::move(socket)), hold_changed_(std::move(hold_changed)) {}

  // Reads the socket until it hangs up. One thread runs this.
  void Listen();

  // Keeps the descriptors that the daemon delivers for `hold`, until Fetch or Forget.
  void Expect(uint64_t hold);
  void Forget(uint64_t hold);

  // The descriptors of at most kMaxPacketFds objects.
  absl::StatusOr<std::vector<UniqueFd>> Fetch(uint64_t hold, absl::Span<const uint64_t> objects,
                                              Deadline deadline);

  // Sends descriptors for a call to import, in place of any earlier ones.
  absl::Status Offer(uint64_t id, absl::Span<const int> fds, Deadline deadline);
  void Withdraw();

  void HangUp() const { socket_->HangUp(); }
  bool lost() const { return lost_; }

 private:
  struct Delivery {
    std::vector<uint64_t> objects;
    std::vector<UniqueFd> fds;
  };

  // Acts on a packet, if one is waiting. False if the socket has hung up. It needs the lock.
  bool ReadPacket();
  Delivery TakeDelivery(uint64_t hold);

  // Sends the packet that `compose` gives for a serial number, and waits for its answer.
  absl::StatusOr<std::vector<UniqueFd>> Exchange(absl::FunctionRef<std::string(uint64_t)> compose,
                                                 absl::Span<const int> fds, Deadline deadline);

  const std::unique_ptr<Socket> socket_;
  const std::function<void(uint64_t)> hold_changed_;
  std::atomic<bool> lost_ = false;
  std::mutex mutex_;
  EventCount changed_;
  uint64_t serial_ = 0;
  std::string request_;  // The one packet that is unanswered, or empty.
  absl::Span<const int> request_fds_;
  std::optional<absl::StatusOr<std::vector<UniqueFd>>> answer_;
  std::map<uint64_t, Delivery> expected_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_LINK_H_
