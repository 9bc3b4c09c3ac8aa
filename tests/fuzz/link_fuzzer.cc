// An input is a script of packets for fd.sock of a daemon that runs in this process. Each step's
// action says which descriptors go with it. Another client must be served all the while, and its
// buffer must never be given away.

#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "daemon/daemon.h"
#include "google/protobuf/stubs/logging.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/raw_client.h"

namespace tensorbroker::fuzz {
namespace {

using test::Must;
using test::RawClient;

// An action has one of these flags, or both, above a count of descriptors.
constexpr uint8_t kCountMask = 0x1f;
constexpr uint8_t kPidfds = 0x20;  // Otherwise they are memfds.
constexpr uint8_t kDeaf = 0x40;    // No answer is read after this step.
// In the first action alone: the sender has said hello and holds a buffer.
constexpr uint8_t kGreeted = 0x80;

// Ids differ from run to run, so a Fetch names the two buffers by these.
constexpr uint64_t kOwnBuffer = 1;
constexpr uint64_t kOthersBuffer = 2;
constexpr int64_t kOwnSize = 64 << 10;

class DaemonThread {
 public:
  DaemonThread() {
    const std::string folder = NewFolder();
    setenv("TENSORBROKER_DIR", folder.c_str(), 1);
    thread_ = std::jthread([folder] { Must(daemon::Serve(folder, {})); });
    while (!ConnectUnix(folder + kFdSocket, SOCK_SEQPACKET).ok()) std::this_thread::yield();
  }

  // NOLINTNEXTLINE(bugprone-bad-signal-to-kill-thread): that thread reads it from a signalfd.
  ~DaemonThread() { pthread_kill(thread_.native_handle(), SIGTERM); }

 private:
  std::jthread thread_;
};

uint64_t AllocateFor(const RawClient& client, int64_t size) {
  return Must(client.Allocate(1, test::BytesMessage(size))).buffers(0).id();
}

struct Stage {
  DaemonThread daemon;
  RawClient other;
  uint64_t others_buffer = AllocateFor(other, 2 * kOwnSize);
  UniqueFd pidfd{static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0))};
  UniqueFd memfd{memfd_create("stray", MFD_CLOEXEC)};
};

std::string WithRealIds(std::string_view bytes, uint64_t own, uint64_t others) {
  const google::protobuf::LogSilencer quiet;
  v1::ClientPacket packet;
  if (!packet.ParseFromString(std::string(bytes)) || !packet.has_fetch()) return std::string(bytes);
  for (uint64_t& id : *packet.mutable_fetch()->mutable_objects()) {
    id = id == kOwnBuffer ? own : id == kOthersBuffer ? others : id;
  }
  return packet.SerializeAsString();
}

void CheckAnswers(int socket) {
  while (const std::optional<Packet> packet = ReceivePacket(socket).value_or(std::nullopt)) {
    Check(v1::DaemonPacket().ParseFromString(packet->bytes));
    for (const UniqueFd& fd : packet->fds) {
      struct stat file{};
      Check(fstat(fd.get(), &file) == 0 && file.st_size == kOwnSize);
    }
  }
}

void Play(const Stage& stage, const std::vector<Step>& steps, int socket, uint64_t own_buffer) {
  for (const auto [action, bytes] : steps) {
    const std::vector<int> fds(action & kCountMask,
                               ((action & kPidfds) != 0 ? stage.pidfd : stage.memfd).get());
    SendPacket(socket, WithRealIds(bytes, own_buffer, stage.others_buffer), fds).IgnoreError();
    Must(stage.other.Fetch(1, stage.others_buffer));  // It also gives the daemon time to read.
    if ((action & kDeaf) == 0) CheckAnswers(socket);
  }
}

}  // namespace

std::vector<std::string> Seeds() {
  v1::ClientPacket hello;
  *hello.mutable_hello()->mutable_versions() = wire::OwnVersions();
  v1::ClientPacket fetch;
  fetch.mutable_fetch()->set_serial(1);
  fetch.mutable_fetch()->set_hold(1);
  fetch.mutable_fetch()->add_objects(kOwnBuffer);
  v1::ClientPacket theft = fetch;
  theft.mutable_fetch()->set_objects(0, kOthersBuffer);
  v1::ClientPacket offer;
  offer.mutable_offer()->set_serial(2);
  offer.mutable_offer()->set_id(1);
  const std::string first_offer = EncodeStep(2, offer.SerializeAsString());
  offer.mutable_offer()->set_first(2);
  return {EncodeStep(kPidfds | 1, hello.SerializeAsString()) + first_offer,
          EncodeStep(kGreeted, theft.SerializeAsString()),
          EncodeStep(kGreeted, fetch.SerializeAsString()) + first_offer +
              EncodeStep(kDeaf | 1, offer.SerializeAsString())};
}

void Try(std::string_view input) {
  static const Stage stage;
  const std::vector<Step> steps = StepsOf(input);
  if (!steps.empty() && (steps[0].action & kGreeted) != 0) {
    const RawClient sender;
    Play(stage, steps, sender.socket(), AllocateFor(sender, kOwnSize));
  } else {
    Play(stage, steps, Must(ConnectUnix(RuntimeDir("") + kFdSocket, SOCK_SEQPACKET)).get(), 0);
  }
}

}  // namespace tensorbroker::fuzz
