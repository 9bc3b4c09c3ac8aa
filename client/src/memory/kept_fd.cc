#include "client/src/memory/kept_fd.h"

#include <sys/resource.h>

#include <atomic>
#include <utility>

#include "shm/os/per_process.h"

namespace tensorbroker::internal {

namespace {

struct KeptFds {
  std::atomic<rlim_t> count = 0;
};

std::atomic<rlim_t>& KeptCount() { return ProcessSingleton<KeptFds>().count; }

}  // namespace

std::unique_ptr<KeptFd> KeptFd::Keep(UniqueFd fd, Of what) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlim_t share = limit.rlim_cur / 4;
  if (KeptCount() >= (what == Of::kBuffer ? share - share / 4 : share)) return nullptr;
  return std::unique_ptr<KeptFd>(new KeptFd(std::move(fd)));
}

KeptFd::KeptFd(UniqueFd fd) : fd_(std::move(fd)) { ++KeptCount(); }

KeptFd::~KeptFd() { --KeptCount(); }

}  // namespace tensorbroker::internal
