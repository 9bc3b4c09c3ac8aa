// Which of a driver's buffers is in which slot, and which are out. See Publisher::Import.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_IMPORTED_SLOTS_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_IMPORTED_SLOTS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "client/src/stream/block.h"

namespace tensorbroker::internal {

// A buffer stays in its slot, through changes of layout too, since claims are on slots. `busy` is
// as PublisherDataPath::BusySlots gives it. Not thread-safe.
class ImportedSlots {
 public:
  // The inode of each descriptor, and whether it is a dma-buf's.
  using Files = absl::InlinedVector<std::pair<uint64_t, bool>, 4>;
  using Holders = std::vector<std::shared_ptr<void>>;

  static absl::StatusOr<Files> Identify(const Layout& layout, absl::Span<const int> fds);
  static bool Has(const Block& block, const Files& files);

  // The slot that these files had before, or else a free one.
  absl::StatusOr<uint32_t> SlotFor(const Files& files, const std::vector<bool>& busy) const;

  void Lend(uint32_t slot, const Files& files, std::shared_ptr<void> holder);
  // Gives up the holders of the slots that are no longer busy.
  Holders Release(const std::vector<bool>& busy);
  size_t lent() const { return lent_; }
  // The slots that are lent, and have a holder.
  std::vector<uint32_t> Held() const;

  // How many slots `busy` must cover for one to be free and empty, if `in_use` of them can be busy.
  size_t Extent(size_t in_use) const {
    return entries_.empty()
               ? in_use + 1
               : std::max<size_t>(entries_.rbegin()->first, entries_.size() + in_use) + 1;
  }

  // Forgets the buffers that the driver seems to have freed, and gives their slots.
  std::vector<uint32_t> ForgetStale();

 private:
  struct Entry {
    Files files;
    uint64_t last_loan = 0;
    bool lent = false;
    std::shared_ptr<void> holder;
  };

  std::map<uint32_t, Entry> entries_;  // By slot.
  uint64_t loans_ = 0;
  size_t lent_ = 0;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_IMPORTED_SLOTS_H_
