// Asking the daemon to stop, at awkward moments.

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <filesystem>
#include <thread>
#include <vector>

#include "shm/os/unix_socket.h"
#include "shm/runtime_dir.h"
#include "tests/support/admin_client.h"
#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

constexpr int kShutdownRounds = kSanitized ? 10 : 60;

// Makes and drops tensors on four threads, whether or not there is a daemon, until it is killed.
TB_ROLE(ChurnTensors) {
  const Client client = Connect();
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&client] {
      while (true) client.CreateTensor(Bytes(16)).IgnoreError();
    });
  }
  Say("connected");
}

// Admin/Watch, which stays open until the daemon goes.
class EventWatch {
 public:
  explicit EventWatch(const std::string& dir)
      : stub_(test::AdminStub(dir)), reader_(stub_->Watch(&context_, {})) {}

  bool AwaitFreedBuffers(int count) {
    for (v1::Event event; count > 0 && reader_->Read(&event);) {
      if (event.kind() == v1::Event::BUFFER_FREED) --count;
    }
    return count == 0;
  }

 private:
  std::unique_ptr<v1::Admin::Stub> stub_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReader<v1::Event>> reader_;
};

void StopRepeatedlyUnderLoad(TestDaemon& daemon) {
  for (int round = 0; round < kShutdownRounds; ++round) {
    Process busy = Spawn("ChurnTensors");
    ASSERT_EQ(busy.ReadLine(), "connected");
    EventWatch watch(daemon.dir());
    ASSERT_TRUE(watch.AwaitFreedBuffers(1 + round));
    ASSERT_EQ(daemon.Kill(round % 2 == 0 ? SIGTERM : SIGINT), 0) << "in round " << round;
    daemon.Start();
  }
  EXPECT_TRUE(daemon.BecomesEmpty());
}

TEST(ShutdownTest, BusyClientsAndAWatcherDoNotSpoilAStop) {
  TestDaemon daemon;
  StopRepeatedlyUnderLoad(daemon);
}

TEST(ShutdownTest, BusyClientsDoNotSpoilAStopOrWhatTheStoreKeeps) {
  TestDaemon daemon({.store_size = 4096});
  StopRepeatedlyUnderLoad(daemon);
}

TEST(ShutdownTest, StopWhileReadingTheConfigIsClean) {
  TestDaemon daemon({.start = false});
  const std::string config = daemon.Scratch("config");
  ASSERT_TRUE(std::filesystem::remove(config));
  ASSERT_EQ(mkfifo(config.c_str(), 0600), 0);
  ASSERT_EQ(chmod(config.c_str(), 0644), 0);
  daemon.Launch();
  UniqueFd writer;  // It opens once the daemon has the other end, and keeps the daemon reading.
  ASSERT_TRUE(Eventually([&] {
    writer = UniqueFd(open(config.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    return writer.valid();
  }));
  EXPECT_EQ(daemon.Kill(SIGTERM), 0);
}

TEST(ShutdownTest, StopWhileTakingOverBusyClientsLosesNothing) {
  TestDaemon daemon({.store_size = 4096});
  const Tensor kept = Must(Connect().CreateTensor(Bytes(4096)));
  Stamp(kept, 7);
  Must(kept.Bind("kept"));
  Process busy = Spawn("ChurnTensors");
  ASSERT_EQ(busy.ReadLine(), "connected");
  ASSERT_EQ(daemon.Kill(SIGTERM), 0);
  for (int round = 0; round < kShutdownRounds; ++round) {
    const std::string socket = daemon.dir() + (round % 2 == 0 ? kAdminSocket : kFdSocket);
    daemon.Launch();
    ASSERT_TRUE(Eventually([&] { return std::filesystem::exists(socket); }));
    ASSERT_EQ(daemon.Kill(SIGTERM), 0) << "in round " << round;
    ASSERT_FALSE(std::filesystem::exists(socket));
  }
  daemon.Start();
  EXPECT_EQ(StampOf(Must(Connect().Open("kept"))), 7);
}

// Takes the place of the store's socket, and never confirms what it is given.
class StalledStore {
 public:
  explicit StalledStore(const std::string& path) {
    sockaddr_un address = {};
    address.sun_family = AF_UNIX;
    path.copy(address.sun_path, sizeof(address.sun_path) - 1);
    if (unlink(path.c_str()) != 0 ||
        bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof(address)) != 0 ||
        chmod(path.c_str(), 0666) != 0) {
      Must(SystemError(path));
    }
  }

  // A barrier is passed when its descriptor is closed, so this keeps it.
  bool HasBarrier() {
    last_ = Must(ReceivePacket(socket_.get()));
    return last_ && last_->bytes.starts_with("BARRIER=1");
  }

 private:
  UniqueFd socket_{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  std::optional<Packet> last_;
};

TEST(ShutdownTest, WorkerThatIsStuckIsNotWaitedFor) {
  TestDaemon daemon({.store_size = 64});
  StalledStore store(daemon.Scratch("notify"));
  const Process newcomer = Spawn("ChurnTensors");
  ASSERT_TRUE(Eventually([&] { return store.HasBarrier(); }));
  EXPECT_EQ(daemon.Kill(SIGTERM), 0);
  EXPECT_THAT(daemon.Log(), testing::HasSubstr("without waiting"));
  EXPECT_FALSE(std::filesystem::exists(daemon.dir() + kFdSocket));
}

TEST(ShutdownTest, StartThatFailsHalfwaySaysWhyAndLeavesNoSocket) {
  TestDaemon daemon;
  ASSERT_EQ(daemon.Kill(SIGTERM), 0);
  std::filesystem::create_directory(daemon.dir() + kFdSocket);  // The last that it makes.
  daemon.Launch();
  EXPECT_EQ(daemon.process().Wait(), 1);
  EXPECT_THAT(daemon.Log(), testing::HasSubstr("listening on"));
  EXPECT_FALSE(std::filesystem::exists(daemon.dir() + kAdminSocket));
  EXPECT_FALSE(std::filesystem::exists(daemon.dir() + kBrokerSocket));
}

TEST(ShutdownTest, LeavesTheSocketsOfASuccessor) {
  TestDaemon daemon;
  Process old = std::move(daemon.process());
  std::filesystem::remove_all(daemon.dir());
  daemon.Start();
  EXPECT_EQ(old.Kill(SIGTERM), 0);
  EXPECT_OK(CallAdmin(daemon.dir(), &v1::Admin::Stub::GetStats));
  EXPECT_OK(Connect().CreateTensor(Bytes(8)));
  EXPECT_EQ(daemon.Kill(SIGTERM), 0);
  EXPECT_FALSE(std::filesystem::exists(daemon.dir() + kFdSocket));
}

}  // namespace
}  // namespace tensorbroker::test
