// A loan or a frame as GStreamer's memory.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_MEMORY_H_
#define TENSORBROKER_CLIENT_GSTREAMER_MEMORY_H_

#include <gst/gst.h>

#include <memory>

#include "absl/status/statusor.h"
#include "client/gstreamer/ref.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::gst {

// Keeps one slot of a stream's pool for as long as any GstMemory refers to it.
class Slot {
 public:
  virtual ~Slot() = default;

  // Any thread may call it.
  virtual TensorSet set() const = 0;
};

// A buffer with one memory for each buffer that has a plane of the slot's picture, or its packet.
// They are mapped through the library, which maps the pool only once and keeps a dma-buf's caches
// in step. A memfd is plain memory, unless `memfds` asks for fd memory.
absl::StatusOr<Ref<GstBuffer>> WrapSlot(const std::shared_ptr<Slot>& slot, bool memfds = false);

// One such memory, for any buffer.
absl::StatusOr<GstMemory*> WrapBuffer(const std::shared_ptr<Slot>& slot, size_t index,
                                      bool memfds = false);

// Null unless one of those made this very memory.
std::shared_ptr<Slot> SlotOf(GstMemory* memory);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_MEMORY_H_
