// Clients that speak the protocol wrongly, and peers that scribble on what they share.

#include <netinet/in.h>
#include <sys/ioctl.h>

#include <bit>
#include <fstream>
#include <random>
#include <thread>

#include "absl/strings/str_cat.h"
#include "shm/os/region.h"
#include "shm/stream/board.h"
#include "shm/stream/seat.h"
#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

using BrokenPeerTest = DaemonTest;

// A string field with this number, whose one byte is not UTF-8.
std::string BadText(int field) { return {static_cast<char>(field << 3 | 2), 1, '\xff'}; }

// Writes random words, often small ones, which get past more checks.
std::jthread Scribble(const UniqueFd& fd, size_t size) {
  return std::jthread([size, region = Must(Region::Map(fd.get(), size, {.writable = true}))](
                          const std::stop_token& stop) {
    std::mt19937 random(3);
    auto* words = reinterpret_cast<std::atomic<uint32_t>*>(region.data());
    while (!stop.stop_requested()) {
      const size_t reach = random() % 2 == 0 ? 64 : size / 4;
      words[random() % reach] = random() >> random() % 32;
    }
  });
}

TEST_F(BrokenPeerTest, SeatFullOfNonsenseHurtsNobodyElse) {
  const Client client = Connect();
  Publisher publisher = Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(256))}));
  Subscriber sound = Must(client.Subscribe("s"));
  const RawClient raw;
  const v1::Seat seat = raw.Subscribe(1, "s", 6);
  Must(publisher.WaitForSubscribers(2, kPatience));
  const std::jthread vandal = Scribble(Must(raw.Fetch(1, seat.id())), 320);
  for (uint64_t stamp = 1; stamp < 20000; ++stamp) {
    PublishStamped(publisher, stamp);
    ASSERT_EQ(StampOf(Must(sound.Receive(kPatience))), stamp);
    if (stamp % 1000 == 0) daemon_.Streams();
  }
}

TEST_F(BrokenPeerTest, BoardFullOfNonsenseCrashesNobody) {
  const RawClient raw;
  const stream::Geometry geometry = Must(stream::Geometry::Create(2, 1, 8));
  const v1::Table table = raw.CreateStream(1, "s", 256, geometry).table();
  const UniqueFd fd = Must(raw.Fetch(1, table.boards(0).id()));
  const stream::Board board = Must(stream::Board::Map(fd.get(), geometry, /*writable=*/true));
  // This publisher admits nobody, so it goes, and the daemon does.
  raw.Subscribe(3, "s", 1);
  raw.Release(1);
  Subscriber subscriber = Must(Connect().Subscribe("s"));

  std::mt19937_64 random(4);
  int frames = 0;
  testing::internal::CaptureStderr();
  for (uint64_t sequence = 1; sequence < 5000; ++sequence) {
    stream::FrameHeader& header = board.header(sequence % 8);
    header.block = random() % 8 == 0 ? random() : table.block_ids(static_cast<int>(sequence % 8));
    header.annex = table.block_ids(static_cast<int>(random() % 8));
    header.notes_size = random() % 2 == 0 ? 0 : random() >> random() % 64;
    header.note_sizes = std::bit_cast<stream::NoteSizes>(random() >> random() % 64);
    header.user_size = random();
    auto& notes = board.extras(sequence % 8).notes;
    for (char& each : notes) each = static_cast<char>(random());
    if (sequence % 16 == 0) {
      header.notes_size = BadText(5).copy(notes.data(), 3);
      header.note_sizes = stream::NoteSizes{.layout_bytes = 3};
    }
    stream::Board::WriteEntry(board.NearEntry(sequence), sequence,
                              random() % 4 == 0 ? random() : sequence % 8);
    board.SetWindow({sequence, static_cast<uint16_t>(random() % 4 == 0 ? random() : 2)});
    const absl::StatusOr<Frame> frame = subscriber.Receive(absl::ZeroDuration());
    if (!frame.ok()) continue;
    ++frames;
    EXPECT_LE(frame->user_data().size(), kMaxUserData);
    const Mapping mapping = Must(frame->Map(MapMode::kRead));
    EXPECT_EQ(std::ranges::count(mapping.bytes(), std::byte{0}), 256);
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_GT(frames, 0);
  const std::jthread vandal = Scribble(fd, stream::Board::SizeFor(geometry));
  for (int round = 0; round < 50; ++round) {
    subscriber.Receive(absl::Milliseconds(1)).IgnoreError();
    EXPECT_EQ(daemon_.Streams().streams(0).subscribers_size(), 2);
  }
}

TEST_F(BrokenPeerTest, GarbageAndStrayDescriptorsCostOnlyTheSendersAnswers) {
  const RawClient raw;
  Must(raw.Allocate(1, BytesMessage(64)));
  const UniqueFd stranger = Must(ConnectUnix(daemon_.dir() + kFdSocket, SOCK_SEQPACKET));
  for (const int socket : {raw.socket(), stranger.get()}) {
    for (size_t packet = 0; packet < 100; ++packet) {
      SendPacket(socket, std::string(packet * 100, '\xff'), {STDERR_FILENO}).IgnoreError();
    }
  }
  ASSERT_TRUE(
      Eventually([&] { return daemon_.Log().find("no longer answering") != std::string::npos; }));
  EXPECT_OK(Connect().CreateTensor(Bytes(8)));
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().holds() == 1; }));  // Its own hold stays.
}

TEST_F(BrokenPeerTest, GarbageOnEverySocketCannotFloodTheLog) {
  const std::string hello = "\x0a\x05\x0a\x03" + BadText(3);
  const RawClient raw;
  v1::UnbindRequest unbind;
  unbind.GetReflection()->MutableUnknownFields(&unbind)->AddLengthDelimited(1, "\xff");
  for (int round = 0; round < 200; ++round) {
    EXPECT_FALSE(raw.Call(&BrokerStub::Unbind, unbind).ok());
    for (const auto& [name, type] : {std::pair{kFdSocket, SOCK_SEQPACKET},
                                     {kBrokerSocket, SOCK_STREAM},
                                     {kAdminSocket, SOCK_STREAM}}) {
      const UniqueFd socket = Must(ConnectUnix(daemon_.dir() + name, type));
      Must(SendPacket(socket.get(), hello));
      pollfd hang_up{socket.get(), POLLRDHUP, 0};
      ASSERT_EQ(poll(&hang_up, 1, 60000), 1) << name;
    }
  }
  // The daemon allows itself 20 warnings, and a count of the rest, every 10 seconds.
  const double periods = 1 + daemon_.Stats().uptime_seconds() / 10;
  EXPECT_LE(std::ranges::count(daemon_.Log(), '\n'), 1 + 21 * periods);
}

int64_t HeapKibibytes(pid_t pid) {
  std::ifstream status(absl::StrCat("/proc/", pid, "/status"));
  std::string word;
  while (status >> word && word != "RssAnon:") {
  }
  status >> word;
  return std::stoll(word);
}

TEST_F(BrokenPeerTest, FloodsLeaveTheDaemonsMemoryBounded) {
  const RawClient raw;
  const uint64_t buffer = Must(raw.Allocate(1, BytesMessage(64))).buffers(0).id();
  v1::ClientPacket packet;
  packet.mutable_fetch()->mutable_objects()->Resize(400, buffer);
  const std::string fetch = packet.SerializeAsString();
  v1::UnbindRequest unbind;
  unbind.set_name(std::string(64 << 10, 'x'));
  const auto flood = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      pollfd room{raw.socket(), POLLOUT, 0};
      for (int sent = 0; sent < 20 && poll(&room, 1, 60000) == 1; ++sent) {
        Must(SendPacket(raw.socket(), fetch));
      }
      EXPECT_FALSE(raw.Call(&BrokerStub::Unbind, unbind).ok());
      Must(Connect().CreateTensor(Bytes(8)));  // Others are served meanwhile.
    }
    return HeapKibibytes(daemon_.process().pid());
  };
  const int64_t before = flood(50);
  const int64_t growth = flood(250) - before;  // Keeping either kind would take 15 MiB.
  if (kSanitized) GTEST_SKIP() << "a sanitizer keeps freed memory, so its size says nothing";
  EXPECT_LT(growth, 4 << 10);
}

// A loopback connection with unsent bytes. Closing `sender` blocks for as long as `listener` lives.
struct LingeringConnection {
  LingeringConnection() {
    sockaddr_in address = {};
    address.sin_family = AF_INET;
    address.sin_addr = {htonl(INADDR_LOOPBACK)};
    auto* const generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof(address);
    const linger forever{1, 3600};
    if (bind(listener.get(), generic, size) != 0 || listen(listener.get(), 1) != 0 ||
        getsockname(listener.get(), generic, &size) != 0 ||
        connect(sender.get(), generic, size) != 0 ||
        setsockopt(sender.get(), SOL_SOCKET, SO_LINGER, &forever, sizeof(forever)) != 0) {
      Must(SystemError("connecting on loopback"));
    }
    const std::string bytes(1 << 16, 'x');
    while (send(sender.get(), bytes.data(), bytes.size(), MSG_DONTWAIT) > 0) {
    }
  }

  UniqueFd listener{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  UniqueFd sender{socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
};

TEST_F(BrokenPeerTest, StrayDescriptorThatWillNotCloseDelaysNoCallAndNoFreeing) {
  const RawClient raw;
  LingeringConnection connection;
  daemon_.process().Stop();  // So that its copy is the last.
  Must(SendPacket(raw.socket(), "?", {connection.sender.get()}));
  connection.sender = UniqueFd();
  daemon_.process().Signal(SIGCONT);
  const Client client = Connect();
  EXPECT_OK(client.CreateTensor(Bytes(4096)));
  EXPECT_TRUE(daemon_.BecomesEmpty());
}

TEST_F(BrokenPeerTest, UnknownFieldsAreNotKept) {
  const RawClient raw;
  Must(raw.Allocate(1, BytesMessage(16)));
  v1::BindRequest bind;
  bind.set_name("padded");
  bind.mutable_selection()->set_hold(1);
  bind.mutable_selection()->add_buffers(0);
  *bind.mutable_selection()->mutable_layout() = BytesMessage(16);
  v1::Permissions& permissions = *bind.mutable_permissions();
  permissions.GetReflection()
      ->MutableUnknownFields(&permissions)
      ->AddLengthDelimited(99, std::string(1 << 20, 'x'));
  Must(raw.Call(&BrokerStub::Bind, bind));
  EXPECT_LT(Must(CallAdmin(daemon_.dir(), &v1::Admin::Stub::ListNames)).ByteSizeLong(), 1000);
}

TEST_F(BrokenPeerTest, DeafClientHasOneBatchUnread) {
  const RawClient raw;
  const uint64_t buffer = Must(raw.Allocate(1, BytesMessage(64))).buffers(0).id();
  for (int asked = 0; asked < 5000;) asked += raw.AskFor(1, buffer).ok() ? 1 : 0;
  EXPECT_OK(Connect().CreateTensor(Bytes(8)));
  int unread = 0;
  ioctl(raw.socket(), FIONREAD, &unread);
  EXPECT_EQ(unread, Must(ReceivePacket(raw.socket()))->bytes.size());
}

TEST_F(BrokenPeerTest, RetriesActOnceAndAReleaseCancelsALateCall) {
  const RawClient raw;
  EXPECT_EQ(Must(raw.Allocate(1, BytesMessage(64))).buffers(0).id(),
            Must(raw.Allocate(1, BytesMessage(64))).buffers(0).id());
  v1::ReleaseRequest release;
  release.add_holds(2);
  release.set_next_hold(4);
  release.add_pending(3);
  Must(raw.Call(&BrokerStub::Release, release));
  Must(raw.Call(&BrokerStub::Release, release));
  EXPECT_ERROR(raw.Allocate(2, BytesMessage(64)), kCancelled, "released");
  EXPECT_OK(raw.Allocate(3, BytesMessage(64)));
  EXPECT_EQ(daemon_.Stats().buffers(), 2);
}

TEST_F(BrokenPeerTest, BadLayoutsAreRefusedByTheirFieldAndAllocateNothing) {
  const RawClient raw;
  v1::Layout outside = BytesMessage(16);
  outside.mutable_tensors(0)->set_offset(UINT64_MAX - 7);
  EXPECT_ERROR(raw.Allocate(1, outside), kInvalidArgument, "offset");
  v1::Layout huge = BytesMessage(16);
  huge.mutable_tensors(0)->set_strides(0, INT64_MAX);
  EXPECT_ERROR(raw.Allocate(1, huge), kInvalidArgument, "tensors[0]");
  EXPECT_ERROR(raw.Allocate(1, {}), kInvalidArgument, "");
  EXPECT_EQ(daemon_.Stats().charged_bytes(), 0);

  Must(raw.Allocate(1, BytesMessage(16)));
  v1::BindRequest bind;
  bind.set_name("larger");
  bind.mutable_selection()->set_hold(1);
  bind.mutable_selection()->add_buffers(0);
  *bind.mutable_selection()->mutable_layout() = BytesMessage(17);
  EXPECT_ERROR(raw.Call(&BrokerStub::Bind, bind), kInvalidArgument, "buffers[0].size");
}

TEST_F(BrokenPeerTest, IncompatibleVersionsAreBothNamed) {
  for (const auto setter : {&v1::Versions::set_wire, &v1::Versions::set_stream_layout}) {
    v1::Versions future = wire::OwnVersions();
    (future.*setter)(99);
    future.set_release("9.9.9");
    const absl::Status outcome = wire::FromOutcome(RawClient(future).welcome().outcome());
    EXPECT_ERROR(outcome, kFailedPrecondition, "libtensorbroker 9.9.9");
    EXPECT_ERROR(outcome, kFailedPrecondition, "tensorbrokerd " + wire::OwnVersions().release());
  }
}

TEST_F(BrokenPeerTest, OnlyTheStartOfAReleaseIsKeptAndNoControlCharacter) {
  std::vector<RawClient> clients;
  for (const std::string& release :
       Args{std::string(3000, 'x'), std::string(31, 'x') + "é", "1\n2", ""}) {
    v1::Versions versions = wire::OwnVersions();
    versions.set_release(release);
    clients.emplace_back(versions);
  }
  const auto listed = Must(CallAdmin(daemon_.dir(), &v1::Admin::Stub::ListClients)).clients();
  ASSERT_EQ(listed.size(), 4);
  EXPECT_EQ(listed[0].release(), std::string(32, 'x'));
  EXPECT_THAT(listed[1].release(), testing::StartsWith(std::string(31, 'x') + "\\"));
  EXPECT_EQ(listed[2].release(), "1\\n2");
  EXPECT_EQ(listed[3].release(), "unknown");
}

TEST_F(BrokenPeerTest, FieldsAndPacketsOfALaterReleaseAreIgnored) {
  v1::Versions later = wire::OwnVersions();
  later.set_release("9.9.9");
  later.MergeFromString("\xf8\x07\x01");  // Field 127.
  const RawClient raw(later);
  Must(SendPacket(raw.socket(), "\xf8\x07\x01"));
  EXPECT_OK(raw.Fetch(1, Must(raw.Allocate(1, BytesMessage(8))).buffers(0).id()));
}

}  // namespace
}  // namespace tensorbroker::test
