// The memory behind tensors. Tensor, TensorSet and Mapping are handles to one Storage and know
// nothing of where its bytes are.

#ifndef TENSORBROKER_CLIENT_SRC_TENSOR_STORAGE_H_
#define TENSORBROKER_CLIENT_SRC_TENSOR_STORAGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "shm/os/per_process.h"
#include "tensorbroker/access.h"
#include "tensorbroker/internal/storage_ref.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/mapping.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::internal {

class DeviceMemory;
class MappedBuffer;
struct FrameFacts;

// What a ticket or a name grants: `layout`, whose buffer i is the storage's `buffers[i]`.
struct Selection {
  Layout layout;
  std::vector<size_t> buffers;
  const FrameFacts* story = nullptr;
};

// Where a frame's buffer is, in one of the daemon's that other frames share.
struct Placement {
  const MappedBuffer* buffer = nullptr;
  uint64_t offset = 0;
};

// One or several physical buffers and the layout that they came with. Thread-safe. Its callers
// have been through the guard, so it need not ask whether a forked child may use it.
class Storage : public StorageBase {
 public:
  // Any storage can be assigned to a Frame or a Loan through its TensorSet base, so they check the
  // role before they cast.
  enum class Role : uint8_t { kPlain, kLoan, kFrame, kFrameCopy, kMessageLoan, kMessage, kView };

  // It starts with one reference, for a StorageRef to take over.
  explicit Storage(Role role = Role::kPlain) : role_(role) {}
  virtual ~Storage() = default;

  Role role() const { return role_; }
  bool inherited() const { return creator_.is_ancestor(); }

  virtual const Layout& layout() const = 0;
  virtual StorageKind kind() const = 0;
  virtual bool writable() const = 0;

  // The daemon's name for the memory, such as "shm". Empty if it is not the daemon's.
  virtual std::string_view memory(size_t /*buffer*/) const { return {}; }

  // Null unless it is a frame, or came from one.
  virtual const FrameFacts* facts() const { return nullptr; }

  // The generation of the name that this was opened by, or 0.
  virtual uint64_t generation() const { return 0; }

  // What ExternalMemory came with, or the like.
  virtual Parameters parameters(size_t /*buffer*/) const { return {}; }
  virtual std::shared_ptr<void> holder(size_t /*buffer*/) const { return nullptr; }

  // Null unless it is a whole buffer of the daemon's, and allocated.
  virtual const MappedBuffer* mapped(size_t /*buffer*/) const { return nullptr; }

  // Empty unless it is a part of one.
  virtual Placement Place(size_t /*buffer*/) const { return {}; }

  // Null unless the CPU cannot map the buffer, and must have a device copy it.
  virtual absl::StatusOr<const DeviceMemory*> Device(size_t /*buffer*/) { return nullptr; }

  // A descriptor of it may reach a device or another process from now on.
  virtual void NoteExported() {}

  // A GPU may write it from now on, and so for a moment after this process has died.
  virtual absl::Status NoteDeviceWrites() { return absl::OkStatus(); }
  // The caller has a reference that it drops when a GPU is done, and drops the result after that.
  virtual std::shared_ptr<void> ExpectRelease() { return nullptr; }

  // For memory that is allocated on first use.
  virtual bool allocated() const { return true; }
  virtual absl::Status EnsureAllocated() { return absl::OkStatus(); }

  // A buffer's bytes, if an access to them needs no start and no end. The index has been checked.
  virtual absl::StatusOr<absl::Span<std::byte>> Borrow(size_t /*buffer*/) const {
    return absl::FailedPreconditionError(
        "only a stream's shared memory can be used with no mapping; use Map");
  }

  // Brackets one CPU access to a buffer, and gives its first byte. The caller has checked the
  // index, and that the storage is writable if `mode` writes.
  virtual absl::StatusOr<std::byte*> BeginAccess(size_t buffer, MapMode mode) = 0;
  virtual absl::Status EndAccessAt(std::byte* start, size_t buffer, MapMode mode) = 0;

  // Memory for a copy: the daemon's if this is, else this process's.
  virtual absl::StatusOr<StorageRef> AllocateSibling(const Layout& layout) = 0;

  virtual absl::StatusOr<std::string> Share(const Selection& selection, Access access,
                                            absl::Duration lifetime) = 0;

  // Gives the name's new generation.
  virtual absl::StatusOr<uint64_t> Bind(const Selection& selection, std::string_view name,
                                        const Permissions& permissions) = 0;

 protected:
  // One that a forked child may use no more than it may `parent`.
  Storage(Role role, const Storage& parent) : role_(role), creator_(parent.creator_) {}

  // An override may keep the object, to use it again.
  void OnLastRef() noexcept override { delete this; }

 private:
  const Role role_;
  const Creator creator_;
};

// The storage as a T, which has a kRole, or null if it is empty or something else.
template <typename T>
T* StorageAs(const StorageRef& storage) {
  return storage && storage->role() == T::kRole ? static_cast<T*>(storage.get()) : nullptr;
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_TENSOR_STORAGE_H_
