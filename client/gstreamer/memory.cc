#include "client/gstreamer/memory.h"

#include <gst/allocators/allocators.h>

#include <utility>

#include "client/gstreamer/video.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

struct Backing {
  std::shared_ptr<Slot> slot;
  size_t buffer;
};

GQuark BackingQuark() {
  static const GQuark quark = g_quark_from_static_string("tensorbroker-backing");
  return quark;
}

Backing* BackingOf(GstMemory* memory) {
  return static_cast<Backing*>(gst_mini_object_get_qdata(&memory->mini_object, BackingQuark()));
}

// The library keeps the pool mapped for as long as the slot is held.
absl::StatusOr<GstMemory*> NewMemory(const TensorSet& set, size_t buffer) {
  TB_ASSIGN_OR_RETURN(const Mapping mapping, set.MapBuffer(buffer, MapMode::kRead));
  return gst_memory_new_wrapped({}, mapping.data(), mapping.size(), 0, mapping.size(), nullptr,
                                nullptr);
}

}  // namespace

absl::StatusOr<Ref<GstBuffer>> WrapSlot(const std::shared_ptr<Slot>& slot,
                                        const GstVideoInfo& info) {
  const TensorSet set = slot->set();
  Ref<GstBuffer> buffer(gst_buffer_new());
  for (size_t i = 0; i < set.layout().buffers().size(); ++i) {
    TB_ASSIGN_OR_RETURN(GstMemory* const memory, NewMemory(set, i));
    if (!set.writable()) GST_MINI_OBJECT_FLAG_SET(memory, GST_MEMORY_FLAG_READONLY);
    gst_mini_object_set_qdata(&memory->mini_object, BackingQuark(), new Backing{slot, i},
                              [](gpointer backing) { delete static_cast<Backing*>(backing); });
    gst_buffer_append_memory(buffer.get(), memory);
  }
  AddVideoMeta(buffer.get(), info);
  return buffer;
}

Slot* SlotOf(GstMemory* memory) {
  const Backing* const backing = BackingOf(memory);
  return backing == nullptr ? nullptr : backing->slot.get();
}

}  // namespace tensorbroker::gst
