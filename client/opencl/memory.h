// What is behind a ClTensor. To the core library it is the holder of some external memory.

#ifndef TENSORBROKER_CLIENT_OPENCL_MEMORY_H_
#define TENSORBROKER_CLIENT_OPENCL_MEMORY_H_

#include <memory>
#include <utility>

#include "client/opencl/driver.h"

namespace tensorbroker::internal {

struct ClBuffer {
  ClOwner<cl_mem> mem = {};
  size_t size = 0;
  ClImportPath path = ClImportPath::kNone;
};

// Thread-safe.
class ClMemory {
 public:
  ClMemory(ClBuffer buffer, ClQueue queue) : buffer_(std::move(buffer)), queue_(std::move(queue)) {}
  virtual ~ClMemory() = default;

  const ClBuffer& buffer() const { return buffer_; }
  const ClQueue& queue() const { return queue_; }

  // The whole buffer. This object outlives the mapping.
  virtual absl::StatusOr<MappedMemory> Map(MapMode mode, const ClQueue& queue, bool blocking) = 0;

  virtual absl::Status Finish() = 0;

 private:
  const ClBuffer buffer_;
  const ClQueue queue_;
};

// `layout` has one tensor and one buffer.
absl::StatusOr<ClTensor> MakeClTensor(LayoutSpec layout, std::unique_ptr<ClMemory> memory,
                                      bool read_only);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_OPENCL_MEMORY_H_
