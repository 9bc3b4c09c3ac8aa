// What the daemon does in streams' shared memory. It maps boards and seats only for the moment, and
// trusts nothing in them.

#ifndef TENSORBROKER_DAEMON_SERVICES_STREAM_KEEPER_H_
#define TENSORBROKER_DAEMON_SERVICES_STREAM_KEEPER_H_

#include <set>
#include <string>
#include <vector>

#include "daemon/core.h"
#include "shm/stream/board.h"
#include "shm/stream/seat.h"

namespace tensorbroker::daemon {

// Good for one transaction.
struct MappedStream {
  struct Subscriber {
    const v1::HoldRecord* hold;
    stream::Seat seat;
  };

  static absl::StatusOr<MappedStream> Map(const Ledger& ledger, const ObjectManager& object_manager,
                                          const v1::StreamRecord& record);

  // Which slots of which pools may still be in use.
  PoolUse UseOfPools() const;

  stream::Board board;
  std::vector<Subscriber> subscribers = {};
};

// Stands in for a missing publisher, shrinks pools and frees those that no frame is in any more,
// and drops the seats of absent subscribers that have gone.
class StreamKeeper {
 public:
  explicit StreamKeeper(Core& core) : core_(core) {}

  // Start it before anything that may attach a publisher when it observes a change.
  absl::Status Start(EventLoop& loop);

 private:
  void Tend(Ledger& ledger, const std::string& name);
  // Whether there is more to do later.
  bool TendPools(Ledger& ledger, const v1::StreamRecord& record);
  bool TendAbsent(Ledger& ledger, const std::string& name);
  bool HasBeenQuiet(const v1::StreamRecord& record);
  void StandIn(const v1::StreamRecord& record, const MappedStream& mapped);

  Core& core_;
  // Nothing tells the daemon when a frame is let go, so it looks at these again and again.
  std::set<std::string> unsettled_;
  // For each pool that has slots to spare, its stream's seats_version and when it may shrink.
  std::map<std::string, std::pair<uint64_t, Deadline>> shrinking_;
  Timer timer_;
  Registration observer_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_STREAM_KEEPER_H_
