// Objects' places in the descriptor store.
//
// systemd ignores an open file that it has already, and a dma-buf is one open file however often it
// is imported. So a dma-buf is stored once, under its inode, for all the objects that are it.

#ifndef TENSORBROKER_DAEMON_STATE_OBJECT_STORE_H_
#define TENSORBROKER_DAEMON_STATE_OBJECT_STORE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "daemon/state/fd_store.h"
#include "tensorbroker/v1/state.pb.h"

namespace tensorbroker::daemon {

// Thread-safe. It outlives its entries.
class ObjectStore {
 public:
  // Letting go of one can block.
  using Entry = std::shared_ptr<const StoredFd>;

  static StoreKey KeyOf(const v1::ObjectRecord& record);

  explicit ObjectStore(FdStore& store) : store_(store) {}

  // Notes in `record` where it is. It can block.
  absl::StatusOr<Entry> Put(v1::ObjectRecord& record, UniqueFd fd);

  // What an earlier daemon put.
  Entry Take(const v1::ObjectRecord& record);

 private:
  struct DmaBuf {
    StoredFd fd;
    size_t users = 0;
  };

  Entry Use(uint64_t inode);  // It needs the lock.

  FdStore& store_;
  // Held while systemd is told, so that a removal cannot overtake the next Put of that dma-buf.
  std::mutex mutex_;
  std::map<uint64_t, DmaBuf> dma_bufs_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_STATE_OBJECT_STORE_H_
