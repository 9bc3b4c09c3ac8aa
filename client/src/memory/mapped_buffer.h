// The daemon's buffers, mapped into this process.

#ifndef TENSORBROKER_CLIENT_SRC_MEMORY_MAPPED_BUFFER_H_
#define TENSORBROKER_CLIENT_SRC_MEMORY_MAPPED_BUFFER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/src/memory/memory.h"
#include "tensorbroker/layout.h"

namespace tensorbroker::internal {

// A buffer of any kind of Memory, with the checks that all kinds share. Thread-safe, and copies
// share all of it. Its calls need the hold that it came through.
class MappedBuffer {
 public:
  static absl::StatusOr<MappedBuffer> Open(const HoldRef& hold, const v1::Buffer& message,
                                           UniqueFd fd, RegionOptions options,
                                           bool keep_descriptor = false);

  uint64_t id() const { return rest_->grant.message.id(); }
  uint64_t size() const { return rest_->grant.message.size(); }
  const std::string& memory() const { return rest_->grant.message.memory(); }
  uint64_t imported_inode() const { return rest_->grant.message.backing().imported(); }
  bool writable() const { return rest_->grant.options.writable; }
  Memory& kind() const { return *rest_->memory; }
  FdType type() const { return kind().type(); }
  bool is_dma_buf() const { return type() == FdType::kDmaBuf; }
  int kept_fd() const { return kind().kept_fd(); }

  // Its first byte if the CPU may touch that at any time, else null.
  std::byte* plain() const { return plain_; }

  // Fails in a forked child that has inherited memory which it cannot use. A buffer that the daemon
  // allocated is safe there with no hold, since it is never reused once it is freed.
  absl::Status CheckReachable() const {
    return rest_->grant.hold.session->inherited() ? CheckInheritable() : absl::OkStatus();
  }

  // One CPU access, once CheckReachable has passed. An end is due only if the start succeeded.
  absl::StatusOr<std::byte*> BeginAccess(MapMode mode) const {
    if (plain_ != nullptr) [[likely]]
      return plain_;
    return BeginDeviceAccess(mode);
  }
  absl::Status EndAccess(MapMode mode) const {
    return HasOwnSyncs() ? kind().EndSync(mode) : absl::OkStatus();
  }
  absl::Status FlushWrites() const {
    return HasOwnSyncs() ? kind().FlushWrites() : absl::OkStatus();
  }

  // See Storage.
  absl::StatusOr<const DeviceMemory*> Device() const;

  // See SharedBuffer.
  absl::StatusOr<int> Fd() const;
  absl::StatusOr<std::byte*> Address() const;
  absl::StatusOr<std::shared_ptr<void>> Cached(
      const void* key, absl::FunctionRef<absl::StatusOr<std::shared_ptr<void>>()> make) const;
  absl::Status AwaitFences(MapMode mode, Deadline deadline) const {
    return kind().AwaitFences(mode, deadline);
  }
  absl::Status AddFence(int sync_file, MapMode mode, Deadline deadline) const;

  // Refuses to write what is read-only, and waits for fences up to the session's timeout.
  absl::Status Prepare(MapMode mode) const;

 private:
  struct Cache {
    std::recursive_mutex mutex;  // What Cached calls may call it again.
    std::map<const void*, std::shared_ptr<void>> values;
  };

  // What the fast path does not need.
  struct Rest {
    BufferGrant grant;
    std::unique_ptr<Memory> memory;
    PerProcess<Cache> cache;  // Last, so that it goes before the memory is unmapped.
  };

  absl::Status CheckInheritable() const;
  absl::StatusOr<std::byte*> BeginDeviceAccess(MapMode mode) const;
  // What a forked child cannot reach is its parent's to sync.
  bool HasOwnSyncs() const { return plain_ == nullptr && CheckReachable().ok(); }

  std::byte* plain_ = nullptr;  // Set if an access needs no check, wait or sync.
  std::shared_ptr<Rest> rest_;
};

// FAILED_PRECONDITION, for a forked child that uses any part of its parent's streams.
absl::Status InheritedStreamError();

// Fetches and opens `buffers`, which are those of `layout`, once or several times over.
absl::StatusOr<std::vector<MappedBuffer>> MapBuffers(
    const HoldRef& hold, const google::protobuf::RepeatedPtrField<v1::Buffer>& buffers,
    const Layout& layout, RegionOptions options, bool keep_descriptors = false);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MEMORY_MAPPED_BUFFER_H_
