// Clones of frames that the program has dropped, and that no other process has ever had.
//
// New shared memory takes several times as long to make as a frame takes to copy. So a stage that
// clones each frame gets the same few buffers again, as it would from malloc.

#ifndef TENSORBROKER_CLIENT_SRC_SESSION_SPARES_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_SPARES_H_

#include <array>
#include <cstdint>

#include "client/src/session/watcher.h"
#include "shm/os/clock.h"
#include "shm/os/light_mutex.h"
#include "tensorbroker/internal/storage_ref.h"
#include "tensorbroker/layout.h"

namespace tensorbroker::internal {

// A session has one. Thread-safe.
class Spares final : public Watcher {
 public:
  explicit Spares(Session& session) : session_(session) {}

  // It is released after half a second, or to make room. `hold` is its own, and watched by this.
  void Keep(StorageRef storage, uint64_t hold);

  // Empty if it has none with that layout.
  StorageRef Take(const Layout& layout);

  // Releases all. False if it had none.
  bool Clear();

  absl::Status Sync() override { return absl::OkStatus(); }
  void Tick() override;
  void Orphaned(Session* /*successor*/) override { Clear(); }
  void Detach() override {}

 private:
  struct Spare {
    StorageRef storage;
    uint64_t hold = 0;
    Deadline end = Deadline::At(0);
  };
  using Shelf = std::array<Spare, 4>;

  Session& session_;
  LightMutex mutex_;
  Shelf shelf_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_SPARES_H_
