#include "client/src/fork.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <boost/intrusive/list.hpp>
#include <cstdint>
#include <mutex>
#include <tuple>

#include "shm/os/region.h"
#include "shm/singleton.h"

namespace tensorbroker::internal {

struct ForkHandlers {
  static ForkHandlers& Get() noexcept { return Singleton<ForkHandlers>(); }

  void BeforeFork() noexcept {
    mutex.lock();
    ++forks;
    for (ForkCopy& each : copies) {
      each.begin_ -= reinterpret_cast<uintptr_t>(each.begin_) % RoundToPages(1);
      each.end_ = each.begin_ + RoundToPages(each.end_ - each.begin_);
    }
    copies.sort([](const ForkCopy& a, const ForkCopy& b) { return a.begin_ < b.begin_; });
    for (auto next = copies.begin(); next != copies.end();) {
      ForkCopy& first = *next;
      std::byte* end = first.end_;
      for (++next; next != copies.end() && next->begin_ < end; ++next)
        end = std::max(end, next->end_);
      first.copy_ = Pages::Allocate(end - first.begin_).value_or(Pages());
      if (first.copy_.data() != nullptr) std::copy(first.begin_, end, first.copy_.data());
    }
  }

  void InParent() noexcept {
    for (ForkCopy& each : copies) each.copy_ = Pages();
    mutex.unlock();
  }

  void InChild() noexcept {
    for (const ForkCleanup& cleanup : cleanups) cleanup.Run();
    for (ForkCopy& each : copies) {
      if (each.copy_.data() != nullptr) each.copy_.MoveTo(each.begin_).IgnoreError();
    }
    cleanups.clear();
    copies.clear();
    mutex.unlock();
  }

  std::mutex mutex;
  std::atomic<uint64_t> forks = 0;
  boost::intrusive::list<ForkCleanup> cleanups;
  boost::intrusive::list<ForkCopy> copies;
};

namespace {

// As the library loads, so that no fork can come between a first call and this.
[[maybe_unused]] const int kHandlersInstalled =
    pthread_atfork([] { ForkHandlers::Get().BeforeFork(); }, [] { ForkHandlers::Get().InParent(); },
                   [] { ForkHandlers::Get().InChild(); });

}  // namespace

uint64_t ForkCount() { return ForkHandlers::Get().forks; }

ForkCleanup::ForkCleanup(int fd) : ForkCleanup([fd] { close(fd); }) {}

ForkCleanup::ForkCleanup(void* address, size_t size)
    : ForkCleanup([address, size] {
        // It fails only if another library's fork handler has taken the place already.
        std::ignore =
            mmap(address, size, PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
      }) {}

ForkCleanup::ForkCleanup(std::function<void()> run) : run_(std::move(run)) {
  ForkHandlers& handlers = ForkHandlers::Get();
  const std::lock_guard lock(handlers.mutex);
  handlers.cleanups.push_back(*this);
}

ForkCleanup::~ForkCleanup() {
  ForkHandlers& handlers = ForkHandlers::Get();
  const std::lock_guard lock(handlers.mutex);
  handlers.cleanups.erase(handlers.cleanups.iterator_to(*this));
}

ForkCopy::ForkCopy(std::byte* start, size_t size) : begin_(start), end_(start + size) {
  ForkHandlers& handlers = ForkHandlers::Get();
  const std::lock_guard lock(handlers.mutex);
  handlers.copies.push_back(*this);
}

ForkCopy::~ForkCopy() {
  if (creator_.is_ancestor()) return;
  ForkHandlers& handlers = ForkHandlers::Get();
  const std::lock_guard lock(handlers.mutex);
  handlers.copies.erase(handlers.copies.iterator_to(*this));
}

}  // namespace tensorbroker::internal
