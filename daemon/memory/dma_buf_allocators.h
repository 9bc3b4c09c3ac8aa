// The kernel's two sources of dma-bufs. Their nodes are opened for each buffer, so one that appears
// later needs no restart.

#ifndef TENSORBROKER_DAEMON_MEMORY_DMA_BUF_ALLOCATORS_H_
#define TENSORBROKER_DAEMON_MEMORY_DMA_BUF_ALLOCATORS_H_

#include <string_view>

#include "daemon/memory/allocator.h"

namespace tensorbroker::daemon {

inline constexpr char kUdmabuf[] = "udmabuf";
inline constexpr std::string_view kHeapPrefix = "heap:";

class DmaBufAllocator : public Allocator {
 public:
  // `stored`: the descriptor store has each buffer open too.
  explicit DmaBufAllocator(bool stored) : own_references_(stored ? 2 : 1) {}

  bool InUse(int fd) final;

 private:
  const int own_references_;
};

// Any heap under /dev/dma_heap.
class HeapAllocator final : public DmaBufAllocator {
 public:
  using DmaBufAllocator::DmaBufAllocator;
  bool TakesHostMemory(const std::string& kind) override;
  absl::StatusOr<Memory> Allocate(const Wanted& wanted) override;
};

// Ordinary pages, as a dma-buf.
class UdmabufAllocator final : public DmaBufAllocator {
 public:
  using DmaBufAllocator::DmaBufAllocator;
  absl::StatusOr<Memory> Allocate(const Wanted& wanted) override;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_DMA_BUF_ALLOCATORS_H_
