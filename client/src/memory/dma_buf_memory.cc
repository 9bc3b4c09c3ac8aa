// A dma-buf, which has cache syncs and fences.

#include <utility>

#include "client/src/memory/dma_buf_syncs.h"
#include "client/src/memory/first_use.h"
#include "client/src/memory/host_mapping.h"
#include "shm/os/dma_buf.h"

namespace tensorbroker::internal {
namespace {

class DmaBufMemory final : public DescriptorMemory {
 public:
  DmaBufMemory(const BufferGrant& granted, UniqueFd fd)
      : DescriptorMemory(granted, std::move(fd)), syncs_(DmaBufSyncs::Of(granted.message.id())) {}

  FdType type() const override { return FdType::kDmaBuf; }
  absl::StatusOr<std::byte*> Address() override {
    return mapping_.Get([this] { return MapOnHost(grant(), kept_fd()); });
  }

  absl::Status BeginSync(MapMode mode) override { return syncs_->get().Begin(kept_fd(), mode); }
  absl::Status EndSync(MapMode mode) override { return syncs_->get().End(kept_fd(), mode); }
  absl::Status FlushWrites() override { return syncs_->get().Flush(kept_fd()); }

  absl::Status AwaitFences(MapMode mode, Deadline deadline) override {
    return AwaitDmaBuf(kept_fd(), mode != MapMode::kRead, deadline);
  }
  absl::Status AttachFence(int sync_file, MapMode mode) override {
    return tensorbroker::AttachFence(kept_fd(), sync_file, mode != MapMode::kRead);
  }
  absl::StatusOr<UniqueFd> ExportFence(MapMode mode) override {
    return ExtractFence(kept_fd(), mode != MapMode::kRead);
  }

 private:
  const std::shared_ptr<PerProcess<DmaBufSyncs>> syncs_;
  FirstUse<std::byte> mapping_;
};

}  // namespace

OpenedMemory OpenDmaBufMemory(const BufferGrant& grant, UniqueFd fd) {
  return std::make_unique<DmaBufMemory>(grant, std::move(fd));
}

}  // namespace tensorbroker::internal
