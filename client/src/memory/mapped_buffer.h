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
                                           KeepFd keep_fd = KeepFd::kNo);

  uint64_t id() const { return rest_->grant.message.id(); }
  uint64_t size() const { return rest_->grant.message.size(); }
  const std::string& memory() const { return rest_->grant.message.memory(); }
  uint64_t imported_inode() const { return rest_->grant.message.backing().imported(); }
  bool writable() const { return rest_->grant.options.writable; }
  const BufferGrant& grant() const { return rest_->grant; }
  Memory& kind() const { return *rest_->memory; }
  FdType type() const { return kind().type(); }
  bool is_dma_buf() const { return type() == FdType::kDmaBuf; }
  int kept_fd() const { return kind().kept_fd(); }

  // Its first byte if the CPU may touch that at any time, else null.
  std::byte* plain() const { return plain_; }

  // One CPU access. An end is due only if the start succeeded.
  absl::StatusOr<std::byte*> BeginAccess(MapMode mode) const {
    if (plain_ != nullptr) [[likely]]
      return plain_;
    return BeginDeviceAccess(mode);
  }
  absl::Status EndAccess(MapMode mode) const {
    return plain_ == nullptr ? kind().EndSync(mode) : absl::OkStatus();
  }
  absl::Status FlushWrites() const {
    return plain_ == nullptr ? kind().FlushWrites() : absl::OkStatus();
  }

  // See Storage.
  const DeviceMemory* Device() const { return kind().device(); }

  // See SharedBuffer.
  absl::StatusOr<int> Fd() const { return kind().Fd(); }
  absl::StatusOr<std::byte*> Address() const { return kind().Address(); }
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

  absl::StatusOr<std::byte*> BeginDeviceAccess(MapMode mode) const;

  std::byte* plain_ = nullptr;  // Set if an access needs no check, wait or sync.
  std::shared_ptr<Rest> rest_;
};

// Fetches and opens `buffers`, which are those of `layout`, once or several times over.
absl::StatusOr<std::vector<MappedBuffer>> MapBuffers(
    const HoldRef& hold, const google::protobuf::RepeatedPtrField<v1::Buffer>& buffers,
    const Layout& layout, RegionOptions options, KeepFd keep_fd = KeepFd::kNo);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MEMORY_MAPPED_BUFFER_H_
