#include "shm/os/unix_socket.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "shm/format.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker {
namespace {

// Room for all that the kernel lets one packet carry (SCM_MAX_FD). It would close any others on the
// receiving thread, and closing a socket that lingers blocks.
struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(sizeof(int) * 253)> bytes{};
};

sockaddr_un AddressOf(const SocketPath& path) {
  sockaddr_un address = {};
  address.sun_family = AF_UNIX;
  path.text.copy(address.sun_path, path.text.size());
  return address;
}

absl::StatusOr<UniqueFd> NewUnixSocket(int type) {
  return OwnFd(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
}

absl::Status ConnectError(const std::string& path, int cause) {
  absl::Status error = SystemError("connecting to " + Quote(path), cause);
  // A missing file, a stale one and a full backlog all pass.
  if (cause == ENOENT || cause == ECONNREFUSED || cause == EAGAIN) {
    return absl::UnavailableError(error.message());
  }
  return error;
}

absl::Status HungUp() { return absl::UnavailableError("the peer has hung up"); }

}  // namespace

absl::StatusOr<SocketPath> ShortenSocketPath(const std::string& path) {
  constexpr size_t kMaxBytes = sizeof(sockaddr_un::sun_path) - 1;
  if (path.size() <= kMaxBytes) return SocketPath{.text = path};
  const size_t name = path.rfind('/') + 1;
  UniqueFd directory(open(path.substr(0, name).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!directory.valid()) return ConnectError(path, errno);
  const std::string alias = Sprintf("/proc/self/fd/%d/", directory.get());
  std::string text = alias + path.substr(name);
  if (text.size() > kMaxBytes || access(alias.c_str(), F_OK) != 0) {
    return absl::InvalidArgumentError(Sprintf(
        "the socket path %s has %d bytes and the kernel takes %d; mount /proc, or use a shorter "
        "directory",
        Quote(path), path.size(), kMaxBytes));
  }
  return SocketPath{std::move(text), std::move(directory)};
}

absl::StatusOr<UniqueFd> ConnectUnix(const std::string& path, int type) {
  TB_ASSIGN_OR_RETURN(const SocketPath short_path, ShortenSocketPath(path));
  const sockaddr_un address = AddressOf(short_path);
  TB_ASSIGN_OR_RETURN(UniqueFd fd, NewUnixSocket(type));
  if (connect(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    return fd;
  }
  return ConnectError(path, errno);
}

absl::StatusOr<UniqueFd> ListenUnix(const std::string& path, int type, mode_t mode,
                                    std::optional<gid_t> group) {
  TB_ASSIGN_OR_RETURN(const SocketPath short_path, ShortenSocketPath(path));
  const sockaddr_un address = AddressOf(short_path);
  TB_ASSIGN_OR_RETURN(UniqueFd fd, NewUnixSocket(type));
  const std::string what = "listening on " + Quote(path);
  const std::string regrouping = Sprintf("giving %s to its group", Quote(path));
  unlink(path.c_str());
  if (bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      chmod(path.c_str(), mode) != 0) {
    return SystemError(what);
  }
  if (group && chown(path.c_str(), -1, *group) != 0) return SystemError(regrouping);
  if (listen(fd.get(), SOMAXCONN) != 0) return SystemError(what);
  return fd;
}

absl::Status SendPacket(int socket, std::string_view bytes, absl::Span<const int> fds) {
  if (fds.size() > kMaxPacketFds) return absl::InternalError("too many descriptors for a packet");
  iovec data{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message = {};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  ControlBuffer control;
  if (!fds.empty()) {
    const size_t size = fds.size() * sizeof(int);
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(size);
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), fds.data(), size);
  }
  if (sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) return absl::OkStatus();
  if (errno == EPIPE || errno == ECONNRESET) return HungUp();
  if (errno == EAGAIN) return absl::ResourceExhaustedError("the peer does not read its socket");
  // Descriptors in flight count against the sender's limit.
  if (errno == ETOOMANYREFS) return OutOfDescriptors("sending descriptors");
  return SystemError("sendmsg");
}

absl::StatusOr<std::optional<Packet>> ReceivePacket(int socket) {
  std::array<char, kMaxPacketBytes> bytes;
  iovec data{bytes.data(), bytes.size()};
  ControlBuffer control;
  msghdr message = {};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control.bytes.data();
  message.msg_controllen = control.bytes.size();
  const ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  if (size < 0) return errno == ECONNRESET ? HungUp() : SystemError("recvmsg");

  // They have owners before anything is allocated, or a full heap would leave them open.
  std::array<UniqueFd, sizeof(control.bytes) / sizeof(int)> fds;
  size_t count = 0;
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof(int));
      fds[count++] = UniqueFd(fd);
    }
  }
  if (size == 0 && count == 0) return HungUp();
  Packet packet{.bytes = std::string(bytes.data(), size),
                .lost_fds = (message.msg_flags & MSG_CTRUNC) != 0};
  for (size_t index = 0; index < count; ++index) packet.fds.push_back(std::move(fds[index]));
  return packet;
}

bool HasUnreadPackets(int socket) {
  // SIOCOUTQ gives the memory that unread packets take, hundreds of bytes for the smallest. The
  // kernel keeps a count of 1 while it wakes the sender for the last (sock_wfree).
  int bytes = 0;
  return ioctl(socket, SIOCOUTQ, &bytes) == 0 && bytes > 1;
}

}  // namespace tensorbroker
