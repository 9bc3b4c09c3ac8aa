// Memory that the CPU cannot map, and copies to and from it.

#ifndef TENSORBROKER_CLIENT_SRC_TENSOR_DEVICE_MEMORY_H_
#define TENSORBROKER_CLIENT_SRC_TENSOR_DEVICE_MEMORY_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::internal {

// One buffer. Thread-safe. Each call blocks until it is done, and its bounds have been checked.
class DeviceMemory {
 public:
  virtual absl::Status Read(uint64_t offset, absl::Span<std::byte> to) const = 0;
  virtual absl::Status Write(uint64_t offset, absl::Span<const std::byte> from) const = 0;
  virtual absl::Status Zero(uint64_t offset, uint64_t size) const = 0;
  // UNIMPLEMENTED if the bytes must pass through the host.
  virtual absl::Status CopyFrom(uint64_t offset, const DeviceMemory& source, uint64_t source_offset,
                                uint64_t size) const = 0;

 protected:
  ~DeviceMemory() = default;
};

// Null for a tensor that the CPU can map.
absl::StatusOr<const DeviceMemory*> DeviceOf(const Tensor& tensor);

// One or both are a device's, and they have one type and shape. `to` is writable.
absl::Status CopyWithDevice(const Tensor& from, const Tensor& to);

// The same for whole buffers, of two sets that have one layout.
absl::Status CopyBufferWithDevice(const TensorSet& from, const TensorSet& to, size_t buffer);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_TENSOR_DEVICE_MEMORY_H_
