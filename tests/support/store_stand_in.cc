#include "tests/support/store_stand_in.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <stdexcept>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shm/os/unix_socket.h"

namespace tensorbroker::test {

StoreStandIn::StoreStandIn(std::string socket_path, size_t capacity)
    : path_(std::move(socket_path)),
      capacity_(capacity),
      socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
  sockaddr_un address = {};
  address.sun_family = AF_UNIX;
  path_.copy(address.sun_path, sizeof(address.sun_path) - 1);
  if (bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0 ||
      chmod(path_.c_str(), 0666) != 0) {
    throw std::runtime_error(SystemError(path_).ToString());
  }
  thread_ = std::jthread([this](const std::stop_token& stop) {
    for (pollfd readable{socket_.get(), POLLIN, 0}; !stop.stop_requested();) {
      poll(&readable, 1, -1);
      const std::lock_guard lock(mutex_);
      Drain();
    }
  });
}

StoreStandIn::~StoreStandIn() {
  thread_.request_stop();
  shutdown(socket_.get(), SHUT_RDWR);
}

void StoreStandIn::Drain() {
  while (true) {
    absl::StatusOr<std::optional<Packet>> received = ReceivePacket(socket_.get());
    if (!received.ok() || !received->has_value()) return;
    auto& [text, fds, lost] = **received;
    const std::string name = text.substr(text.rfind('=') + 1);  // The daemon sends FDNAME last.
    if (text.starts_with("FDSTOREREMOVE=1")) fds_.erase(name);
    if (text.starts_with("FDSTORE=1") && fds_.size() < capacity_) fds_[name] = std::move(fds.at(0));
  }
}

std::function<void()> StoreStandIn::Bequeath(std::vector<std::string>& environment) {
  const std::lock_guard lock(mutex_);
  Drain();
  std::vector<std::string> names;
  std::vector<int> fds;
  for (const auto& [name, fd] : fds_) {
    names.push_back(name);
    fds.push_back(fd.get());
  }
  environment.insert(environment.end(),
                     {"NOTIFY_SOCKET=" + path_, absl::StrCat("FDSTORE=", capacity_),
                      absl::StrCat("LISTEN_FDS=", fds.size()),
                      "LISTEN_FDNAMES=" + absl::StrJoin(names, ":"), "LISTEN_PID=$$"});
  return [fds]() mutable {
    // First out of the way, since the numbers that they must have may be each other's.
    const int count = static_cast<int>(fds.size());
    for (int& fd : fds) fd = fcntl(fd, F_DUPFD_CLOEXEC, 3 + count);
    for (int index = 0; index < count; ++index) dup2(fds[index], 3 + index);
  };
}

int StoreStandIn::Peek(const std::string& name) {
  const std::lock_guard lock(mutex_);
  return fds_.contains(name) ? fds_.at(name).get() : -1;
}

std::vector<std::string> StoreStandIn::Names() {
  const std::lock_guard lock(mutex_);
  Drain();
  std::vector<std::string> names;
  names.reserve(fds_.size());
  for (const auto& [name, fd] : fds_) names.push_back(name);
  return names;
}

void StoreStandIn::Lose(const std::string& name) {
  const std::lock_guard lock(mutex_);
  fds_.erase(name);
}

void StoreStandIn::Clear() {
  const std::lock_guard lock(mutex_);
  Drain();
  fds_.clear();
}

}  // namespace tensorbroker::test
