// What a forked child may use of what it has inherited. docs/api.md has the same as a table.

#include "client/src/guard.h"

#include "client/src/memory/mapped_buffer.h"
#include "client/src/tensor/view_storage.h"

namespace tensorbroker::internal {

const char kInheritedStream[] =
    "a forked child cannot use its parent's publishers, subscribers, servers, callers, loans or "
    "frames; serve, call, create the "
    "stream or subscribe in the child, or Clone the frame before the fork";

namespace {

constexpr char kInheritedDeviceMemory[] =
    "a forked child cannot use imported, Vulkan or CUDA memory through its parent's handle; open "
    "or redeem it in the child";

constexpr char kInheritedHold[] =
    "this handle was inherited through a fork, and its hold is the parent's; to share, bind or "
    "export it, open or redeem it in the child, or Clone it";

bool IsParents(const MappedBuffer* buffer) {
  return buffer != nullptr && buffer->grant().hold.session->inherited();
}

bool IsSlot(const StorageRef& storage) {
  if (const auto* const view = StorageAs<ViewStorage>(storage)) return IsSlot(view->parent());
  return storage->role() != Storage::Role::kPlain && storage->role() != Storage::Role::kFrameCopy;
}

}  // namespace

// Any other buffer of the daemon's is safe with no hold, since it is never reused once it is freed.
const char* RefusalOf(const MappedBuffer& buffer) {
  if (!IsParents(&buffer)) return nullptr;
  if (buffer.imported_inode() != 0 || !buffer.kind().inheritable()) return kInheritedDeviceMemory;
  return buffer.grant().in_pool ? kInheritedStream : nullptr;
}

// Memory that is allocated on first use may be the child's own, though its storage is inherited.
const char* RefusalInChild(BufferOf buffer) {
  if (IsSlot(buffer.storage)) return kInheritedStream;
  if (buffer.index >= buffer.storage->layout().buffers().size()) return nullptr;
  const MappedBuffer* const mapped = buffer.storage->mapped(buffer.index);
  return mapped != nullptr ? RefusalOf(*mapped) : nullptr;
}

const char* RefusalInChild(const Tensor& tensor) {
  const size_t index = &tensor.buffer() - tensor.storage()->layout().buffers().data();
  return RefusalInChild(BufferOf{tensor.storage(), index});
}

const char* RefusalInChild(const TensorSet& set) {
  for (size_t index = 0; index < set.layout().buffers().size(); ++index) {
    if (const char* const refusal = RefusalInChild(BufferOf{set.storage(), index})) return refusal;
  }
  return nullptr;
}

const char* RefusalOf(HoldOf hold) {
  if (!IsInherited(hold.storage)) return nullptr;
  if (IsSlot(hold.storage)) return kInheritedStream;
  return IsParents(hold.storage->mapped(0)) ? kInheritedHold : nullptr;
}

// A descriptor that is not kept has to be fetched through the hold.
const char* RefusalOf(DescriptorOf descriptor) {
  const MappedBuffer& buffer = descriptor.buffer;
  if (const char* const refusal = RefusalOf(buffer)) return refusal;
  return IsParents(&buffer) && buffer.kept_fd() == -1 ? kInheritedHold : nullptr;
}

absl::Status Refuse(const char* refusal) {
  return CatchOutOfMemory([refusal] { return absl::FailedPreconditionError(refusal); });
}

}  // namespace tensorbroker::internal
