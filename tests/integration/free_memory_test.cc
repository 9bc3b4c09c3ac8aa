// The daemon refuses what would get it or another process killed, and says who has the memory.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <future>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

constexpr int64_t kOneMib = 1 << 20;

LayoutSpec ManyTinyTensors(int count) {
  LayoutSpec spec;
  for (int index = 0; index < count; ++index) {
    spec.tensors.push_back(Bytes(1));
    spec.tensors.back().name = absl::StrCat("model.layers.", index, ".mlp.down_proj.weight");
  }
  return spec;
}

// Keeps what `make` gives until it is refused, and gives that refusal.
template <typename Make>
absl::Status FillWith(Make make) {
  std::vector<typename decltype(make())::value_type> kept;
  while (true) {
    auto made = make();
    if (!made.ok()) return made.status();
    kept.push_back(*std::move(made));
  }
}

TEST(FreeMemoryTest, ABufferMustLeaveSomeAndWhatExistsCanStillBeUsed) {
  TestDaemon daemon({.store_size = 128});
  const Client client = Connect();
  Must(Must(client.CreateTensor(Bytes(kOneMib))).Bind("weights"));
  const Publisher publisher = Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(8))}));
  daemon.Kill();
  std::ofstream(daemon.Scratch("config")) << "keep_free_mib: 1073741824";
  daemon.Start();
  EXPECT_ERROR(client.CreateTensor(Bytes(8)), kResourceExhausted, "keep_free_mib");
  EXPECT_ERROR(client.CreateStream("t", {.layout = LayoutOf(Bytes(8))}), kResourceExhausted,
               "1.0 MiB in name \"weights\"");
  EXPECT_OK(Must(Connect().Open("weights")).Share());
  EXPECT_OK(client.Subscribe("s"));
}

class SmallBudgetTest : public DaemonTest {
 protected:
  SmallBudgetTest()
      : DaemonTest({.config = "budget_mib: 16 user { name: '61002' limits { budget_mib: 1 } }"}) {}
};

TB_ROLE(AskForTooMuch) {
  const Client client = Connect();
  const Tensor own = Must(client.CreateTensor(Bytes(4096)));
  Say(std::string(client.CreateTensor(Bytes(std::stoi(args[0]) * kOneMib)).status().message()));
}

TEST_F(SmallBudgetTest, ItsErrorNamesTheLargestHoldersButNoNameThatIsHidden) {
  const Client client = Must(Client::Connect({.name = "planner"}));
  Must(Must(client.CreateTensor(Bytes(4 * kOneMib))).Bind("weights"));
  const Tensor opened = Must(client.Open("weights"));
  const Publisher camera =
      Must(client.CreateStream("camera", {.layout = LayoutOf(Bytes(kOneMib / 2)), .slots = 10}));
  const Tensor own = Must(client.CreateTensor(Bytes(2 * kOneMib)));
  const Tensor small = Must(Connect().CreateTensor(Bytes(8)));
  EXPECT_ERROR(client.CreateTensor(Bytes(8 * kOneMib)), kResourceExhausted,
               "the largest holders have 5.0 MiB in stream \"camera\", 4.0 MiB in name "
               "\"weights\", 2.0 MiB in "
               "program \"planner\" (pid ");
  SKIP_UNLESS_ROOT();
  EXPECT_THAT(Spawn("AskForTooMuch", {"8"}, {.uid = 61001}).ReadLine(),
              testing::HasSubstr("5.0 MiB in streams of uid 0, 4.0 MiB in names of uid 0"));
  EXPECT_THAT(Spawn("AskForTooMuch", {"2"}, {.uid = 61002}).ReadLine(),
              testing::ContainsRegex(
                  "each_user.budget_mib.*the largest holders have [0-9.]+ KiB in program"));
}

TEST_F(SmallBudgetTest, LargeLayoutsCountAgainstItUntilTheyGo) {
  const Client client = Connect();
  const LayoutSpec model = ManyTinyTensors(4000);
  const TensorSet first = Must(client.CreateSet(model));
  const uint64_t charged = daemon_.Stats().charged_bytes();
  EXPECT_GT(charged, first.layout().total_bytes() + kOneMib);
  EXPECT_ERROR(FillWith([&] { return client.CreateSet(model); }), kResourceExhausted, "budget_mib");
  EXPECT_TRUE(Eventually([&] { return daemon_.Stats().charged_bytes() == charged; }));

  const Tensor rest =
      Must(client.CreateTensor(Bytes(16 * kOneMib - static_cast<int64_t>(charged))));
  EXPECT_OK(first.Bind("needs no second copy"));
}

TEST_F(SmallBudgetTest, ARequestIsSizedBeforeItIsParsed) {
  v1::Layout layout;
  for (int count = 0; count < 600'000; ++count) layout.add_buffers();
  EXPECT_ERROR(RawClient().Allocate(1, layout), kInvalidArgument, "the limit is 128.0 MiB");
}

// A memory cgroup inside this process's own, of either version.
class MemoryCgroup {
 public:
  explicit MemoryCgroup(int64_t limit) {
    std::ifstream memberships("/proc/self/cgroup");
    for (std::string line; folder_.empty() && std::getline(memberships, line);) {
      const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
      if (fields[1] != "memory" && !fields[1].empty()) continue;
      const std::string folder =
          absl::StrCat("/sys/fs/cgroup/", fields[1], fields[2], "/tensorbroker-", getpid());
      if (mkdir(folder.c_str(), 0755) != 0) continue;
      const std::string file =
          folder + (fields[1].empty() ? "/memory.max" : "/memory.limit_in_bytes");
      if (std::filesystem::exists(file) && std::ofstream(file) << limit << std::flush) {
        folder_ = folder;
      } else {
        rmdir(folder.c_str());
      }
    }
  }
  ~MemoryCgroup() { rmdir(folder_.c_str()); }

  bool exists() const { return !folder_.empty(); }

  // For a child to run before exec.
  std::function<void()> Joiner() const {
    return [procs = folder_ + "/cgroup.procs"] {
      if (write(open(procs.c_str(), O_WRONLY | O_CLOEXEC), "0", 1) != 1) _exit(99);
    };
  }

 private:
  std::string folder_;
};

class CgroupTest : public testing::Test {
 protected:
  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "a sanitizer multiplies the daemon's own memory";
    if (!cgroup_.exists()) GTEST_SKIP() << "this needs root, and a memory cgroup to divide";
    daemon_.emplace(DaemonOptions{.store_size = 10000, .set_up = cgroup_.Joiner()});
  }

  MemoryCgroup cgroup_{128 * kOneMib};
  std::optional<TestDaemon> daemon_;
};

TB_ROLE(Bystander) {
  const std::vector<char> memory(72 * kOneMib, 1);
  Say("full");
  Listen();
  Say(absl::StrCat(std::ranges::count(memory, 1) / kOneMib));
}

TEST_F(CgroupTest, WhatANeighbourHasIsNotAllocatedToo) {
  Process bystander = Spawn("Bystander", {}, {.set_up = cgroup_.Joiner()});
  ASSERT_EQ(bystander.ReadLine(), "full");
  std::vector<std::future<absl::Status>> fillers(4);
  for (auto& filler : fillers) {
    filler = std::async(std::launch::async, [client = Connect()] {
      return FillWith([&] { return client.CreateTensor(Bytes(8 * kOneMib)); });
    });
  }
  for (auto& filler : fillers) EXPECT_ERROR(filler.get(), kResourceExhausted, "cgroup limit");
  bystander.WriteLine("");
  EXPECT_EQ(bystander.ReadLine(), "72");
}

TEST_F(CgroupTest, MemoryThatWasJustReleasedCanBeHadAgain) {
  const Client client = Connect();
  for (int round = 0; round < 10; ++round) ASSERT_OK(client.CreateTensor(Bytes(80 * kOneMib)));
}

TEST_F(CgroupTest, LayoutsAreRefusedBeforeTheDaemonIsKilledAndItCanRestart) {
  const Client client = Connect();
  const Tensor most = Must(client.CreateTensor(Bytes(64 * kOneMib)));
  const LayoutSpec model = ManyTinyTensors(4000);
  std::vector<TensorSet> sets;
  absl::StatusOr<TensorSet> next;
  while ((next = client.CreateSet(model)).ok()) sets.push_back(*next);
  EXPECT_ERROR(next, kResourceExhausted, "");
  ASSERT_FALSE(sets.empty());
  daemon_->Kill();
  daemon_->Start();
  EXPECT_EQ(daemon_->Stats().buffers(), 1 + sets.size());
}

}  // namespace
}  // namespace tensorbroker::test
