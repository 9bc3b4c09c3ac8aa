// What the daemon does in streams' shared memory. It maps boards and seats only for the moment, and
// trusts nothing in them.

#ifndef TENSORBROKER_DAEMON_SERVICES_STREAM_KEEPER_H_
#define TENSORBROKER_DAEMON_SERVICES_STREAM_KEEPER_H_

#include <set>
#include <string>
#include <vector>

#include "daemon/core.h"
#include "shm/stream/board.h"
#include "shm/stream/writer.h"

namespace tensorbroker::daemon {

absl::StatusOr<stream::Board> MapBoard(const ObjectManager& object_manager, ObjectId id,
                                       const v1::Geometry& geometry);

// Good for one transaction.
struct MappedStream {
  static absl::StatusOr<MappedStream> Map(const Ledger& ledger, const ObjectManager& object_manager,
                                          const v1::StreamRecord& record);

  const stream::Board& board() const { return boards.rbegin()->second; }

  std::map<uint32_t, stream::Board> boards;  // By epoch.
  std::vector<stream::SubscriberEntry> subscribers;
  std::vector<const v1::HoldRecord*> holds;  // One for each of those.
};

// Acts for a missing publisher, sets up a board that supersedes another, shrinks pools, and drops
// the seats of absent subscribers that have gone. It works only when a stream's record has changed.
class StreamKeeper {
 public:
  explicit StreamKeeper(Core& core) : core_(core) {}

  // Start it before anything that may attach a publisher when it observes a change.
  absl::Status Start(EventLoop& loop);

 private:
  void Reconcile(Ledger& ledger, const std::string& name);
  // Whether some remain.
  bool DropDeadAbsentees(Ledger& ledger, const std::string& name);
  absl::Status ReconcileMemory(Ledger& ledger, const v1::StreamRecord& record);

  Core& core_;
  // To look at again: they have absent subscribers, or could not be mapped.
  std::set<std::string> unsettled_;
  Timer timer_;
  Registration observer_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_STREAM_KEEPER_H_
