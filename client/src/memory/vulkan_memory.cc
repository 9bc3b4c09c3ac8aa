// Vulkan's memory, which the CPU can map through the driver on some devices.

#include <sys/mman.h>

#include <utility>

#include "client/src/memory/first_use.h"
#include "client/src/memory/mapped_buffer.h"
#include "shm/format.h"
#include "shm/vulkan/memory.h"

namespace tensorbroker {

namespace internal {
namespace {

// The whole pages of a mapping, which a forked child does not get.
struct UnforkedVulkanMapping {
  UnforkedVulkanMapping(std::shared_ptr<std::byte> mapped, void* pages, size_t size)
      : mapping(std::move(mapped)), hole(pages, size) {}

  const std::shared_ptr<std::byte> mapping;
  const ForkCleanup hole;
};

VulkanMemory DescriptionOf(const v1::VulkanMemory& message) {
  VulkanMemory memory{.allocation_size = message.allocation_size(),
                      .memory_type = message.memory_type(),
                      .buffer_size = message.buffer_size(),
                      .buffer_usage = message.buffer_usage(),
                      .dedicated = message.dedicated()};
  const auto copy = [](const std::string& from, auto& to) {
    from.copy(reinterpret_cast<char*>(to.data()), to.size());
  };
  copy(message.device_uuid(), memory.device_uuid);
  copy(message.driver_uuid(), memory.driver_uuid);
  return memory;
}

class OpaqueVulkanMemory final : public DescriptorMemory {
 public:
  OpaqueVulkanMemory(const BufferGrant& granted, UniqueFd fd)
      : DescriptorMemory(granted, std::move(fd), /*inheritable=*/false),
        description_(DescriptionOf(granted.message.backing().vulkan())) {}

  const VulkanMemory& description() const { return description_; }

  FdType type() const override { return FdType::kVulkanOpaque; }
  absl::StatusOr<std::byte*> Address() override {
    return mapping_.Get([this] { return Map(); });
  }

 private:
  absl::StatusOr<std::shared_ptr<std::byte>> Map() const {
    const RegionOptions& options = grant().options;
    TB_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> mapping, vulkan::Map(kept_fd(), description_));
    std::byte* const start = mapping.get();
    const auto address = reinterpret_cast<uintptr_t>(start);
    if (options.alignment != 0 && address % options.alignment != 0) {
      return absl::FailedPreconditionError(
          Sprintf("Vulkan did not map this at a multiple of %d bytes; ask for less alignment",
                  options.alignment));
    }
    if (!options.dont_fork) return mapping;
    // Memory that was imported from a descriptor shares its pages with no other allocation.
    const size_t lead = address % RoundToPages(1);
    const size_t size = RoundToPages(lead + description_.buffer_size);
    if (madvise(start - lead, size, MADV_DONTFORK) != 0) return SystemError("madvise");
    return std::shared_ptr<std::byte>(
        MakeUninheritable<UnforkedVulkanMapping>(std::move(mapping), start - lead, size), start);
  }

  const VulkanMemory description_;
  FirstUse<std::byte> mapping_;
};

}  // namespace

OpenedMemory OpenVulkanMemory(const BufferGrant& grant, UniqueFd fd) {
  return std::make_unique<OpaqueVulkanMemory>(grant, std::move(fd));
}

}  // namespace internal

const VulkanMemory* SharedBuffer::vulkan() const {
  const auto* const memory = dynamic_cast<const internal::OpaqueVulkanMemory*>(&buffer_->kind());
  return memory != nullptr ? &memory->description() : nullptr;
}

}  // namespace tensorbroker
