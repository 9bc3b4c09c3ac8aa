// What the ledger's records cost the daemon itself. Layouts can be megabytes, so they are charged
// to budgets. Other records are small, and need only free memory.

#ifndef TENSORBROKER_DAEMON_MEMORY_RECORD_COSTS_H_
#define TENSORBROKER_DAEMON_MEMORY_RECORD_COSTS_H_

#include <sys/types.h>

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "daemon/memory/object_manager.h"
#include "daemon/memory/quota.h"
#include "tensorbroker/v1/state.pb.h"

namespace tensorbroker::daemon {

// The kind of memory that layouts are charged as.
inline constexpr char kLayoutMemory[] = "layouts";

// The charge for a layout with this many encoded bytes. Under 512 there is none.
uint64_t LayoutCost(uint64_t encoded_bytes);

// Guarded by the lock that a Transaction holds.
class RecordCosts {
 public:
  RecordCosts(ObjectManager& object_manager, Quota& quota)
      : object_manager_(object_manager), quota_(quota) {}

  // Whether there is room for one more record of `payer`'s, with a layout of this size.
  absl::Status CheckRoom(uid_t payer, uint64_t layout_bytes);

  // For each view that comes, and each that goes.
  void Add(const v1::ViewRecord& view);
  void Remove(const v1::ViewRecord& view) { charges_.erase(view.id()); }

 private:
  ObjectManager& object_manager_;
  Quota& quota_;
  absl::flat_hash_map<uint64_t, Charge> charges_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_RECORD_COSTS_H_
