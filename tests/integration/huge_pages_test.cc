// Huge pages, as the kernel shows them in each process's mappings.

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {
namespace {

constexpr int64_t kHuge = 2 << 20;

// Reads all of a buffer, and gives how much of its mapping the kernel has made of huge pages.
int64_t HugelyMapped(const TensorSet& set) {
  const Mapping mapping = Must(set.Map(MapMode::kRead));
  for (size_t at = 0; at < mapping.size(); at += 4096) {
    std::ignore = static_cast<std::byte>(*static_cast<volatile std::byte*>(mapping.data() + at));
  }
  const std::string start =
      absl::StrCat(absl::Hex(reinterpret_cast<uintptr_t>(mapping.data())), "-");
  std::ifstream smaps("/proc/self/smaps");
  std::string word;
  while (smaps >> word && !word.starts_with(start)) {
  }
  while (smaps >> word && word != "ShmemPmdMapped:") {
  }
  int64_t kibibytes = -1;
  smaps >> kibibytes;
  return kibibytes * 1024;
}

int64_t CommittedBytes(const Tensor& tensor) {
  struct stat file{};
  fstat(Must(tensor.Export(MapMode::kRead)).fd, &file);
  EXPECT_EQ(file.st_blocks * 512, file.st_size);
  return file.st_size;
}

TB_ROLE(OpenHugely) { Say(absl::StrCat(HugelyMapped(Must(Connect().OpenSet(args[0]))))); }

class HugePagesTest : public StreamFixture {
 protected:
  using StreamFixture::StreamFixture;

  void SetUp() override {
    const v1::Stats stats = daemon_.Stats();
    if (stats.huge_page_size() != kHuge) {
      GTEST_SKIP() << "this needs huge pages of 2 MiB; " << stats.no_huge_pages();
    }
  }

  // A busy kernel may be too slow with them, so this tries until the daemon lists `huge` bytes.
  template <typename Make>
  auto WithHugePages(int64_t huge, const Make& make) {
    std::optional<decltype(make())> made;
    EXPECT_TRUE(Eventually([&] {
      made.reset();
      EXPECT_TRUE(daemon_.BecomesEmpty());
      made = make();
      const v1::ListBuffersResponse list = daemon_.Buffers();
      return std::ranges::all_of(list.buffers(), [huge](const v1::BufferInfo& buffer) {
        return std::cmp_equal(buffer.huge_page_bytes(), huge);
      });
    }));
    return *std::move(made);
  }

  Tensor Allocate(int64_t size, int64_t huge) {
    return WithHugePages(huge, [&] { return Must(client_.CreateTensor(Bytes(size))); });
  }

  const Client client_ = Connect();
};

TEST_F(HugePagesTest, AreZeroedSealedAndMappedWholeInEveryProcess) {
  const Tensor tensor = Allocate(3 * kHuge, 3 * kHuge);
  EXPECT_EQ(std::ranges::count(Must(tensor.Map(MapMode::kRead)).bytes(), std::byte{0}), 3 * kHuge);
  EXPECT_EQ(HugelyMapped(tensor.set()), 3 * kHuge);
  EXPECT_EQ(ftruncate(Must(tensor.Export(MapMode::kWrite)).fd, 0), -1);
  Must(tensor.Bind("t"));
  EXPECT_EQ(Spawn("OpenHugely", {"t"}).ReadLine(), absl::StrCat(3 * kHuge));
}

TEST_F(HugePagesTest, ASizeIsRoundedUpOnlyForLessThanAnEighth) {
  struct Case {
    int64_t size, listed, committed, mapped;
  };
  // A ninth of 4 MiB is between 113 and 114 pages.
  constexpr int64_t kLeast = 2 * kHuge - int64_t{113} * 4096;
  for (const auto [size, listed, committed, mapped] :
       {Case{kLeast, kLeast, 2 * kHuge, 2 * kHuge},
        Case{kLeast - 4096, kHuge, kLeast - 4096, kHuge}, Case{kHuge - 1, kHuge - 1, kHuge, kHuge},
        Case{kHuge / 2, 0, kHuge / 2, 0}}) {
    SCOPED_TRACE(size);
    const Tensor tensor = Allocate(size, listed);
    EXPECT_EQ(tensor.buffer().size, size);
    EXPECT_EQ(CommittedBytes(tensor), committed);
    EXPECT_EQ(daemon_.Stats().charged_bytes(), committed);
    EXPECT_EQ(HugelyMapped(tensor.set()), mapped);
  }
}

TEST_F(HugePagesTest, APoolKeepsThemAndTheirChargeThroughHealing) {
  constexpr int64_t kSize = kHuge - 8192;
  Publisher publisher = WithHugePages(kSize, [&] {
    return Must(client_.CreateStream(
        "s", {.layout = LayoutOf(Bytes(kSize)), .depth = 1, .loans = 1, .slots = 4}));
  });
  EXPECT_EQ(HugelyMapped(Must(publisher.Acquire())), kHuge);
  const uint64_t charged = daemon_.Stats().charged_bytes();
  PublishStamped(publisher, 1);

  daemon_.Kill();
  daemon_.Start();
  ASSERT_TRUE(Eventually([&] { return daemon_.Stats().streams() == 1; }));
  EXPECT_EQ(daemon_.Stats().charged_bytes(), charged);
  EXPECT_EQ(daemon_.Streams().streams(0).huge_page_bytes(), 4 * kSize);
  EXPECT_EQ(HugelyMapped(Must(Join().Take(1))), kHuge);
}

class StoredHugePagesTest : public HugePagesTest {
 protected:
  StoredHugePagesTest() : HugePagesTest({.store_size = 100}) {}
};

TEST_F(StoredHugePagesTest, SurviveARestartWithTheirCharge) {
  const Tensor tensor = Allocate(kHuge - 8192, kHuge - 8192);
  daemon_.Kill();
  daemon_.Start();
  EXPECT_EQ(daemon_.Stats().charged_bytes(), kHuge);
  EXPECT_EQ(HugelyMapped(Must(client_.RedeemSet(Must(tensor.Share())))), kHuge);
}

class TightHugePagesTest : public HugePagesTest {
 protected:
  TightHugePagesTest() : HugePagesTest({.config = "budget_mib: 15"}) {}
};

TEST_F(TightHugePagesTest, APoolThatFitsOnlyUnroundedIsNotRounded) {
  constexpr int64_t kSize = 2 * kHuge - int64_t{100} * 4096;
  const Publisher publisher = WithHugePages(kHuge, [&] {
    return Must(client_.CreateStream(
        "s", {.layout = LayoutOf(Bytes(kSize)), .depth = 1, .loans = 1, .slots = 4}));
  });
  EXPECT_LT(daemon_.Stats().charged_bytes(), 4 * kSize + (100 << 10));
}

void ExpectSmallPages(const TestDaemon& daemon) {
  const Tensor tensor = Must(Connect().CreateTensor(Bytes(2 * kHuge - 65536)));
  EXPECT_EQ(CommittedBytes(tensor), 2 * kHuge - 65536);
  EXPECT_EQ(daemon.Stats().charged_bytes(), 2 * kHuge - 65536);
  EXPECT_EQ(daemon.Buffers().buffers(0).huge_page_bytes(), 0);
}

TEST(SmallPagesTest, TheConfigCanAskForThem) {
  const TestDaemon daemon({.config = "huge_pages: false"});
  ExpectSmallPages(daemon);
  const std::string findings = Process({ProgramPath("tbctl"), "doctor"}).ReadAll();
  EXPECT_THAT(findings, testing::ContainsRegex("huge pages +no +.*huge_pages: false"));
}

TEST(SmallPagesTest, AreUsedAndChargedWhenTheKernelRefusesHugeOnes) {
  ExpectSmallPages(TestDaemon({.set_up = [] { prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); }}));
}

TEST_F(HugePagesTest, TbctlSaysWhichPagesWereUsed) {
  const auto says = [](const std::string& command) {
    return Process({ProgramPath("tbctl"), command}).ReadAll();
  };
  for (const auto& [size, huge, pages] : {std::tuple<int64_t, int64_t, const char*>{8, 0, "small"},
                                          {kHuge, kHuge, "huge"},
                                          {kHuge + 8, kHuge, "mixed"}}) {
    const Tensor tensor = Allocate(size, huge);
    EXPECT_THAT(says("ls"), testing::ContainsRegex(absl::StrCat("shm +", pages)));
  }
  EXPECT_TRUE(Eventually([&] {
    return says("doctor").find("shm buffers from 2.0 MiB get them") != std::string::npos;
  }));
}

}  // namespace
}  // namespace tensorbroker::test
