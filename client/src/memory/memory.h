// One kind of memory, as this process uses a buffer of it. Each kind has a file in this folder.

#ifndef TENSORBROKER_CLIENT_SRC_MEMORY_MEMORY_H_
#define TENSORBROKER_CLIENT_SRC_MEMORY_MEMORY_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "client/src/fork.h"
#include "client/src/session/session.h"
#include "client/src/tensor/device_memory.h"
#include "shm/os/pages.h"
#include "shm/os/region.h"
#include "shm/os/unique_fd.h"
#include "tensorbroker/shared_buffer.h"

namespace tensorbroker::internal {

// Whether a memfd's descriptor is kept, once it is mapped.
enum class KeepFd {
  kNo,
  kToHealWith,  // If there is a place for it; see KeptFd.
  kForProgram,  // See SubscribeOptions::keep_descriptors.
};

// What the daemon has said of a buffer, and what this process may do with it.
struct BufferGrant {
  HoldRef hold;
  v1::Buffer message;
  RegionOptions options;
  bool may_write = false;  // By its hold. An import may be read-only all the same.
  bool in_pool = false;
  KeepFd keep_fd = KeepFd::kNo;
};

// Thread-safe. Its caller has checked that a forked child may use it, and that a mode which writes
// is allowed.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual FdType type() const = 0;

  // Whether a forked child can use it, if it is neither a pool's nor imported.
  virtual bool inheritable() const { return true; }

  // The descriptor that it has without asking the daemon, or -1.
  virtual int kept_fd() const = 0;
  virtual absl::StatusOr<int> Fd() { return kept_fd(); }

  // Where the CPU has it. It stays the same.
  virtual absl::StatusOr<std::byte*> Address() = 0;
  // For a copy-on-write mapping of it; see Pages. Only shared memory has one.
  virtual absl::StatusOr<Pages> Seed() {
    return absl::UnimplementedError("a device's memory cannot be mapped copy-on-write");
  }
  // Null unless the CPU cannot have it.
  virtual const DeviceMemory* device() const { return nullptr; }

  // Around one access by the CPU; and to let devices see what it has written so far.
  virtual absl::Status BeginSync(MapMode /*mode*/) { return absl::OkStatus(); }
  virtual absl::Status EndSync(MapMode /*mode*/) { return absl::OkStatus(); }
  virtual absl::Status FlushWrites() { return absl::OkStatus(); }

  // As in SharedBuffer. Memory that carries no fence gives UNIMPLEMENTED for the last two.
  virtual absl::Status AwaitFences(MapMode /*mode*/, Deadline /*deadline*/) {
    return absl::OkStatus();
  }
  virtual absl::Status AttachFence(int /*sync_file*/, MapMode /*mode*/) { return NoFences(); }
  virtual absl::StatusOr<UniqueFd> ExportFence(MapMode /*mode*/) { return NoFences(); }

 private:
  static absl::Status NoFences() {
    return absl::UnimplementedError("only a dma-buf carries fences");
  }
};

// A device's memory. It keeps its descriptor, and maps nothing until that is wanted.
class DescriptorMemory : public Memory {
 public:
  bool inheritable() const final { return inheritable_; }
  int kept_fd() const final { return descriptor_->fd.get(); }

 protected:
  DescriptorMemory(const BufferGrant& grant, UniqueFd fd, bool inheritable = true)
      : grant_(grant), inheritable_(inheritable) {
    // A child that cannot use the memory must not keep it, since nobody would be charged for it.
    const bool closed_in_child = grant.in_pool || !inheritable;
    descriptor_ =
        closed_in_child ? MakeUninheritable<Descriptor>() : std::make_shared<Descriptor>();
    descriptor_->fd = std::move(fd);
    if (closed_in_child) descriptor_->cleanup.emplace(kept_fd());
  }

  const BufferGrant& grant() const { return grant_; }

 private:
  struct Descriptor {
    UniqueFd fd;
    std::optional<ForkCleanup> cleanup;
  };

  const BufferGrant& grant_;
  const bool inheritable_;
  std::shared_ptr<Descriptor> descriptor_;
};

// `grant` outlives the result.
using OpenedMemory = absl::StatusOr<std::unique_ptr<Memory>>;
OpenedMemory OpenMemfdMemory(const BufferGrant& grant, UniqueFd fd);
OpenedMemory OpenDmaBufMemory(const BufferGrant& grant, UniqueFd fd);
OpenedMemory OpenVulkanMemory(const BufferGrant& grant, UniqueFd fd);
OpenedMemory OpenCudaMemory(const BufferGrant& grant, UniqueFd fd);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MEMORY_MEMORY_H_
