// A worker's place in a service, under one daemon. It lasts until its last request and loan have
// gone.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_MEMBERSHIP_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_MEMBERSHIP_H_

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/src/service/peer.h"
#include "client/src/service/presence.h"
#include "client/src/stream/upstreams.h"
#include "tensorbroker/service.h"

namespace tensorbroker::internal {

// It follows the callers as they come and go, and tells its server. Thread-safe.
class Membership final : public Watcher {
 public:
  // Start must follow. `request` has all but its hold.
  static absl::StatusOr<std::shared_ptr<Membership>> Join(Session& session,
                                                          v1::ServeRequest request,
                                                          const MemoryKinds& memory);
  Membership(Hold hold, v1::ServeRequest request, MemoryKinds memory, v1::ServiceTable table,
             std::unique_ptr<Presence> presence, UniqueFd bell);
  void Start(const std::shared_ptr<ServerCore>& server);

  const std::string& name() const { return request_.name(); }
  const MemoryKinds& memory() const { return memory_; }  // For replies.
  uint64_t worker() const { return worker_; }
  const HoldRef& attachment() const { return hold_.ref(); }
  bool orphaned() const { return hold_.session().lost(); }
  int bell() const { return bell_.get(); }

  // Whether callers must ring for this worker to see their requests.
  void SetAsleep(bool asleep) const;
  // Has every sleeping worker look for requests.
  void WakeOthers() const;
  // Ends the peers' rests soon, and gives up idle seats upstream.
  void TickBy(Deadline time) const { hold_.session().TickBy(hold_.id(), time); }

  // A stream upstream may heal later than the service.
  bool others_may_heal() const { return !others_heal_by_.passed(); }
  // Gives null if the frame cannot be had yet. It may call the daemon.
  absl::StatusOr<std::shared_ptr<const Frame>> ClaimUpstream(const CarriedBuffer& buffer);
  // Peer::Shed, for each.
  void Shed();

  absl::Status Sync() override;
  void Tick() override;
  void Orphaned(Session* successor) override;
  // The worker takes no more requests through it.
  void Detach() override;

 private:
  absl::Status Apply(const v1::ServiceTable& table);
  absl::Status AddPeer(const v1::ServiceTable::Channel& channel, ServerCore& server);
  std::vector<std::shared_ptr<Peer>> Peers();
  absl::StatusOr<std::shared_ptr<SubscriberControl>> JoinUpstream(uint64_t stream,
                                                                  uint32_t hops) const;

  const Hold hold_;
  const MemoryKinds memory_;
  const uint64_t worker_;
  const uint32_t index_;
  const std::unique_ptr<Presence> presence_;
  const UniqueFd bell_;
  const Deadline others_heal_by_;
  std::atomic<bool> closing_ = false;
  Upstreams upstreams_;
  std::atomic<Deadline> impatient_until_ = Deadline::At(0);

  // Once it has started, only the session's thread changes these.
  v1::ServeRequest request_;  // To heal with.
  v1::ServiceTable first_table_;
  std::weak_ptr<ServerCore> server_;
  uint64_t version_ = 0;
  Deadline next_try_ = Deadline::At(0);

  LightMutex mutex_;
  std::map<uint64_t, std::weak_ptr<Peer>> peers_;  // By id.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_MEMBERSHIP_H_
