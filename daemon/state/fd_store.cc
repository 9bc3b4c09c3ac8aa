#include "daemon/state/fd_store.h"

#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

namespace tensorbroker::daemon {
namespace {

// The names come back in one environment variable, which execve refuses past 128 KiB. A name and
// its colon take 12 bytes at most, for a century of ids.
constexpr uint64_t kMostNames = 10000;
constexpr uint64_t kBarrierMicros = 30'000'000;

uint64_t StoreCapacity() {
  uint64_t size = 0;
  const char* stated = std::getenv("FDSTORE");
  if (stated == nullptr || std::getenv("NOTIFY_SOCKET") == nullptr ||
      !absl::SimpleAtoi(stated, &size)) {
    return 0;
  }
  // systemd renumbers the descriptors in the new process, which takes room for two of each.
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<uint64_t>({size, kMostNames, files.rlim_cur / 2});
}

}  // namespace

std::string StoreKey::Name() const {
  std::array<char, 16> text = {kind};
  return {text.data(), std::to_chars(text.data() + 1, text.data() + text.size(), id, 36).ptr};
}

void StoredFd::Remove::operator()(std::string* name) const {
  const std::unique_ptr<std::string> owned(name);
  if (!store->frozen_) sd_notifyf(0, "FDSTOREREMOVE=1\nFDNAME=%s", name->c_str());
  --store->count_;
}

FdStore::FdStore() : capacity_(StoreCapacity()) {
  char** names = nullptr;
  const int count = sd_listen_fds_with_names(/*unset_environment=*/1, &names);
  for (int index = 0; index < count; ++index) {
    UniqueFd fd(SD_LISTEN_FDS_START + index);
    if (sd_is_socket(fd.get(), AF_UNIX, 0, /*listening=*/1) > 0) {
      listeners_.push_back(std::move(fd));
    } else if (!inherited_.contains(names[index])) {
      ++count_;
      inherited_.emplace(names[index], Keep(names[index], std::move(fd)));
    }
    std::free(names[index]);
  }
  std::free(static_cast<void*>(names));
}

StoredFd FdStore::Keep(std::string name, UniqueFd fd) {
  StoredFd stored;
  stored.fd_ = std::move(fd);
  stored.name_ = {new std::string(std::move(name)), StoredFd::Remove{this}};
  return stored;
}

StoredFd FdStore::Take(StoreKey key) {
  auto node = inherited_.extract(key.Name());
  return node ? std::move(node.mapped()) : StoredFd();
}

absl::StatusOr<StoredFd> FdStore::Put(StoreKey key, UniqueFd fd) {
  if (!enabled()) {
    StoredFd unstored;
    unstored.fd_ = std::move(fd);
    return unstored;
  }
  if (++count_ > capacity_) {
    --count_;
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the daemon's descriptor store is full with %d, so this would not survive a restart; "
        "release buffers, or raise FileDescriptorStoreMax= and FDSTORE, up to %d",
        capacity_, kMostNames));
  }
  StoredFd stored = Keep(key.Name(), std::move(fd));
  // Without FDPOLL=0, systemd drops a socket that hangs up, and we would lose count.
  const std::string message = absl::StrFormat("FDSTORE=1\nFDPOLL=0\nFDNAME=%s", *stored.name_);
  const int raw = stored.get();
  if (const int sent = sd_pid_notify_with_fds(0, 0, message.c_str(), &raw, 1); sent < 0) {
    errno = -sent;
    return SystemError("storing a descriptor with systemd");
  }
  return stored;
}

absl::Status FdStore::Barrier() const {
  const int result = enabled() ? sd_notify_barrier(0, kBarrierMicros) : 0;
  if (result >= 0) return absl::OkStatus();
  errno = -result;
  return SystemError("waiting for systemd");
}

}  // namespace tensorbroker::daemon
