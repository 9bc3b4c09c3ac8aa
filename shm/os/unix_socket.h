// Unix sockets, and packets that carry descriptors. Nothing here blocks or raises SIGPIPE.

#ifndef TENSORBROKER_SHM_OS_UNIX_SOCKET_H_
#define TENSORBROKER_SHM_OS_UNIX_SOCKET_H_

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker {

inline constexpr size_t kMaxPacketBytes = 4096;
inline constexpr size_t kMaxPacketFds = 16;

// A path that fits a socket's address, which has room for 107 bytes. A longer one goes through
// /proc and a descriptor of its directory, and so is good only while this lives.
struct SocketPath {
  std::string text;
  UniqueFd directory = {};
};

// UNAVAILABLE if the path is too long, and its directory is not there yet.
absl::StatusOr<SocketPath> ShortenSocketPath(const std::string& path);

// `type` is SOCK_STREAM or SOCK_SEQPACKET. UNAVAILABLE means that nobody listens there yet.
absl::StatusOr<UniqueFd> ConnectUnix(const std::string& path, int type);

// Replaces whatever is at `path`. Nobody can connect before it has `mode` and `group`.
absl::StatusOr<UniqueFd> ListenUnix(const std::string& path, int type, mode_t mode,
                                    std::optional<gid_t> group);

struct Packet {
  std::string bytes;
  std::vector<UniqueFd> fds = {};
  bool lost_fds = false;  // More were sent than this process's limit has room for.
};

// UNAVAILABLE if the peer has hung up; RESOURCE_EXHAUSTED if there is no room.
absl::Status SendPacket(int socket, std::string_view bytes, absl::Span<const int> fds = {});

// Nothing if no packet is waiting; UNAVAILABLE if the peer has hung up. One that is longer than
// kMaxPacketBytes arrives cut.
absl::StatusOr<std::optional<Packet>> ReceivePacket(int socket);

// Whether the peer has yet to read something that was sent on `socket`.
bool HasUnreadPackets(int socket);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_UNIX_SOCKET_H_
