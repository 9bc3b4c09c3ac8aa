// An input is a script of packets for fd.sock. Each step's action says which descriptors go with
// it. Another client must be served all the while, and its buffer must never be given away.

#include <sys/mman.h>
#include <sys/stat.h>

#include "google/protobuf/stubs/logging.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/local_daemon.h"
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

uint64_t AllocateFor(const RawClient& client, uint64_t hold, int64_t size) {
  return Must(client.Allocate(hold, test::BytesMessage(size))).buffers(0).id();
}

struct Stage {
  Stage() {
    v1::BindRequest request;
    request.mutable_selection()->set_hold(2);
    request.mutable_selection()->add_buffers(0);
    *request.mutable_selection()->mutable_layout() = test::BytesMessage(kOwnSize);
    request.set_name("own");
    Must(other.Call(&test::BrokerStub::Bind, request));
    daemon.StopThread();
  }

  LocalDaemon daemon;
  RawClient other;
  uint64_t others_buffer = AllocateFor(other, 1, 2 * kOwnSize);
  uint64_t own_buffer = AllocateFor(other, 2, kOwnSize);
  std::string path = RuntimeDir("") + kFdSocket;
  UniqueFd pidfd{static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0))};
  UniqueFd memfd{memfd_create("stray", MFD_CLOEXEC)};
};

std::string Hello() {
  v1::ClientPacket hello;
  *hello.mutable_hello()->mutable_versions() = wire::OwnVersions();
  return hello.SerializeAsString();
}

// Makes `socket` a client's, whose hold 1 is on the buffer that it may have.
void Greet(Stage& stage, int socket) {
  static const std::string hello = Hello();
  Must(SendPacket(socket, hello, {stage.pidfd.get()}));
  stage.daemon.Settle();
  const std::string token = test::ReadPacket(socket).first.welcome().token();
  v1::OpenRequest request;
  request.set_hold(1);
  request.set_name("own");
  daemon::Transaction transaction(stage.daemon.core());
  daemon::Ledger& ledger = transaction.ledger();
  const v1::ClientRecord* const client = ledger.records().ClientWithToken(token);
  Check(client != nullptr);
  Must(ledger.Open(client->id(), request));
}

std::string WithRealIds(std::string_view bytes, uint64_t own, uint64_t others) {
  const google::protobuf::LogSilencer quiet;
  v1::ClientPacket packet;
  if (!packet.ParseFromString(std::string(bytes)) || !packet.has_fetch()) return std::string(bytes);
  for (uint64_t& id : *packet.mutable_fetch()->mutable_objects()) {
    id = id == kOwnBuffer ? own : id == kOthersBuffer ? others : id;
  }
  return packet.SerializeAsString();
}

// Gives how many descriptors came.
size_t CheckAnswers(int socket) {
  size_t count = 0;
  while (const std::optional<Packet> packet = ReceivePacket(socket).value_or(std::nullopt)) {
    Check(v1::DaemonPacket().ParseFromString(packet->bytes));
    for (const UniqueFd& fd : packet->fds) {
      struct stat file{};
      Check(fstat(fd.get(), &file) == 0 && file.st_size == kOwnSize);
    }
    count += packet->fds.size();
  }
  return count;
}

// Gives how many descriptors the sender got.
size_t Play(std::string_view input) {
  static Stage stage;
  const std::vector<Step> steps = StepsOf(input);
  const UniqueFd socket = Must(ConnectUnix(stage.path, SOCK_SEQPACKET));
  if (!steps.empty() && (steps[0].action & kGreeted) != 0) Greet(stage, socket.get());
  size_t received = 0;
  for (const auto [action, bytes] : steps) {
    const std::vector<int> fds(action & kCountMask,
                               ((action & kPidfds) != 0 ? stage.pidfd : stage.memfd).get());
    const std::string packet = WithRealIds(bytes, stage.own_buffer, stage.others_buffer);
    if (!SendPacket(socket.get(), packet, fds).ok()) break;
    stage.daemon.Settle();
    if ((action & kDeaf) == 0) received += CheckAnswers(socket.get());
  }
  Must(stage.other.AskFor(1, stage.others_buffer));
  stage.daemon.Settle();
  Check(test::ReadPacket(stage.other.socket()).second.size() == 1);
  return received + CheckAnswers(socket.get());
}

}  // namespace

std::vector<std::string> Seeds() {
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
  // Or the check of what is given away would check nothing.
  Check(Play(EncodeStep(kGreeted, fetch.SerializeAsString())) == 1);
  return {EncodeStep(kPidfds | 1, Hello()) + first_offer,
          EncodeStep(kGreeted, theft.SerializeAsString()),
          EncodeStep(kGreeted, fetch.SerializeAsString()) + first_offer +
              EncodeStep(kDeaf | 1, offer.SerializeAsString())};
}

void Try(std::string_view input) { Play(input); }

}  // namespace tensorbroker::fuzz
