#include "client/src/mapped_buffer.h"

#include <fcntl.h>
#include <linux/sync_file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/src/out_of_memory.h"
#include "shm/os/dma_buf.h"
#include "shm/os/unix_socket.h"
#include "shm/vulkan/memory.h"

namespace tensorbroker::internal {
namespace {

static_assert(static_cast<int>(FdType::kDmaBuf) == v1::Backing::DMA_BUF &&
              static_cast<int>(FdType::kVulkanOpaque) == v1::Backing::Type_MAX);

// A mapping that a forked child does not get.
struct UnforkedRegion {
  UnforkedRegion(Region mapped, size_t size)
      : region(std::move(mapped)), hole(region.data(), size) {}

  const Region region;
  const ForkCleanup hole;
};

// The same for the whole pages of a mapping that Vulkan made.
struct UnforkedVulkanMapping {
  UnforkedVulkanMapping(std::shared_ptr<std::byte> mapped, void* pages, size_t size)
      : mapping(std::move(mapped)), hole(pages, size) {}

  const std::shared_ptr<std::byte> mapping;
  const ForkCleanup hole;
};

absl::StatusOr<std::shared_ptr<std::byte>> MapVulkan(int fd, const VulkanMemory& memory,
                                                     const RegionOptions& options) {
  TB_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> mapping, vulkan::Map(fd, memory));
  std::byte* const start = mapping.get();
  const auto address = reinterpret_cast<uintptr_t>(start);
  if (options.alignment != 0 && address % options.alignment != 0) {
    return absl::FailedPreconditionError(
        absl::StrFormat("Vulkan did not map this at a multiple of %d bytes; ask for less alignment",
                        options.alignment));
  }
  if (!options.dont_fork) return mapping;
  // Memory that was imported from a descriptor shares its pages with no other allocation.
  const size_t lead = address % RoundToPages(1);
  const size_t size = RoundToPages(lead + memory.buffer_size);
  if (madvise(start - lead, size, MADV_DONTFORK) != 0) return SystemError("madvise");
  return std::shared_ptr<std::byte>(
      MakeUninheritable<UnforkedVulkanMapping>(std::move(mapping), start - lead, size), start);
}

}  // namespace

absl::Status InheritedStreamError() {
  return absl::FailedPreconditionError(
      "a forked child cannot use its parent's publishers, subscribers, loans or frames; create the "
      "stream or subscribe in the child, or Clone the frame before the fork");
}

absl::StatusOr<MappedBuffer> MappedBuffer::Open(const HoldRef& hold, const v1::Buffer& message,
                                                UniqueFd fd, RegionOptions options,
                                                bool keep_descriptor) {
  const v1::Backing& backing = message.backing();
  if (!v1::Backing::Type_IsValid(backing.type())) {
    return absl::UnimplementedError(
        absl::StrFormat("%s memory needs a newer libtensorbroker", message.memory()));
  }
  const bool may_write = options.writable;
  const bool read_only_import =
      may_write && backing.imported() != 0 && (fcntl(fd.get(), F_GETFL) & O_ACCMODE) != O_RDWR;
  if (read_only_import) options.writable = false;
  const bool in_pool = options.dont_fork;
  // Whoever imported it writes it again when the last hold has gone, as a pool's publisher does.
  if (backing.imported() != 0) options.dont_fork = true;
  MappedBuffer buffer;
  buffer.type_ = static_cast<FdType>(backing.type());
  buffer.rest_ = std::make_shared<Rest>(hold, message, options);
  Rest& rest = *buffer.rest_;
  if (buffer.type_ == FdType::kVulkanOpaque) rest.vulkan = wire::FromMessage(backing.vulkan());
  if (buffer.type_ == FdType::kMemfd) {
    TB_ASSIGN_OR_RETURN(rest.memfd_mapping, buffer.Map(fd.get()));
    if (!read_only_import) buffer.plain_ = rest.memfd_mapping.get();
    rest.may_fetch = !keep_descriptor;
    if (keep_descriptor || (in_pool && may_write))
      rest.kept_memfd = KeptFd::Keep(std::move(fd), KeptFd::Of::kBuffer);
  } else {
    rest.device_fd = std::move(fd);
    if (buffer.is_dma_buf()) rest.syncs = DmaBufSyncs::Of(message.id());
    if (in_pool) rest.closed_in_child.emplace(rest.device_fd.get());
  }
  return buffer;
}

absl::Status MappedBuffer::CheckInheritable() const {
  if (imported_inode() != 0 || rest_->vulkan) {
    return absl::FailedPreconditionError(
        "a forked child cannot use imported or Vulkan memory through its parent's handle; open or "
        "redeem it in the child");
  }
  return rest_->options.dont_fork ? InheritedStreamError() : absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<std::byte>> MappedBuffer::Map(int fd) const {
  RegionOptions options = rest_->options;
  if (rest_->vulkan) return MapVulkan(fd, *rest_->vulkan, options);
  // The kernel maps a huge page as one only if it lies whole and aligned in the mapping.
  const v1::Backing& backing = rest_->message.backing();
  options.alignment = std::max<size_t>(options.alignment, backing.huge_page_size());
  const auto bytes = std::max<uint64_t>({size(), backing.huge_page_bytes(), 1});
  TB_ASSIGN_OR_RETURN(Region region, Region::Map(fd, bytes, options));
  std::byte* const start = region.data();
  std::shared_ptr<void> owner;
  if (options.dont_fork) {
    owner = MakeUninheritable<UnforkedRegion>(std::move(region), bytes);
  } else {
    owner = std::make_shared<Region>(std::move(region));
  }
  return std::shared_ptr<std::byte>(owner, start);
}

absl::StatusOr<std::byte*> MappedBuffer::Address() const {
  TB_RETURN_IF_ERROR(CheckReachable());
  if (type_ == FdType::kMemfd) return rest_->memfd_mapping.get();
  OnDemand& made = rest_->on_demand.get();
  if (std::byte* const address = made.address.load(std::memory_order_acquire)) return address;
  const std::lock_guard lock(made.mutex);
  if (made.address == nullptr) {
    TB_ASSIGN_OR_RETURN(made.device_mapping, Map(rest_->device_fd.get()));
    made.address.store(made.device_mapping.get(), std::memory_order_release);
  }
  return made.device_mapping.get();
}

absl::StatusOr<int> MappedBuffer::Fd() const {
  TB_RETURN_IF_ERROR(CheckReachable());
  if (kept_fd() != -1) return kept_fd();
  if (!rest_->may_fetch) {
    return absl::ResourceExhaustedError(
        "its descriptor did not fit in the quarter of RLIMIT_NOFILE that the library may keep");
  }
  OnDemand& made = rest_->on_demand.get();
  const std::lock_guard lock(made.mutex);
  if (!made.memfd.valid()) {
    TB_ASSIGN_OR_RETURN(std::vector<UniqueFd> fds, CatchOutOfMemory([this] {
                          return rest_->hold.session->Fetch(rest_->hold.id, {id()});
                        }));
    made.memfd = std::move(fds[0]);
  }
  return made.memfd.get();
}

absl::StatusOr<std::shared_ptr<void>> MappedBuffer::Cached(
    const void* key, absl::FunctionRef<absl::StatusOr<std::shared_ptr<void>>()> make) const {
  TB_RETURN_IF_ERROR(CheckReachable());
  OnDemand& made = rest_->on_demand.get();
  const std::lock_guard lock(made.mutex);
  if (const auto found = made.cache.find(key); found != made.cache.end()) return found->second;
  TB_ASSIGN_OR_RETURN(std::shared_ptr<void> value, make());
  return made.cache[key] = std::move(value);
}

absl::Status MappedBuffer::AwaitFences(MapMode mode, Deadline deadline) const {
  if (!is_dma_buf()) return absl::OkStatus();
  return AwaitDmaBuf(rest_->device_fd.get(), mode != MapMode::kRead, deadline);
}

absl::Status MappedBuffer::AddFence(int sync_file, MapMode mode, Deadline deadline) const {
  TB_RETURN_IF_ERROR(CheckReachable());
  TB_RETURN_IF_ERROR(CheckFence(sync_file));
  if (is_dma_buf()) {
    absl::Status attached = AttachFence(rest_->device_fd.get(), sync_file, mode != MapMode::kRead);
    if (!absl::IsUnimplemented(attached)) return attached;
  }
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
  return AwaitFences(mode, rest_->hold.session->UsualTimes().answer);
}

absl::StatusOr<std::byte*> MappedBuffer::BeginDeviceAccess(MapMode mode) const {
  TB_RETURN_IF_ERROR(Prepare(mode));  // The sync would wait too, but with no deadline.
  TB_ASSIGN_OR_RETURN(std::byte* const address, Address());
  if (is_dma_buf()) TB_RETURN_IF_ERROR(Syncs().Begin(rest_->device_fd.get(), mode));
  return address;
}

absl::StatusOr<std::vector<MappedBuffer>> MapBuffers(
    const HoldRef& hold, const google::protobuf::RepeatedPtrField<v1::Buffer>& buffers,
    const Layout& layout, RegionOptions options, bool keep_descriptors) {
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
      TB_ASSIGN_OR_RETURN(MappedBuffer opened, MappedBuffer::Open(hold, buffer, std::move(fd),
                                                                  options, keep_descriptors));
      mapped.push_back(std::move(opened));
    }
  }
  return mapped;
}

}  // namespace tensorbroker::internal
