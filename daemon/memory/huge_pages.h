// Transparent huge pages for a memfd. MADV_COLLAPSE makes them with no privilege, and whatever
// shmem_enabled says, short of "deny". See docs/memory.md.

#ifndef TENSORBROKER_DAEMON_MEMORY_HUGE_PAGES_H_
#define TENSORBROKER_DAEMON_MEMORY_HUGE_PAGES_H_

#include <atomic>
#include <cstdint>

#include "absl/status/statusor.h"
#include "shm/os/clock.h"

namespace tensorbroker::daemon {

// Thread-safe.
class HugePages {
 public:
  explicit HugePages(bool enabled);

  // The size of one, or why there are none.
  const absl::StatusOr<uint64_t>& size() const { return size_; }

  // `bytes` in whole huge pages, if that wastes less than an eighth of them, and else `bytes`.
  uint64_t RoundUp(uint64_t bytes) const;

  // Commits huge pages from the start of a memfd that has `bytes`, for as long as the kernel finds
  // them quickly. It keeps the contents. Gives how many bytes they hold. The rest is left as it
  // was.
  uint64_t Commit(int memfd, uint64_t bytes);

 private:
  const absl::StatusOr<uint64_t> size_;
  std::atomic<Deadline> resting_until_ = Deadline::At(0);
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_HUGE_PAGES_H_
