#include "daemon/memory/allocators.h"

#include "absl/strings/str_format.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr size_t kMaxAcceptedKinds = 8;

}  // namespace

absl::Status Allocators::CheckKind(const std::string& kind) {
  if (kind == kSharedMemory) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("there is no kind of memory %s; there is %s", Quote(kind), kSharedMemory));
}

absl::StatusOr<Allocator*> Allocators::Of(const std::string& kind) {
  TB_RETURN_IF_ERROR(CheckKind(kind));
  return &memfd_;
}

absl::StatusOr<std::vector<std::string>> Allocators::Place(const BufferSpec& /*buffer*/,
                                                           std::vector<std::string> accepts) const {
  if (accepts.size() > kMaxAcceptedKinds) {
    return absl::InvalidArgumentError(absl::StrFormat("memory lists %d kinds; the limit is %d",
                                                      accepts.size(), kMaxAcceptedKinds));
  }
  for (const std::string& kind : accepts) TB_RETURN_IF_ERROR(CheckKind(kind));
  if (accepts.empty()) accepts.emplace_back(kSharedMemory);
  return accepts;
}

}  // namespace tensorbroker::daemon
