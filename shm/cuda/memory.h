// CUDA's virtual memory, which travels as a descriptor, and host memory that a GPU may use.

#ifndef TENSORBROKER_SHM_CUDA_MEMORY_H_
#define TENSORBROKER_SHM_CUDA_MEMORY_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "shm/cuda/device.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::cuda {

// Each allocation is a multiple of this many bytes. It fails if the device cannot share memory.
absl::StatusOr<uint64_t> Granularity(const Device& device);

// Zeroed memory of such a size. The descriptor alone keeps it. A device that is not open has a
// context only during the call.
absl::StatusOr<UniqueFd> Allocate(Device device, uint64_t size);

// Memory that a GPU can reach, for as long as this lives. Destroying what Import or Register gave
// waits for this process's GPU work, since a kernel on any stream may still be using it.
struct Mapping {
  using Shared = std::shared_ptr<const Mapping>;

  Device device;
  Address address = 0;
};

// `fd` is borrowed, and `size` is all of it. The device's peers can reach it too.
absl::StatusOr<Mapping::Shared> Import(const Device& device, int fd, uint64_t size, bool writable);

// The host's mapping must outlive the result. `writable` is whether that mapping is.
absl::StatusOr<Mapping::Shared> Register(const Device& device, void* start, uint64_t size,
                                         bool writable);

}  // namespace tensorbroker::cuda

#endif  // TENSORBROKER_SHM_CUDA_MEMORY_H_
