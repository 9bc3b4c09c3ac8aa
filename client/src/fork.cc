#include "client/src/fork.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <boost/intrusive/list.hpp>
#include <mutex>
#include <tuple>

#include "shm/singleton.h"

namespace tensorbroker::internal {

namespace {

struct Cleanups {
  std::mutex mutex;
  boost::intrusive::list<ForkCleanup> list;
};

Cleanups& AllCleanups() { return Singleton<Cleanups>(); }

void BeforeFork() { AllCleanups().mutex.lock(); }

void InParent() { AllCleanups().mutex.unlock(); }

void InChild() {
  Cleanups& cleanups = AllCleanups();
  for (const ForkCleanup& cleanup : cleanups.list) cleanup.Run();
  cleanups.list.clear();
  cleanups.mutex.unlock();
}

// As the library loads, so that no fork can come between a first call and this.
[[maybe_unused]] const int kHandlersInstalled = pthread_atfork(BeforeFork, InParent, InChild);

}  // namespace

ForkCleanup::ForkCleanup(int fd) : ForkCleanup([fd] { close(fd); }) {}

ForkCleanup::ForkCleanup(void* address, size_t size)
    : ForkCleanup([address, size] {
        // It fails only if another library's fork handler has taken the place already.
        std::ignore =
            mmap(address, size, PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
      }) {}

ForkCleanup::ForkCleanup(std::function<void()> run) : run_(std::move(run)) {
  const std::lock_guard lock(AllCleanups().mutex);
  AllCleanups().list.push_back(*this);
}

ForkCleanup::~ForkCleanup() {
  Cleanups& cleanups = AllCleanups();
  const std::lock_guard lock(cleanups.mutex);
  cleanups.list.erase(cleanups.list.iterator_to(*this));
}

}  // namespace tensorbroker::internal
