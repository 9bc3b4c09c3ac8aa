// The daemon's buffers as drivers and vendor SDKs need them. See docs/memory.md.

#ifndef TENSORBROKER_SHARED_BUFFER_H_
#define TENSORBROKER_SHARED_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorbroker/export.h"
#include "tensorbroker/internal/storage_ref.h"
#include "tensorbroker/mapping.h"
#include "tensorbroker/tensor_spec.h"
#include "tensorbroker/vulkan_memory.h"

namespace tensorbroker {
namespace internal {
class MappedBuffer;
}  // namespace internal

enum class FdType { kMemfd, kDmaBuf, kVulkanOpaque, kCuda };

// One whole buffer, from Tensor::shared_buffer. It holds the buffer, or a frame's slot, as a view
// does, and making or copying one allocates nothing. Threads may share it.
class TENSORBROKER_EXPORT SharedBuffer {
 public:
  // The buffer's id: the same in every process and for every frame in one slot, and never reused.
  uint64_t id() const;
  FdType type() const;
  uint64_t size() const;  // It may be more than the layout asked for.

  // Whether fd() and address() permit writes. Tensor::writable says whether you may make them.
  bool mapped_writable() const;

  // Null unless the type is kVulkanOpaque.
  const VulkanMemory* vulkan() const;

  // The buffer's descriptor. It is borrowed: dup it for a call that takes ownership. A memfd's is
  // fetched from the daemon the first time, which blocks. fd() and address() stay the same, and
  // valid, until this process lets go of the buffer or of the stream's pool. Neither waits for a
  // fence.
  absl::StatusOr<int> fd() const;

  // Its first byte, for a driver that takes a host pointer. The CPU should use Map, which syncs.
  absl::StatusOr<std::byte*> address() const;

  // Caches an object with the buffer, such as its import into a device. `make` runs once for each
  // `key`. Its result is kept until this process lets go of the buffer or of the stream's pool, and
  // is dropped just before the unmap. So it must not hold a tensor or a SharedBuffer, and its
  // destructor must not call this library. One key must always go with one T.
  template <typename T>
  absl::StatusOr<std::shared_ptr<T>> Cached(
      const void* key, absl::FunctionRef<absl::StatusOr<std::shared_ptr<T>>()> make) const {
    const absl::StatusOr<std::shared_ptr<void>> found =
        CachedAny(key, [make] { return absl::StatusOr<std::shared_ptr<void>>(make()); });
    if (!found.ok()) return found.status();
    return std::static_pointer_cast<T>(*found);
  }

  // Fences. Only a dma-buf carries them. Reading waits for writers; writing, for readers too.

  // Blocks until the buffer's fences allow an access in `mode`, or gives DEADLINE_EXCEEDED.
  absl::Status AwaitFences(MapMode mode, absl::Duration timeout) const;

  // Gives those fences as a new sync_file, for a device to wait on. The caller closes it.
  // UNIMPLEMENTED without a dma-buf and Linux 6.0.
  absl::StatusOr<int> ExportFence(MapMode mode) const;

  // Says that a device uses the buffer in `mode` until `sync_file`, which is borrowed, signals.
  // Without a dma-buf or Linux 6.0, this waits for it instead, up to `timeout`.
  absl::Status AddFence(int sync_file, MapMode mode,
                        absl::Duration timeout = absl::Seconds(1)) const;

 private:
  friend class Tensor;
  friend class TensorSet;

  SharedBuffer(internal::StorageRef storage, const internal::MappedBuffer& buffer)
      : storage_(std::move(storage)), buffer_(&buffer) {}

  absl::StatusOr<std::shared_ptr<void>> CachedAny(
      const void* key, absl::FunctionRef<absl::StatusOr<std::shared_ptr<void>>()> make) const;

  internal::StorageRef storage_;
  const internal::MappedBuffer* buffer_;
};

// Where a tensor or view is in a descriptor. Keep it until the device has finished.
struct ExportedTensor {
  int fd = -1;          // Borrowed from `buffer`.
  uint64_t offset = 0;  // Of the first element, in bytes.
  absl::InlinedVector<int64_t, kMaxRank> strides = {};
  SharedBuffer buffer;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHARED_BUFFER_H_
