#include "daemon/memory/allocators.h"

#include "absl/strings/str_format.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr size_t kMaxAcceptedKinds = 8;
constexpr size_t kMaxHeapName = 64;

bool NamesAHeap(std::string_view kind) {
  if (!kind.starts_with(kHeapPrefix)) return false;
  const std::string_view name = kind.substr(kHeapPrefix.size());
  return !name.empty() && name.size() <= kMaxHeapName && name[0] != '.' && IsPlainText(name) &&
         name.find('/') == std::string_view::npos;
}

}  // namespace

absl::Status Allocators::CheckKind(const std::string& kind) {
  if (kind == kSharedMemory || kind == kUdmabuf || kind == kVulkan || NamesAHeap(kind) ||
      GpuOfCudaKind(kind)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "there is no kind of memory %s; there are shm, udmabuf, heap:NAME, vulkan and cuda[:N]",
      Quote(kind)));
}

std::string Allocators::Canonical(const std::string& kind, uint32_t gpu) {
  if (kind == kCuda && gpu != 0) return absl::StrFormat("%s:%d", kCuda, gpu);
  return GpuOfCudaKind(kind) == 0 ? kCuda : kind;
}

absl::StatusOr<Allocator*> Allocators::Of(const std::string& kind) {
  TB_RETURN_IF_ERROR(CheckKind(kind));
  if (kind == kSharedMemory) return &memfd_;
  if (kind == kUdmabuf) return &udmabuf_;
  if (kind == kVulkan) return &vulkan_;
  if (GpuOfCudaKind(kind)) return &cuda_;
  return &heaps_;
}

absl::StatusOr<std::vector<std::string>> Allocators::Place(const BufferSpec& buffer,
                                                           std::vector<std::string> accepts) const {
  if (accepts.size() > kMaxAcceptedKinds) {
    return absl::InvalidArgumentError(absl::StrFormat("memory lists %d kinds; the limit is %d",
                                                      accepts.size(), kMaxAcceptedKinds));
  }
  for (const std::string& kind : accepts) TB_RETURN_IF_ERROR(CheckKind(kind));
  if (!accepts.empty()) return accepts;
  for (const PlacementRule& rule : placement_) {
    if (rule.Matches(buffer)) return rule.kinds;
  }
  return std::vector<std::string>{kSharedMemory};
}

}  // namespace tensorbroker::daemon
