#include "client/src/memory/kept_fd.h"

#include <sys/resource.h>

#include <mutex>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "shm/os/light_mutex.h"
#include "shm/os/per_process.h"

namespace tensorbroker::internal {

namespace {

struct KeptFds {
  LightMutex mutex;  // It also guards each KeptFd's descriptor.
  rlim_t count = 0;
  absl::flat_hash_set<KeptFd*> unused_buffers;
};

}  // namespace

std::unique_ptr<KeptFd> KeptFd::Keep(UniqueFd fd, Of what) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  KeptFds& all = ProcessSingleton<KeptFds>();
  std::unique_ptr<KeptFd> kept;  // If it is destroyed here, that is after the lock.
  const std::lock_guard lock(all.mutex);
  if (all.count >= limit.rlim_cur / 4) {
    if (what == Of::kBuffer || all.unused_buffers.empty()) return nullptr;
    KeptFd& evicted = *all.unused_buffers.extract(all.unused_buffers.begin()).value();
    evicted.close_in_child_.reset();
    evicted.fd_ = UniqueFd();
    --all.count;
  }
  kept.reset(new KeptFd(std::move(fd)));
  ++all.count;
  if (what == Of::kBuffer) all.unused_buffers.insert(kept.get());
  return kept;
}

KeptFd::~KeptFd() {
  KeptFds& all = ProcessSingleton<KeptFds>();
  const std::lock_guard lock(all.mutex);
  all.unused_buffers.erase(this);
  all.count -= fd_.valid();
}

int KeptFd::Use() {
  KeptFds& all = ProcessSingleton<KeptFds>();
  const std::lock_guard lock(all.mutex);
  all.unused_buffers.erase(this);
  return fd_.get();
}

}  // namespace tensorbroker::internal
