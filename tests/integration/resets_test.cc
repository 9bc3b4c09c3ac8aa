// What a call gives when the server resets its HTTP/2 stream, by gRPC's PROTOCOL-HTTP2.md.

#include <poll.h>
#include <sys/socket.h>

#include <filesystem>
#include <thread>

#include "shm/os/unix_socket.h"
#include "shm/runtime_dir.h"
#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

// A runtime directory with a daemon's fd.sock, whose broker.sock resets the first call with a code,
// and every later one with INADEQUATE_SECURITY.
class ResettingServer {
 public:
  ResettingServer(const std::string& daemon_dir, char first_code) : code_(first_code) {
    std::filesystem::create_symlink(daemon_dir + kFdSocket, dir() + kFdSocket);
  }

  const std::string& dir() const { return folder_.path(); }

 private:
  static constexpr char kHeaders = 1;
  static constexpr char kReset = 3;
  static constexpr char kSettings = 4;
  static constexpr char kInadequateSecurity = 12;

  // Empty once the client has hung up.
  static std::string Read(const UniqueFd& client, size_t size) {
    std::string bytes(size, '\0');
    if (size == 0 || recv(client.get(), bytes.data(), size, MSG_WAITALL) <= 0) return "";
    return bytes;
  }

  static void Write(const UniqueFd& client, char type, const std::string& stream,
                    const std::string& body) {
    const std::string frame =
        std::string{0, 0, static_cast<char>(body.size()), type, 0} + stream + body;
    send(client.get(), frame.data(), frame.size(), MSG_NOSIGNAL);
  }

  void Serve(const UniqueFd& client) {
    Read(client, std::string_view("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").size());
    Write(client, kSettings, std::string(4, '\0'), "");
    for (std::string header; !(header = Read(client, 9)).empty();) {
      Read(client, static_cast<uint8_t>(header[1]) << 8 | static_cast<uint8_t>(header[2]));
      if (header[3] != kHeaders) continue;
      Write(client, kReset, header.substr(5), {0, 0, 0, std::exchange(code_, kInadequateSecurity)});
    }
  }

  char code_;
  const ScratchFolder folder_;
  const UniqueFd listener_ = Must(ListenUnix(dir() + kBrokerSocket, SOCK_STREAM, 0600, {}));
  const std::jthread thread_{[this](const std::stop_token& stop) {
    for (pollfd knock{listener_.get(), POLLIN, 0}; !stop.stop_requested();) {
      if (poll(&knock, 1, 1) == 1) Serve(UniqueFd(accept(listener_.get(), nullptr, nullptr)));
    }
  }};
};

class ResetsTest : public DaemonTest {
 protected:
  absl::Status CallAndGetReset(char code) {
    ResettingServer server(daemon_.dir(), code);
    const Client client =
        Must(Client::Connect({.runtime_dir = server.dir(), .timeout = kPatience}));
    return client.ListNames().status();
  }
};

TEST_F(ResetsTest, MostCodesAreInternalAndTheCallIsNotSentAgain) {
  for (const char code : std::string{0, 1, 2, 3, 4, 6, 9, 10, 99}) {
    EXPECT_ERROR(CallAndGetReset(code), kInternal, "cut the call off") << int{code};
  }
}

TEST_F(ResetsTest, TwoCodesHaveStatusesOfTheirOwn) {
  EXPECT_ERROR(CallAndGetReset(11), kResourceExhausted, "too many bytes");
  EXPECT_ERROR(CallAndGetReset(12), kPermissionDenied, "INADEQUATE_SECURITY");
}

TEST_F(ResetsTest, ACallThatIsRefusedOrCancelledIsSentAgain) {
  EXPECT_ERROR(CallAndGetReset(7), kPermissionDenied, "INADEQUATE_SECURITY");
  EXPECT_ERROR(CallAndGetReset(8), kPermissionDenied, "INADEQUATE_SECURITY");
}

}  // namespace
}  // namespace tensorbroker::test
