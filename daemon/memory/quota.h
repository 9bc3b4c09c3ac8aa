// What each user and each kind of memory is charged. Charge first, then allocate.

#ifndef TENSORBROKER_DAEMON_MEMORY_QUOTA_H_
#define TENSORBROKER_DAEMON_MEMORY_QUOTA_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "daemon/limits.h"

namespace tensorbroker::daemon {

struct Demand {
  uid_t uid = 0;
  std::string memory = {};  // The kind that `bytes` are of; empty if it is not chosen yet.
  uint64_t bytes = 0;
  uint64_t objects = 0;
  uint64_t clients = 0;
  // Not 0: `bytes` are of a discrete GPU, whose memory has this size and is no part of the host's.
  uint64_t gpu_size = 0;
};

class Quota;

// A receipt, which refunds itself.
struct Refund {
  void operator()(Demand* demand) const;
  Quota* quota = nullptr;
};
using Charge = std::unique_ptr<Demand, Refund>;

// Thread-safe. It outlives its charges.
class Quota {
 public:
  struct Spent {
    uint64_t bytes = 0;
    uint64_t objects = 0;
    uint64_t clients = 0;
  };
  struct Accounts {
    Spent total;
    std::map<uid_t, Spent> by_user;
    std::map<std::string, Spent> by_memory;
    // The bytes of discrete GPUs are in `by_memory` and here, and not in `total` or `by_user`.
    std::map<uid_t, Spent> on_gpus_by_user;
    std::map<std::string, uint64_t> gpu_sizes;  // By kind.
  };

  explicit Quota(Limits limits) : limits_(std::move(limits)) {}

  // RESOURCE_EXHAUSTED names the limit.
  absl::StatusOr<Charge> Reserve(Demand demand);

  bool HasRoom(const Demand& demand) const;
  // How many more bytes of the host's memory the budgets allow a user.
  uint64_t RoomFor(uid_t uid) const;

  // For what exists already, after a restart with lower limits perhaps.
  Charge Force(Demand demand);

  // Refunds all but `bytes` of a charge's memory.
  void Lower(Charge& charge, uint64_t bytes);

  const Limits& limits() const { return limits_; }
  Accounts spent() const;

 private:
  friend Refund;

  absl::Status Check(const Demand& demand) const;
  void Book(const Demand& demand, int sign);

  const Limits limits_;
  mutable std::mutex mutex_;
  Accounts spent_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_QUOTA_H_
