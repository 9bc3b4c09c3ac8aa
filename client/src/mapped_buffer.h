// The daemon's buffers, mapped into this process.

#ifndef TENSORBROKER_CLIENT_SRC_MAPPED_BUFFER_H_
#define TENSORBROKER_CLIENT_SRC_MAPPED_BUFFER_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/src/dma_buf_syncs.h"
#include "client/src/kept_fd.h"
#include "client/src/session/session.h"
#include "shm/os/region.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/shared_buffer.h"

namespace tensorbroker::internal {

// A memfd is mapped at once and keeps no descriptor unless one is asked for, so RLIMIT_NOFILE does
// not limit how many a process can have. A device's memory keeps its descriptor, and is mapped only
// if the CPU wants it. Thread-safe, and copies share all of it. Its calls need the hold that it
// came through.
class MappedBuffer {
 public:
  static absl::StatusOr<MappedBuffer> Open(const HoldRef& hold, const v1::Buffer& message,
                                           UniqueFd fd, RegionOptions options,
                                           bool keep_descriptor = false);

  uint64_t id() const { return rest_->message.id(); }
  uint64_t size() const { return rest_->message.size(); }
  const std::string& memory() const { return rest_->message.memory(); }
  uint64_t imported_inode() const { return rest_->message.backing().imported(); }
  FdType type() const { return type_; }
  bool is_dma_buf() const { return type_ == FdType::kDmaBuf; }
  bool writable() const { return rest_->options.writable; }
  const VulkanMemory* vulkan() const { return rest_->vulkan ? &*rest_->vulkan : nullptr; }

  // Its first byte if the CPU may touch that at any time, else null.
  std::byte* plain() const { return plain_; }

  // Fails in a forked child that has inherited memory which it cannot use. A buffer that the daemon
  // allocated is safe there with no hold, since it is never reused once it is freed.
  absl::Status CheckReachable() const {
    return rest_->hold.session->inherited() ? CheckInheritable() : absl::OkStatus();
  }

  // One CPU access, once CheckReachable has passed. An end is due only if the start succeeded.
  absl::StatusOr<std::byte*> BeginAccess(MapMode mode) const {
    if (plain_ != nullptr) [[likely]]
      return plain_;
    return BeginDeviceAccess(mode);
  }
  absl::Status EndAccess(MapMode mode) const {
    return HasOwnSyncs() ? Syncs().End(rest_->device_fd.get(), mode) : absl::OkStatus();
  }
  // Lets devices see what has been written; see DmaBufSyncs::Flush.
  absl::Status FlushWrites() const {
    return HasOwnSyncs() ? Syncs().Flush(rest_->device_fd.get()) : absl::OkStatus();
  }

  // The descriptor that it has without asking the daemon, or -1.
  int kept_fd() const {
    return rest_->kept_memfd ? rest_->kept_memfd->get() : rest_->device_fd.get();
  }

  // See SharedBuffer.
  absl::StatusOr<int> Fd() const;
  absl::StatusOr<std::byte*> Address() const;
  absl::StatusOr<std::shared_ptr<void>> Cached(
      const void* key, absl::FunctionRef<absl::StatusOr<std::shared_ptr<void>>()> make) const;
  absl::Status AwaitFences(MapMode mode, Deadline deadline) const;
  absl::Status AddFence(int sync_file, MapMode mode, Deadline deadline) const;

  // Refuses to write what is read-only, and waits for fences up to the session's timeout.
  absl::Status Prepare(MapMode mode) const;

 private:
  // What is made at first use.
  struct OnDemand {
    std::recursive_mutex mutex;  // What Cached calls may call the rest.
    UniqueFd memfd;
    std::shared_ptr<std::byte> device_mapping;
    std::atomic<std::byte*> address = nullptr;
    std::map<const void*, std::shared_ptr<void>> cache;  // Last, so that it goes first.
  };

  // What the fast path does not need.
  struct Rest {
    HoldRef hold;
    v1::Buffer message;
    RegionOptions options;
    std::optional<VulkanMemory> vulkan;
    UniqueFd device_fd;
    std::optional<ForkCleanup> closed_in_child;  // For a pool, which a child never destroys.
    std::unique_ptr<KeptFd> kept_memfd;          // For a publisher's pool, and on request.
    bool may_fetch = true;
    std::shared_ptr<std::byte> memfd_mapping;
    std::shared_ptr<PerProcess<DmaBufSyncs>> syncs;
    PerProcess<OnDemand> on_demand;
  };

  absl::Status CheckInheritable() const;
  absl::StatusOr<std::shared_ptr<std::byte>> Map(int fd) const;
  absl::StatusOr<std::byte*> BeginDeviceAccess(MapMode mode) const;
  // What a forked child cannot reach is its parent's to sync.
  bool HasOwnSyncs() const { return is_dma_buf() && CheckReachable().ok(); }
  DmaBufSyncs& Syncs() const { return rest_->syncs->get(); }

  std::byte* plain_ = nullptr;  // Set if an access needs no check, wait or sync.
  FdType type_ = FdType::kMemfd;
  std::shared_ptr<Rest> rest_;
};

// FAILED_PRECONDITION, for a forked child that uses any part of its parent's streams.
absl::Status InheritedStreamError();

// Fetches and opens `buffers`, which are those of `layout`, once or several times over.
absl::StatusOr<std::vector<MappedBuffer>> MapBuffers(
    const HoldRef& hold, const google::protobuf::RepeatedPtrField<v1::Buffer>& buffers,
    const Layout& layout, RegionOptions options, bool keep_descriptors = false);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MAPPED_BUFFER_H_
