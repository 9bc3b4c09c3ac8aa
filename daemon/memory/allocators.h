// The kinds of memory that this daemon has, and which of them a buffer should be in.

#ifndef TENSORBROKER_DAEMON_MEMORY_ALLOCATORS_H_
#define TENSORBROKER_DAEMON_MEMORY_ALLOCATORS_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/memory/allocator.h"
#include "daemon/memory/cuda_allocator.h"
#include "daemon/memory/dma_buf_allocators.h"
#include "daemon/memory/memfd_allocator.h"
#include "daemon/memory/placement.h"
#include "daemon/memory/vulkan_allocator.h"
#include "tensorbroker/layout.h"

namespace tensorbroker::daemon {

// Thread-safe.
class Allocators {
 public:
  // `stored`: there is a descriptor store.
  Allocators(Placement placement, bool huge_pages, bool stored)
      : placement_(std::move(placement)),
        huge_pages_(huge_pages),
        heaps_(stored),
        udmabuf_(stored) {}

  MemfdAllocator& shared_memory() { return memfd_; }
  const HugePages& huge_pages() const { return huge_pages_; }

  // Whether `kind` could name a kind of memory, on this machine or another.
  static absl::Status CheckKind(const std::string& kind);

  // Each GPU's CUDA memory has one name, and so one budget: "cuda" for the first, else "cuda:N".
  // `gpu` is the one that a plain "cuda" means.
  static std::string Canonical(const std::string& kind, uint32_t gpu = 0);

  absl::StatusOr<Allocator*> Of(const std::string& kind);

  // The kinds to try for `buffer`, best first, given those that the caller `accepts`.
  absl::StatusOr<std::vector<std::string>> Place(const BufferSpec& buffer,
                                                 std::vector<std::string> accepts) const;

 private:
  const Placement placement_;
  HugePages huge_pages_;
  MemfdAllocator memfd_{&huge_pages_};
  HeapAllocator heaps_;
  UdmabufAllocator udmabuf_;
  VulkanAllocator vulkan_;
  CudaAllocator cuda_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_ALLOCATORS_H_
