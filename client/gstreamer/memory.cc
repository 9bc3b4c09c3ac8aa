#include "client/gstreamer/memory.h"

#include <gst/allocators/allocators.h>

#include <algorithm>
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

gpointer MapBacking(GstMemory* memory, GstMapInfo* info, gsize /*size*/) {
  const Backing* const backing = BackingOf(memory->parent != nullptr ? memory->parent : memory);
  if (backing == nullptr) return nullptr;
  const MapMode mode = (info->flags & GST_MAP_WRITE) != 0 ? MapMode::kReadWrite : MapMode::kRead;
  absl::StatusOr<Mapping> mapping = backing->slot->set().MapBuffer(backing->buffer, mode);
  if (!mapping.ok()) {
    GST_ERROR("%s", mapping.status().ToString().c_str());
    return nullptr;
  }
  auto* const open = new Mapping(*std::move(mapping));
  info->user_data[0] = open;
  return open->data();
}

void UnmapBacking(GstMemory* /*memory*/, GstMapInfo* info) {
  delete static_cast<Mapping*>(info->user_data[0]);
}

GstAllocator* MappingThroughLibrary(GstAllocator* allocator) {
  allocator->mem_map_full = MapBacking;
  allocator->mem_unmap_full = UnmapBacking;
  GST_OBJECT_FLAG_SET(allocator, GST_OBJECT_FLAG_MAY_BE_LEAKED);
  return allocator;
}

GstMemory* WrapBytes(std::byte* bytes, size_t size) {
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): no flag has the value 0.
  return gst_memory_new_wrapped({}, bytes, size, 0, size, nullptr, nullptr);
}

absl::StatusOr<GstMemory*> NewMemory(const TensorSet& set, size_t index, bool as_fd) {
  static GstAllocator* const memfds = MappingThroughLibrary(gst_fd_allocator_new());
  static GstAllocator* const dma_bufs = MappingThroughLibrary(gst_dmabuf_allocator_new());
  const size_t size = set.layout().buffers()[index].size;
  const absl::StatusOr<SharedBuffer> shared = set.shared_buffer(index);
  if (!shared.ok()) {  // A packed pool, whose slots are plain memory with no descriptor.
    TB_ASSIGN_OR_RETURN(const Mapping mapping, set.MapBuffer(index, MapMode::kRead));
    return WrapBytes(mapping.data(), size);
  }
  const SharedBuffer& buffer = *shared;
  const bool is_dma_buf = buffer.type() == FdType::kDmaBuf;
  if (is_dma_buf || (buffer.type() == FdType::kMemfd && as_fd)) {
    if (const absl::StatusOr<int> fd = buffer.fd(); fd.ok()) {
      return gst_fd_allocator_alloc(is_dma_buf ? dma_bufs : memfds, *fd, size,
                                    GST_FD_MEMORY_FLAG_DONT_CLOSE);
    }
  }
  TB_ASSIGN_OR_RETURN(std::byte* const address, buffer.address());
  return WrapBytes(address, size);
}

}  // namespace

absl::StatusOr<GstMemory*> WrapBuffer(const std::shared_ptr<Slot>& slot, size_t index,
                                      bool memfds) {
  const TensorSet set = slot->set();
  TB_ASSIGN_OR_RETURN(GstMemory* const memory, NewMemory(set, index, memfds));
  if (!set.writable()) GST_MINI_OBJECT_FLAG_SET(memory, GST_MEMORY_FLAG_READONLY);
  gst_mini_object_set_qdata(&memory->mini_object, BackingQuark(), new Backing{slot, index},
                            [](gpointer backing) { delete static_cast<Backing*>(backing); });
  return memory;
}

absl::StatusOr<Ref<GstBuffer>> WrapSlot(const std::shared_ptr<Slot>& slot, bool memfds) {
  const TensorSet set = slot->set();
  Ref<GstBuffer> buffer(gst_buffer_new());
  size_t count = 1;
  for (const TensorSpec& plane : PlanesOf(set.layout())) count = std::max(count, plane.buffer + 1);
  for (size_t i = 0; i < count; ++i) {
    TB_ASSIGN_OR_RETURN(GstMemory* const memory, WrapBuffer(slot, i, memfds));
    gst_buffer_append_memory(buffer.get(), memory);
  }
  return buffer;
}

std::shared_ptr<Slot> SlotOf(GstMemory* memory) {
  const Backing* const backing = BackingOf(memory);
  return backing == nullptr ? nullptr : backing->slot;
}

}  // namespace tensorbroker::gst
