// A buffer that OpenCL has imported, and one tensor's use of it.

#ifndef TENSORBROKER_CLIENT_OPENCL_IMPORTED_MEMORY_H_
#define TENSORBROKER_CLIENT_OPENCL_IMPORTED_MEMORY_H_

#include <memory>
#include <mutex>

#include "client/opencl/device.h"

namespace tensorbroker::internal {

// It holds no tensor of the daemon's, so it can be kept from frame to frame. Thread-safe.
class ClImport {
 public:
  ClImport(std::shared_ptr<const ClDevice> device, ClBuffer buffer)
      : device_(std::move(device)), buffer_(std::move(buffer)) {}

  const ClBuffer& buffer() const { return buffer_; }
  const ClQueue& queue() const { return device_->queue(); }

  // Adds to the counts of tensors and of CPU mappings; a negative number ends some. The planes of a
  // frame share one buffer, which OpenCL must have acquired whenever it has a tensor and no CPU
  // mapping.
  absl::Status Count(int tensors, int mappings);

 private:
  const std::shared_ptr<const ClDevice> device_;
  const ClBuffer buffer_;
  std::mutex mutex_;
  int tensors_ = 0;
  int mappings_ = 0;
  bool acquired_ = false;
};

// What must last until the device is done.
struct ClHold {
  Tensor tensor;
  size_t buffer = 0;
  Mapping mapping;  // Of the whole buffer, for a host pointer, since that is access by the CPU.
};

absl::StatusOr<ClTensor> UseImport(std::shared_ptr<ClImport> import, std::shared_ptr<ClHold> hold,
                                   MapMode mode);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_OPENCL_IMPORTED_MEMORY_H_
