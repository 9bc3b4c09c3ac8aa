#include "client/src/memory/mapped_buffer.h"

#include <fcntl.h>
#include <linux/sync_file.h>
#include <sys/ioctl.h>

#include <utility>

#include "shm/format.h"
#include "shm/os/dma_buf.h"
#include "shm/os/unix_socket.h"

namespace tensorbroker::internal {
namespace {

OpenedMemory OpenMemory(const BufferGrant& grant, UniqueFd fd) {
  switch (grant.message.backing().type()) {
    case v1::Backing::MEMFD:
      return OpenMemfdMemory(grant, std::move(fd));
    case v1::Backing::DMA_BUF:
      return OpenDmaBufMemory(grant, std::move(fd));
    case v1::Backing::VULKAN:
      return OpenVulkanMemory(grant, std::move(fd));
    case v1::Backing::CUDA:
      return OpenCudaMemory(grant, std::move(fd));
    default:
      return absl::UnimplementedError(
          Sprintf("%s memory needs a newer libtensorbroker", grant.message.memory()));
  }
}

}  // namespace

absl::StatusOr<MappedBuffer> MappedBuffer::Open(const HoldRef& hold, const v1::Buffer& message,
                                                UniqueFd fd, RegionOptions options,
                                                KeepFd keep_fd) {
  const bool imported = message.backing().imported() != 0;
  const bool read_only_import =
      options.writable && imported && (fcntl(fd.get(), F_GETFL) & O_ACCMODE) != O_RDWR;
  MappedBuffer buffer;
  buffer.rest_ = std::make_shared<Rest>(BufferGrant{.hold = hold,
                                                    .message = message,
                                                    .options = options,
                                                    .may_write = options.writable,
                                                    .in_pool = options.dont_fork,
                                                    .keep_fd = keep_fd});
  BufferGrant& grant = buffer.rest_->grant;
  if (read_only_import) grant.options.writable = false;
  // Whoever imported it writes it again when the last hold has gone, as a pool's publisher does.
  if (imported) grant.options.dont_fork = true;
  TB_ASSIGN_OR_RETURN(buffer.rest_->memory, OpenMemory(grant, std::move(fd)));
  if (buffer.type() == FdType::kMemfd && !read_only_import)
    buffer.plain_ = *buffer.kind().Address();
  return buffer;
}

absl::StatusOr<std::shared_ptr<void>> MappedBuffer::Cached(
    const void* key, absl::FunctionRef<absl::StatusOr<std::shared_ptr<void>>()> make) const {
  auto& [mutex, values] = rest_->cache.get();
  const std::lock_guard lock(mutex);
  if (const auto found = values.find(key); found != values.end()) return found->second;
  TB_ASSIGN_OR_RETURN(std::shared_ptr<void> value, make());
  return values[key] = std::move(value);
}

absl::Status MappedBuffer::AddFence(int sync_file, MapMode mode, Deadline deadline) const {
  TB_RETURN_IF_ERROR(CheckFence(sync_file));
  absl::Status attached = kind().AttachFence(sync_file, mode);
  if (!absl::IsUnimplemented(attached)) return attached;
  TB_RETURN_IF_ERROR(AwaitFence(sync_file, deadline));
  sync_file_info info{};
  if (mode != MapMode::kRead && ioctl(sync_file, SYNC_IOC_FILE_INFO, &info) == 0 &&
      info.status < 0) {
    return absl::DataLossError("the device signalled its fence with an error");
  }
  return absl::OkStatus();
}

absl::Status MappedBuffer::Prepare(MapMode mode) const {
  if (mode != MapMode::kRead && !writable()) {
    return absl::PermissionDeniedError("the memory was imported from a read-only descriptor");
  }
  return AwaitFences(mode, rest_->grant.hold.session->UsualTimes().answer);
}

absl::StatusOr<std::byte*> MappedBuffer::BeginDeviceAccess(MapMode mode) const {
  TB_RETURN_IF_ERROR(Prepare(mode));  // The sync would wait too, but with no deadline.
  TB_ASSIGN_OR_RETURN(std::byte* const address, Address());
  TB_RETURN_IF_ERROR(kind().BeginSync(mode));
  return address;
}

absl::StatusOr<std::vector<MappedBuffer>> MapBuffers(
    const HoldRef& hold, const google::protobuf::RepeatedPtrField<v1::Buffer>& buffers,
    const Layout& layout, RegionOptions options, KeepFd keep_fd) {
  const absl::Span<const BufferSpec> specs = layout.buffers();
  std::vector<uint64_t> ids;
  for (const v1::Buffer& buffer : buffers) {
    if (specs.empty() || specs[ids.size() % specs.size()].size > buffer.size()) {
      return absl::DataLossError("tensorbrokerd's buffers do not match their layout");
    }
    ids.push_back(buffer.id());
  }
  std::vector<MappedBuffer> mapped;
  while (mapped.size() < ids.size()) {
    const auto batch = absl::MakeConstSpan(ids).subspan(mapped.size(), kMaxPacketFds);
    TB_ASSIGN_OR_RETURN(std::vector<UniqueFd> fds, hold.session->Fetch(hold.id, batch));
    for (UniqueFd& fd : fds) {
      const v1::Buffer& buffer = buffers[static_cast<int>(mapped.size())];
      options.alignment = specs[mapped.size() % specs.size()].alignment;
      TB_ASSIGN_OR_RETURN(MappedBuffer opened,
                          MappedBuffer::Open(hold, buffer, std::move(fd), options, keep_fd));
      mapped.push_back(std::move(opened));
    }
  }
  return mapped;
}

}  // namespace tensorbroker::internal
