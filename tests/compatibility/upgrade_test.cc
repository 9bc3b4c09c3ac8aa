// An upgrade from the last release, whose programs are in $TENSORBROKER_RELEASED. Its tbctl stands
// for any program on its library.

#include <cstdlib>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "proto/wire.h"
#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

std::string Released(const std::string& program) {
  const char* const folder = std::getenv("TENSORBROKER_RELEASED");
  if (folder == nullptr) throw std::runtime_error("run scripts/check-release upgrade");
  return absl::StrCat(folder, "/", program);
}

Process ReleasedTbctl(Args args) {
  args.insert(args.begin(), {Released("tbctl"), "--timeout", "60"});
  return Process(args);
}

class UpgradeTest : public DaemonTest {
 protected:
  UpgradeTest() : DaemonTest({.store_size = 1024, .program = Released("tensorbrokerd")}) {
    std::ofstream(payload_) << "12345678";
  }

  void ExpectRefusal(const absl::Status& status) const {
    EXPECT_ERROR(status, kFailedPrecondition, " " + released_ + " ");
    EXPECT_ERROR(status, kFailedPrecondition, " " + wire::OwnVersions().release() + " ");
  }

  const std::string payload_ = daemon_.Scratch("payload");
  const std::string released_ = daemon_.Stats().release();
};

TEST_F(UpgradeTest, KeepsNamesAndRunningProgramsAndRefusesNewCallsNamingBothReleases) {
  ExpectRefusal(Client::Connect().status());
  ASSERT_EQ(ReleasedTbctl({"put", "weights", payload_}).Wait(), 0);
  Process publisher = ReleasedTbctl({"pub", "s", payload_, "--fps", "2000", "--subscribers", "1",
                                     "--allow-lossless", "--stall-timeout", "600"});
  Process subscriber = ReleasedTbctl({"sub", "s", "--delivery", "lossless"});
  int frames = 0;
  const auto expect_frames = [&] {
    for (const int last = frames + 3000; frames < last;) {
      ASSERT_THAT(subscriber.ReadLine(), testing::StartsWith(absl::StrCat(++frames, " ")));
    }
  };
  expect_frames();
  const uint64_t buffers = daemon_.Stats().buffers();

  daemon_.set_program(ProgramPath("tensorbrokerd"));
  for (const int signal : {SIGTERM, SIGKILL}) {
    daemon_.Kill(signal);
    daemon_.Start();
    expect_frames();
    EXPECT_EQ(daemon_.Stats().buffers(), buffers);
  }
  const Client client = Connect();
  EXPECT_EQ(StampOf(Must(client.Open("weights"))), 0x3837363534333231);
  EXPECT_OK(client.CreateStream("s", {.layout = LayoutOf(Bytes(8))}));
  Process late({Released("tbctl"), "get", "weights", "-"}, {.merge_stderr = true});
  ExpectRefusal(absl::FailedPreconditionError(late.ReadAll()));

  publisher.Kill();
  subscriber.Kill();
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().buffers() == 1; }));
}

}  // namespace
}  // namespace tensorbroker::test
