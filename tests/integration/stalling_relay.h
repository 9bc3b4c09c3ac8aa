// A runtime directory that leads to a daemon's, and in which the answers to calls can be held back.
// The daemon then does what a client asks, and the client does not learn of it.

#ifndef TENSORBROKER_TESTS_INTEGRATION_STALLING_RELAY_H_
#define TENSORBROKER_TESTS_INTEGRATION_STALLING_RELAY_H_

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "shm/os/unix_socket.h"
#include "shm/runtime_dir.h"
#include "tests/support/must.h"
#include "tests/support/scratch_folder.h"

namespace tensorbroker::test {

class StallingRelay {
 public:
  explicit StallingRelay(std::string daemon_dir) : daemon_dir_(std::move(daemon_dir)) {
    std::filesystem::create_symlink(daemon_dir_ + kFdSocket, dir() + kFdSocket);
  }

  const std::string& dir() const { return folder_.path(); }
  void set_stalled(bool stalled) { stalled_ = stalled; }

 private:
  // Passes on what is waiting. False if either end has hung up.
  static bool Forward(const UniqueFd& from, const UniqueFd& to) {
    std::array<char, 4096> bytes{};
    const ssize_t size = recv(from.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) return true;
    return size > 0 && send(to.get(), bytes.data(), size, MSG_NOSIGNAL) == size;
  }

  void Run(const std::stop_token& stop) const {
    struct Connection {
      UniqueFd client;
      UniqueFd daemon;
    };
    std::vector<Connection> connections;
    for (pollfd knock{listener_.get(), POLLIN, 0}; !stop.stop_requested();) {
      if (poll(&knock, 1, 1) == 1) {
        UniqueFd client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        absl::StatusOr<UniqueFd> daemon = ConnectUnix(daemon_dir_ + kBrokerSocket, SOCK_STREAM);
        if (daemon.ok()) connections.push_back({std::move(client), *std::move(daemon)});
      }
      std::erase_if(connections, [this](const Connection& each) {
        return !Forward(each.client, each.daemon) ||
               (!stalled_ && !Forward(each.daemon, each.client));
      });
    }
  }

  const std::string daemon_dir_;
  const ScratchFolder folder_;
  const UniqueFd listener_ = Must(ListenUnix(dir() + kBrokerSocket, SOCK_STREAM, 0600, {}));
  std::atomic<bool> stalled_ = false;
  const std::jthread thread_{[this](const std::stop_token& stop) { Run(stop); }};
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_INTEGRATION_STALLING_RELAY_H_
