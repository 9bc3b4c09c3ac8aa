// The daemon's GPU helper: when it lives, what it keeps, and what follows its failures.

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tests/cuda/gpu.h"
#include "tests/guest/devices.h"

namespace tensorbroker::test {
namespace {

using testing::HasSubstr;
using testing::Not;

std::string ProcFile(const std::string& pid, const char* name) {
  std::ostringstream text;
  text << std::ifstream(absl::StrCat("/proc/", pid, "/", name)).rdbuf();
  return text.str();
}

class GpuHelperTest : public DeviceTest {
 protected:
  absl::StatusOr<Tensor> OnGpu() const {
    return client_.CreateTensor(Bytes(8), {.memory = {"cuda"}});
  }

  // The daemon's children, and any that it has failed to reap.
  std::vector<pid_t> Helpers() const {
    std::vector<pid_t> pids;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
      const std::string pid = entry.path().filename();
      if (absl::StrContains(ProcFile(pid, "status"), absl::StrCat("PPid:\t", daemon_.pid(), "\n")))
        pids.push_back(std::stoi(pid));
    }
    return pids;
  }

  bool HelpersEnd() const {
    return Eventually([this] { return Helpers().empty(); });
  }
};

TEST_F(GpuHelperTest, TheDoctorLeavesNoDriverInTheDaemonAndNoHelper) {
  EXPECT_THAT(AskTheDoctor(), testing::ContainsRegex("\ncuda +ok"));
  const std::string maps = ProcFile(std::to_string(daemon_.pid()), "maps");
  EXPECT_THAT(maps, HasSubstr("tensorbrokerd"));
  EXPECT_THAT(maps, Not(HasSubstr("libcuda")));
  EXPECT_THAT(maps, Not(HasSubstr("libvulkan")));
  EXPECT_TRUE(HelpersEnd());
  EXPECT_OK(OnGpu());
}

TEST_F(GpuHelperTest, AnIdleOneGivesUpItsContextAndKeepsTheDriverOpenForItsMemory) {
  SKIP_ON_A_REAL_GPU();
  const Tensor tensor = Must(OnGpu());
  const std::vector<pid_t> first = Helpers();
  ASSERT_EQ(first.size(), 1);
  EXPECT_TRUE(Eventually([&] {
    return std::ranges::none_of(OpenFiles(first[0]), [](const std::string& file) {
      return absl::StrContains(file, "cuda-context");
    });
  }));
  EXPECT_OK(OnGpu());
  EXPECT_EQ(Helpers(), first);
}

TEST_F(GpuHelperTest, OneThatIsKilledIsReplacedAndNoneOutlivesTheDaemon) {
  const Tensor tensor = Must(OnGpu());
  kill(Helpers().at(0), SIGKILL);
  EXPECT_TRUE(HelpersEnd());
  const Tensor second = Must(OnGpu());
  const std::string helper = std::to_string(Helpers().at(0));
  Restart();
  EXPECT_TRUE(Eventually([&] { return ProcFile(helper, "maps").empty(); }));
}

TEST_F(GpuHelperTest, AFaultThatLastsFailsOnlyOneAllocation) {
  SKIP_ON_A_REAL_GPU();
  const std::string trigger = daemon_.Scratch("fault");
  const ScopedVariable faults("CUDA_STAND_IN_FAULT_IF", trigger);
  Restart();
  std::ofstream(trigger).put('x');
  EXPECT_ERROR(OnGpu(), kFailedPrecondition, "ILLEGAL_ADDRESS");
  std::filesystem::remove(trigger);
  EXPECT_OK(OnGpu());
}

TB_ROLE(WriteWeights) {
  const Tensor tensor = Must(Connect().CreateTensor(Bytes(8), {.memory = {"cuda"}}));
  Must(tensor.CopyFrom("weights!", 8));
  Must(tensor.Bind("t"));
}

TB_ROLE(ReadWeights) {
  std::string text(8, ' ');
  Must(Must(Connect().Open("t")).CopyTo(text.data(), text.size()));
  Say(text);
}

// On a GPU it can fail only if persistence is off and no other program has the GPU open.
TEST_F(GpuHelperTest, MemoryOutlivesEveryProcessThatHadTheGpuOpen) {
  if (HasRealGpu() && absl::StrContains(ProcFile("self", "maps"), "libcuda"))
    GTEST_SKIP() << "an earlier test has opened the GPU in this process; run this one alone";
  EXPECT_EQ(Spawn("WriteWeights").Wait(), 0);
  const std::string helper = std::to_string(Helpers().at(0));
  daemon_.Kill();
  EXPECT_TRUE(Eventually([&] { return ProcFile(helper, "maps").empty(); }));
  daemon_.Start();
  EXPECT_EQ(Spawn("ReadWeights").ReadLine(), "weights!");
}

}  // namespace
}  // namespace tensorbroker::test
