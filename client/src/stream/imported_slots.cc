#include "client/src/stream/imported_slots.h"

#include <sys/stat.h>

#include <algorithm>

#include "shm/format.h"
#include "shm/os/dma_buf.h"

namespace tensorbroker::internal {
namespace {

// V4L2 allows a driver this many buffers, and each comes round in its turn.
constexpr uint64_t kLoansUntilForgotten = 64;

}  // namespace

absl::StatusOr<ImportedSlots::Files> ImportedSlots::Identify(const Layout& layout,
                                                             absl::Span<const int> fds) {
  if (fds.empty() || fds.size() != layout.buffers().size()) {
    return absl::InvalidArgumentError(
        Sprintf("the layout has %d buffers, and there are %d descriptors", layout.buffers().size(),
                fds.size()));
  }
  Files files;
  for (const int fd : fds) {
    struct stat file{};
    if (fstat(fd, &file) != 0) {
      return absl::InvalidArgumentError(Sprintf("descriptor %d is not open", fd));
    }
    files.emplace_back(file.st_ino, IsDmaBuf(fd));
  }
  return files;
}

bool ImportedSlots::Has(const Block& block, const Files& files) {
  const auto file_of = [](const MappedBuffer& buffer) {
    return std::pair(buffer.imported_inode(), buffer.is_dma_buf());
  };
  return std::ranges::equal(block.buffers, files, {}, file_of);
}

absl::StatusOr<uint32_t> ImportedSlots::SlotFor(const Files& files,
                                                const std::vector<bool>& busy) const {
  for (const auto& [slot, entry] : entries_) {
    if (entry.files != files) continue;
    if (!busy[slot]) return slot;
    return absl::FailedPreconditionError(
        "this memory still has a frame in it; fill it again only after its holder has gone");
  }
  // An empty slot, or else the one that has been idle for longest.
  std::optional<std::pair<uint64_t, uint32_t>> best;
  for (uint32_t slot = 0; slot < busy.size(); ++slot) {
    const auto entry = entries_.find(slot);
    const std::pair candidate(entry == entries_.end() ? 0 : entry->second.last_loan, slot);
    if (!busy[slot]) best = std::min(best.value_or(candidate), candidate);
  }
  if (best) return best->second;
  return absl::ResourceExhaustedError("every slot of the stream is in use; drop a loan");
}

void ImportedSlots::Lend(uint32_t slot, const Files& files, std::shared_ptr<void> holder) {
  entries_[slot] = {files, ++loans_, true, std::move(holder)};
  ++lent_;
}

ImportedSlots::Holders ImportedSlots::Release(const std::vector<bool>& busy) {
  Holders released;
  for (auto& [slot, entry] : entries_) {
    if (!entry.lent || busy[slot]) continue;
    released.push_back(std::move(entry.holder));
    entry.lent = false;
    --lent_;
  }
  return released;
}

std::vector<uint32_t> ImportedSlots::Held() const {
  std::vector<uint32_t> slots;
  for (const auto& [slot, entry] : entries_) {
    if (entry.lent && entry.holder.use_count() != 0) slots.push_back(slot);
  }
  return slots;
}

std::vector<uint32_t> ImportedSlots::ForgetStale() {
  std::vector<uint32_t> slots;
  for (const auto& [slot, entry] : entries_) {
    if (!entry.lent && loans_ - entry.last_loan >= kLoansUntilForgotten) slots.push_back(slot);
  }
  for (const uint32_t slot : slots) entries_.erase(slot);
  return slots;
}

}  // namespace tensorbroker::internal
