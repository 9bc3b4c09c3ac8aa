// One connection on fd.sock.

#ifndef TENSORBROKER_DAEMON_SERVICES_LINK_H_
#define TENSORBROKER_DAEMON_SERVICES_LINK_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "daemon/core.h"
#include "daemon/io/workers.h"
#include "daemon/memory/quota.h"
#include "shm/os/unix_socket.h"
#include "tensorbroker/v1/link.pb.h"

namespace tensorbroker::daemon {

struct LinkContext {
  Core& core;
  EventLoop& loop;
  FdStore& store;
  Workers& workers;
};

// At most one packet is ever unread by the client. Unread descriptors count against the daemon's
// own limit, so one deaf client could otherwise keep them from everybody. What waits meanwhile is
// bounded too: one fetch or offer, and a flag for each of its streams and watches.
class Link {
 public:
  struct Parts {
    ClientId client = 0;
    uid_t uid;
    Charge charge = {};
    StoredFd socket = {};
    StoredFd pidfd = {};
  };

  // A new connection.
  Link(LinkContext context, Parts parts, v1::Process process);
  // A client that an earlier daemon had.
  Link(LinkContext context, Parts parts);

  // `died` is called on the loop's thread, and may destroy this link.
  absl::Status Watch(std::function<void()> died);

  // Stops watching, and gives up the descriptors.
  Parts Close(const Transaction& transaction);

  void HoldChanged(const Ledger& ledger, uint64_t hold);

  // A watch has a hold's id, and changes when a stream under its prefix or its publisher comes or
  // goes. It is not saved, so a client sets it again when a new daemon resumes.
  absl::Status WatchStreams(uint64_t hold, const std::string& prefix);
  void StopWatching(absl::Span<const uint64_t> holds);
  void ListingChanged(const Ledger& ledger, const std::string& stream);

  // Sends descriptors that the client has not had to fetch, if it can do so at once.
  void Deliver(const Ledger& ledger, uint64_t hold, absl::Span<const ObjectId> objects);
  void Resumed(const Ledger& ledger);

 private:
  absl::Status WatchPidfd();
  void OnSocket(uint32_t events);
  void Handle(Packet packet);
  absl::Status Greet(const v1::Hello& hello, Packet& packet);
  void TakeOffer(const v1::Offer& offer, Packet& packet);
  void Break(const absl::Status& why);
  void Flush(const Ledger& ledger);
  void SendNext(const Ledger& ledger);
  bool HasBacklog() const { return fetch_ || resumed_ || !changed_holds_.empty(); }
  uint32_t WantedEvents() const;

  LinkContext context_;
  Parts parts_;
  std::optional<v1::Process> stranger_;  // Until its hello.
  std::function<void()> died_;
  // Guarded by the lock that a Transaction holds.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();  // Until Close.
  bool broken_ = false;
  bool resumed_ = false;
  bool sent_event_last_ = false;  // Events and fetches take turns.
  std::optional<v1::Fetch> fetch_;
  absl::Status refusal_;  // Of the offer that `fetch_` stands for.
  std::set<uint64_t> changed_holds_;
  std::map<uint64_t, std::string> watches_;
  uint32_t events_ = 0;
  Registration socket_events_;
  Registration pidfd_events_;
};

// Tells a new connection why it will be closed.
void Refuse(int socket, const absl::Status& why);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_LINK_H_
