// The three ways in which an OpenCL device takes memory that is not its own.

#ifndef TENSORBROKER_CLIENT_OPENCL_DEVICE_H_
#define TENSORBROKER_CLIENT_OPENCL_DEVICE_H_

#include "client/opencl/memory.h"
// After our header, which chooses the OpenCL version.
#include <CL/cl_ext.h>

#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "absl/types/span.h"

namespace tensorbroker::internal {

// Thread-safe.
class ClDevice {
 public:
  static absl::StatusOr<std::shared_ptr<ClDevice>> Open(cl_command_queue queue);

  const ClQueue& queue() const { return queue_; }
  const std::string& quoted_name() const { return quoted_name_; }
  bool is_cpu() const { return is_cpu_; }
  bool imports_dma_buf() const { return acquire_ != nullptr || arm_import_ != nullptr; }

  // Borrows `fd`.
  absl::StatusOr<ClBuffer> ImportDmaBuf(int fd, size_t size, bool writable) const;

  // Fails if the driver would copy. `owner` is kept until OpenCL destroys the buffer.
  absl::StatusOr<ClBuffer> ImportHost(absl::Span<std::byte> bytes, bool writable,
                                      std::shared_ptr<const void> owner);

  // Enqueues the acquiring, or releasing, that a ClImportPath::kExternalMemory buffer needs.
  absl::Status SetAcquired(cl_mem mem, bool acquired) const;

 private:
  absl::Status FindExtensions();
  absl::Status CheckZeroCopy(absl::Span<std::byte> bytes);

  ClQueue queue_;
  std::string quoted_name_;
  bool is_cpu_ = false;
  clEnqueueAcquireExternalMemObjectsKHR_fn acquire_ = nullptr;
  clEnqueueReleaseExternalMemObjectsKHR_fn release_ = nullptr;
  decltype(&clImportMemoryARM) arm_import_ = nullptr;

  std::mutex mutex_;
  std::map<std::pair<size_t, size_t>, bool> shares_;  // By the alignments of address and size.
};

// Whether kernels work in place on host memory whose address and size are multiples of these
// powers of two, at most a page, and of no larger ones. It compiles and runs a kernel.
absl::StatusOr<bool> SharesHostMemory(const ClQueue& like, size_t address_unit, size_t size_unit);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_OPENCL_DEVICE_H_
