// A client with few descriptors, mappings or threads to spare works, or names the limit.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>

#include "shm/os/region.h"
#include "shm/status_macros.h"
#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

using testing::HasSubstr;

// A first connection, and one of each kind of call.
absl::Status UseTheLibrary() {
  TB_ASSIGN_OR_RETURN(const Client client, Client::Connect({.timeout = absl::Seconds(3)}));
  TB_ASSIGN_OR_RETURN(const Tensor tensor, client.CreateTensor(Bytes(4096)));
  TB_ASSIGN_OR_RETURN(const std::string ticket, tensor.Share());
  TB_ASSIGN_OR_RETURN(const Tensor redeemed, client.Redeem(ticket));
  TB_RETURN_IF_ERROR(redeemed.Export(MapMode::kRead).status());
  TB_ASSIGN_OR_RETURN(Subscriber subscriber, client.Subscribe("s"));
  return client.CreateStream(std::to_string(getpid()), {.layout = LayoutOf(Bytes(64))}).status();
}

void Report(const absl::Status& status) {
  Say(status.ok() || absl::IsResourceExhausted(status) ? status.ToString() : "another error");
}

TB_ROLE(FewDescriptors) {
  const rlimit files{256, 256};
  setrlimit(RLIMIT_NOFILE, &files);
  std::vector<UniqueFd> taken;
  for (int fd = 0; (fd = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;) taken.emplace_back(fd);
  taken.resize(taken.size() - std::stoul(args[0]));
  const absl::Status status = UseTheLibrary();
  taken.clear();
  Report(status);
}

TB_ROLE(FewMappings) {
  const size_t page = RoundToPages(1);
  std::vector<void*> taken;
  taken.reserve(std::stoul(args[1]) + 1000);
  // The kernel would merge neighbours that had the same protection.
  const auto map = [&] {
    const int protection = taken.size() % 2 == 0 ? PROT_NONE : PROT_READ;
    return mmap(nullptr, page, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  };
  for (void* mapping = nullptr; (mapping = map()) != MAP_FAILED;) taken.push_back(mapping);
  const auto free_some = [&](size_t count) {
    for (; count > 0; --count, taken.pop_back()) munmap(taken.back(), page);
  };
  free_some(std::stoul(args[0]));
  const absl::Status status = UseTheLibrary();
  free_some(1000);
  Report(status);
}

TB_ROLE(FewThreads) {
  const rlim_t most = 1 + std::stoul(args[0]);  // This user has no other process.
  const rlimit threads{most, most};
  setrlimit(RLIMIT_NPROC, &threads);
  Report(UseTheLibrary());
}

class ScarcityTest : public DaemonTest {
 protected:
  static constexpr uid_t kLoneUser = 61077;

  void SetUp() override {
    if (kSanitized) GTEST_SKIP() << "a sanitizer aborts when it is short of these itself";
    publisher_ = Must(Connect().CreateStream(
        "s", {.layout = LayoutOf(Bytes(64)), .permissions = {.readers = {.users = {kLoneUser}}}}));
  }

  void TearDown() override {
    publisher_.reset();
    DaemonTest::TearDown();
  }

  // Gives more and more to spare, until the role has enough. Returns that count.
  static int ExpectErrorsUntilEnough(const std::string& role, const std::string& limit,
                                     const std::string& argument = "",
                                     const SpawnOptions& options = {}) {
    for (int spare = 0; spare < 100; ++spare) {
      SCOPED_TRACE(std::to_string(spare) + " to spare");
      Process client = Spawn(role, {std::to_string(spare), argument}, options);
      const std::string outcome = client.ReadLine();
      EXPECT_EQ(client.Wait(), 0);
      if (outcome == "OK") return spare;
      EXPECT_THAT(outcome, HasSubstr(limit));
    }
    ADD_FAILURE() << "it never had enough";
    return 0;
  }

  std::optional<Publisher> publisher_;
};

TEST_F(ScarcityTest, Descriptors) {
  EXPECT_GT(ExpectErrorsUntilEnough("FewDescriptors", "RLIMIT_NOFILE"), 0);
}

TEST_F(ScarcityTest, Mappings) {
  size_t most = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> most;
  if (most > 1 << 20) GTEST_SKIP() << "vm.max_map_count is too high to reach";
  EXPECT_GT(ExpectErrorsUntilEnough("FewMappings", "vm.max_map_count", std::to_string(most)), 0);
}

TEST_F(ScarcityTest, Threads) {
  SKIP_UNLESS_ROOT();  // For a user of its own. Root is also exempt from the limit.
  EXPECT_EQ(ExpectErrorsUntilEnough("FewThreads", "RLIMIT_NPROC", "", {.uid = kLoneUser}), 2);
}

TB_ROLE(CountThreads) {
  const auto count = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto before = count();
  const Client client = Connect();
  const Tensor tensor = Must(client.CreateTensor(Bytes(8)));
  const Subscriber subscriber = Must(client.Subscribe("s"));
  EXPECT_EQ(count() - before, 2);
}

TEST_F(ScarcityTest, AConnectionAddsTwoThreads) { EXPECT_EQ(Spawn("CountThreads").Wait(), 0); }

}  // namespace
}  // namespace tensorbroker::test
