// Memory that clients bring: keeping their descriptors until a call names them, and checking them.

#ifndef TENSORBROKER_DAEMON_MEMORY_IMPORTS_H_
#define TENSORBROKER_DAEMON_MEMORY_IMPORTS_H_

#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

#include "daemon/io/workers.h"
#include "daemon/memory/allocator.h"
#include "daemon/memory/quota.h"
#include "tensorbroker/v1/link.pb.h"
#include "tensorbroker/v1/state.pb.h"

namespace tensorbroker::daemon {

// One descriptor of an offer that must have `count`.
struct OfferedFd {
  uint64_t client = 0;
  uint64_t offer = 0;
  size_t index = 0;
  size_t count = 0;
};

// Each client's last offer. Its descriptors count as its user's buffers. Thread-safe.
class Offers {
 public:
  Offers(Quota& quota, Workers& workers) : quota_(quota), workers_(workers) {}

  // Moves from `fds` if it succeeds.
  absl::Status Add(uint64_t client, uid_t uid, const v1::Offer& offer, std::vector<UniqueFd>& fds);
  void Withdraw(uint64_t client);

  // ABORTED if the offer is not there, as after a restart.
  absl::StatusOr<UniqueFd> Copy(const OfferedFd& which) const;

 private:
  struct Kept {
    Charge charge;
    UniqueFd fd;
  };
  struct Pending {
    uint64_t id = 0;
    std::vector<Kept> fds;
  };

  void Truncate(Pending& pending, size_t count);

  Quota& quota_;
  Workers& workers_;
  mutable std::mutex mutex_;
  std::map<uint64_t, Pending> pending_;
};

// Refuses all but a dma-buf or a memfd that cannot shrink, of at least the record's size. Fills in
// the record's kind, size and backing, and gives the descriptor to keep. A client's file can make
// this block.
absl::StatusOr<UniqueFd> AdmitImport(UniqueFd fd, v1::ObjectRecord& record);

// Refuses all but what the record says that an earlier daemon made, open for writing.
absl::StatusOr<UniqueFd> AdmitAdopted(UniqueFd fd, const v1::ObjectRecord& record);

// A descriptor for a client, from one that AdmitImport gave.
absl::StatusOr<UniqueFd> ExportImport(int fd, v1::Backing::Type type, bool writable);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_IMPORTS_H_
