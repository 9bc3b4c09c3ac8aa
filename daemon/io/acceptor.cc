#include "daemon/io/acceptor.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <systemd/sd-login.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "daemon/io/log.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr size_t kMaxGroups = 1024;

std::string CommOf(pid_t pid) {
  std::string comm;
  std::getline(std::ifstream(absl::StrCat("/proc/", pid, "/comm")), comm);
  return IsPlainText(comm) ? comm : Escape(comm);
}

std::string UnitOf(pid_t pid) {
  char* unit = nullptr;
  if (sd_pid_get_unit(pid, &unit) < 0) return "";
  std::string name = unit;
  std::free(unit);
  return name;
}

}  // namespace

absl::Status Acceptor::Start(EventLoop& loop, UniqueFd listener, Handler handler) {
  listener_ = std::move(listener);
  if (fcntl(listener_.get(), F_SETFL, O_NONBLOCK) != 0) return SystemError("fcntl");
  TB_RETURN_IF_ERROR(resume_.Start(loop, [this, &loop] { loop.Modify(listener_.get(), EPOLLIN); }));
  const auto on_readable = [this, &loop, handler = std::move(handler)](uint32_t) {
    Accept(loop, handler);
  };
  TB_ASSIGN_OR_RETURN(registration_, loop.Add(listener_.get(), EPOLLIN, on_readable));
  return absl::OkStatus();
}

void Acceptor::Accept(EventLoop& loop, const Handler& handler) {
  UniqueFd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket.valid()) {
    if (errno == EAGAIN || errno == ECONNABORTED) return;
    // The connection stays in the backlog, so without a pause this would spin.
    Log(Priority::kWarning, SystemError("accept").ToString());
    loop.Modify(listener_.get(), 0);
    resume_.Set(Deadline::After(absl::Milliseconds(100)));
    return;
  }
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return;
  handler(std::move(socket), peer);
}

absl::StatusOr<v1::Process> IdentifyPeer(int socket, const ucred& peer) {
  std::vector<gid_t> groups(kMaxGroups);
  socklen_t size = groups.size() * sizeof(gid_t);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) {
    return SystemError(absl::StrCat("reading the client's groups, at most ", kMaxGroups));
  }
  groups.resize(size / sizeof(gid_t));
  v1::Process process;
  process.set_pid(peer.pid);
  process.set_uid(peer.uid);
  process.set_gid(peer.gid);
  process.mutable_groups()->Add(groups.begin(), groups.end());
  // Outside our PID namespace the pid is 0, which sd_pid_get_unit would take for this process.
  if (peer.pid != 0) {
    process.set_program(CommOf(peer.pid));
    process.set_name(process.program());
    process.set_unit(UnitOf(peer.pid));
  }
  return process;
}

}  // namespace tensorbroker::daemon
