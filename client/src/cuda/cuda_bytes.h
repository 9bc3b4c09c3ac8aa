// A buffer on a CUDA device: the daemon's, or another library's.

#ifndef TENSORBROKER_CLIENT_SRC_CUDA_CUDA_BYTES_H_
#define TENSORBROKER_CLIENT_SRC_CUDA_CUDA_BYTES_H_

#include <memory>

#include "client/src/tensor/device_memory.h"
#include "shm/cuda/memory.h"

namespace tensorbroker::internal {

// Its copies run on the legacy default stream, as cudaMemcpy's do, and so after the work on it.
class CudaBytes : public DeviceMemory {
 public:
  virtual absl::StatusOr<const cuda::Mapping*> Locate() const = 0;

  absl::Status Read(uint64_t offset, absl::Span<std::byte> to) const final;
  absl::Status Write(uint64_t offset, absl::Span<const std::byte> from) const final;
  absl::Status Zero(uint64_t offset, uint64_t size) const final;
  absl::Status CopyFrom(uint64_t offset, const DeviceMemory& source, uint64_t source_offset,
                        uint64_t size) const final;

 protected:
  ~CudaBytes() = default;

  static absl::Status NotMappable();

 private:
  // Runs `copy` with the buffer's address, and waits for it.
  absl::Status Run(absl::FunctionRef<absl::Status(cuda::Address)> copy) const;
};

// The layout's one buffer is at `data` on that device. `holder` keeps it.
absl::StatusOr<Tensor> WrapCudaMemory(const Layout& layout, int device, void* data,
                                      std::shared_ptr<void> holder, bool read_only);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_CUDA_CUDA_BYTES_H_
