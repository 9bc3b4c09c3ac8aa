#include "client/src/memory/private_view.h"

#include <sys/mman.h>

#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "client/src/memory/host_mapping.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {
namespace {

// A private mapping of a whole buffer. Ranges that do not overlap share one, since a set can have
// more tensors than a process can have mappings.
class PrivateView {
 public:
  static absl::StatusOr<std::shared_ptr<PrivateView>> Of(const MappedBuffer& buffer) {
    const BufferGrant& grant = buffer.grant();
    TB_ASSIGN_OR_RETURN(Pages seed, buffer.kind().Seed());
    const size_t size = RoundToPages(HostBytes(grant));
    TB_ASSIGN_OR_RETURN(Pages pages, Pages::Reserve(size, HostAlignment(grant)));
    TB_RETURN_IF_ERROR(std::move(seed).GrowSeedAt(pages.data(), size));
    if (!grant.options.dont_fork) return std::make_shared<PrivateView>(std::move(pages));
    auto view = MakeUninheritable<PrivateView>(std::move(pages));
    view->hole_.emplace(view->data(), size);
    return view;
  }

  explicit PrivateView(Pages pages) : pages_(std::move(pages)) {}

  std::byte* data() const { return pages_.data(); }

  // False if any of the range has been taken before, and so may have been written.
  bool Take(uint64_t begin, uint64_t end) {
    const auto later = taken_.upper_bound(begin);  // The first that ends after `begin`.
    if (later != taken_.end() && later->second < end) return false;
    return taken_.size() < 2 * kMaxTensors && taken_.emplace(end, begin).second;
  }

  // Frees the copies of those pages that lie wholly in the range.
  void Discard(uint64_t begin, uint64_t end) const {
    const uint64_t page = RoundToPages(1);
    begin += -begin % page;
    end -= end % page;
    if (begin < end) madvise(data() + begin, end - begin, MADV_DONTNEED);
  }

 private:
  const Pages pages_;
  std::optional<ForkCleanup> hole_;
  std::map<uint64_t, uint64_t> taken_;  // Each range's start, by its end.
};

struct LatestView {
  std::mutex mutex;
  std::weak_ptr<PrivateView> view;
};

constexpr char kLatestViewKey = 0;

}  // namespace

absl::StatusOr<std::shared_ptr<std::byte>> MapPrivately(const MappedBuffer& buffer, uint64_t offset,
                                                        uint64_t size) {
  TB_ASSIGN_OR_RETURN(const std::shared_ptr<void> cached, buffer.Cached(&kLatestViewKey, [] {
    return std::make_shared<LatestView>();
  }));
  auto& latest = *static_cast<LatestView*>(cached.get());
  const std::lock_guard lock(latest.mutex);
  const uint64_t end = offset + size;
  std::shared_ptr<PrivateView> view = latest.view.lock();
  if (view == nullptr || !view->Take(offset, end)) {
    TB_ASSIGN_OR_RETURN(view, PrivateView::Of(buffer));
    view->Take(offset, end);
    latest.view = view;
  }
  std::byte* const start = view->data() + offset;
  return std::shared_ptr<std::byte>(start, [view = std::move(view), offset, end](std::byte*) {
    if (view.use_count() > 1) view->Discard(offset, end);
  });
}

}  // namespace tensorbroker::internal
