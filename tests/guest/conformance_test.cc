// What every kind of memory must do.

#include <sys/mman.h>

#include <algorithm>
#include <set>

#include "tests/guest/devices.h"

namespace tensorbroker::test {
namespace {

struct Kind {
  std::string label;
  std::string name;
  const char* needs;
  FdType type;
};

void PrintTo(const Kind& kind, std::ostream* out) { *out << kind.label; }

class ConformanceTest : public DeviceTest, public testing::WithParamInterface<Kind> {
 protected:
  ConformanceTest() : DeviceTest(R"(budget_mib: 16 memory { kind: "cuda" budget_mib: 16 })") {}
  void SetUp() override { SKIP_WITHOUT(GetParam().needs); }

  absl::StatusOr<Tensor> Create(int64_t bytes) const {
    return client_.CreateTensor(Bytes(bytes), {.memory = {GetParam().name}});
  }
  Publisher CreateStream() const {
    return Must(client_.CreateStream("s", {.layout = LayoutOf(Bytes(8192)),
                                           .depth = 1,
                                           .loans = 1,
                                           .slots = 4,
                                           .memory = {GetParam().name}}));
  }
};

TB_ROLE(RestampName) {
  const Tensor tensor = Must(Connect().Open("t", {.access = Access::kReadWrite}));
  Stamp(tensor, StampOf(tensor) + 1);
}

TB_ROLE(DieWithALoan) {
  Publisher publisher = Must(Connect().CreateStream(
      "s", {.layout = LayoutOf(Bytes(8192)), .depth = 1, .loans = 1, .slots = 4, .memory = args}));
  Listen();
  PublishStamped(publisher, 1);
  const Loan loan = Must(publisher.Acquire());
  Say(std::to_string(Must(loan.shared_buffer()).id()));
  Listen();
}

TEST_P(ConformanceTest, IsZeroedSharedAndOutlivesTheDaemon) {
  const Tensor tensor = Must(Create(100000));
  EXPECT_EQ(tensor.memory(), GetParam().name);
  std::vector<char> bytes(100000, 1);
  Must(tensor.CopyTo(bytes.data(), bytes.size()));
  EXPECT_EQ(std::ranges::count(bytes, 0), 100000);
  Stamp(tensor, 7);
  Must(tensor.Bind("t"));
  Restart();
  EXPECT_EQ(Spawn("RestampName").Wait(), 0);
  EXPECT_EQ(StampOf(tensor), 8);

  const Tensor reader = Must(client_.Open("t"));
  EXPECT_ERROR(reader.Map(MapMode::kWrite), kPermissionDenied, "read-only");
  EXPECT_ERROR(reader.Export(MapMode::kWrite), kPermissionDenied, "read-only");
  const ExportedTensor exported = Must(Must(reader.Slice(0, 16, 64, 2)).Export(MapMode::kRead));
  EXPECT_EQ(std::pair(exported.offset, exported.strides[0]), std::pair(16UL, 2L));
  EXPECT_EQ(exported.buffer.type(), GetParam().type);
  EXPECT_EQ(exported.buffer.vulkan() != nullptr, GetParam().type == FdType::kVulkanOpaque);
  EXPECT_EQ(InodeOf(exported.fd), InodeOf(Must(tensor.Export(MapMode::kWrite)).fd));

  EXPECT_OK(Create(0));
  EXPECT_ERROR(Create(16 << 20), kResourceExhausted, "budget");
}

TEST_P(ConformanceTest, StreamsWithEachSlotImportedIntoADeviceOnce) {
  std::vector<std::weak_ptr<uint64_t>> imports;
  {
    Publisher publisher = CreateStream();
    Subscriber subscriber = Must(client_.Subscribe("s"));
    PublishStamped(publisher, 1);
    const Frame held = Must(subscriber.Receive(kPatience));
    for (uint64_t stamp = 2; stamp < 40; ++stamp) {
      PublishStamped(publisher, stamp);
      const Frame frame = Must(subscriber.Receive(kPatience));
      EXPECT_EQ(StampOf(frame), stamp);
      const SharedBuffer buffer = Must(frame.shared_buffer());
      const auto import = [&]() -> absl::StatusOr<std::shared_ptr<uint64_t>> {
        auto made = std::make_shared<uint64_t>(InodeOf(Must(buffer.fd())));
        imports.push_back(made);
        return made;
      };
      EXPECT_EQ(*Must(buffer.Cached<uint64_t>(this, import)), InodeOf(Must(buffer.fd())));
    }
    EXPECT_EQ(StampOf(held), 1);
    EXPECT_LE(imports.size(), 3);
  }
  // The library's own thread may have the pool for a moment longer.
  EXPECT_TRUE(
      Eventually([&] { return std::ranges::all_of(imports, &std::weak_ptr<uint64_t>::expired); }));
}

TEST_P(ConformanceTest, IsForwardedWithNoCopy) {
  Publisher camera = Must(client_.CreateStream(
      "s", {.layout = LayoutOf(Bytes(128 << 10)), .depth = 1, .memory = {GetParam().name}}));
  Subscriber frames = Must(client_.Subscribe("s"));
  Publisher gate = Must(client_.CreateStream("gate"));
  Subscriber reader = Must(client_.Subscribe("gate"));
  Tensor held;
  for (uint64_t stamp = 1; stamp < 20; ++stamp) {
    PublishStamped(camera, stamp);
    const Frame frame = Must(frames.Receive(kPatience));
    Must(gate.Forward(frame));
    const Frame arrived = Must(reader.Receive(kPatience));
    EXPECT_EQ(arrived.memory(), GetParam().name);
    EXPECT_EQ(Must(arrived.shared_buffer()).id(), Must(frame.shared_buffer()).id());
    EXPECT_EQ(StampOf(arrived), stamp);
    if (!held) held = Must(arrived.tensor());
  }
  EXPECT_EQ(StampOf(held), 1);
}

TEST_P(ConformanceTest, TakeoverReplacesOnlyADevicesSlotThatWasOnLoan) {
  Process first = Spawn("DieWithALoan", {GetParam().name});
  Subscriber subscriber = Must(client_.Subscribe("s", {.wait = kPatience}));
  first.WriteLine("publish");
  const uint64_t on_loan = std::stoull(first.ReadLine());
  const Frame held = Must(subscriber.Receive(kPatience));
  const auto buffers = [this] {
    std::set<uint64_t> ids;
    const v1::ListBuffersResponse list = daemon_.Buffers();
    for (const v1::BufferInfo& buffer : list.buffers()) ids.insert(buffer.id());
    return ids;
  };
  const std::set<uint64_t> before = buffers();
  first.Kill();
  Publisher second = CreateStream();
  std::set<uint64_t> fresh;
  bool reused = false;
  for (uint64_t stamp = 2; stamp < 20; ++stamp) {
    PublishStamped(second, stamp);
    const Frame frame = Must(subscriber.Receive(kPatience));
    EXPECT_EQ(StampOf(frame), stamp);
    const uint64_t id = Must(frame.shared_buffer()).id();
    if (!before.contains(id)) fresh.insert(id);
    reused |= id == on_loan;
  }
  EXPECT_EQ(reused, GetParam().type == FdType::kMemfd);
  EXPECT_EQ(fresh.size(), reused ? 0 : 1);
  EXPECT_EQ(StampOf(held), 1);
}

TEST_P(ConformanceTest, TbctlPutsAndGetsAFile) {
  const std::string script = R"sh(set -e; PATH=$1:$PATH; cd "$2"; seq 5000 >in
    tbctl --timeout 60 put --memory "$3" t in; tbctl --timeout 60 get t out; cmp in out
    tbctl --timeout 60 ls --json | grep -F "\"memory\":\"$3\""
    tbctl --timeout 60 doctor | grep -E "^$3 +ok +(warning: .* on llvmpipe|allocated)" | grep -v ' ok  *allocated.*llvmpipe')sh";
  Process shell(
      {"bash", "-c", script, "bash", ProgramPath(""), daemon_.Scratch(""), GetParam().name});
  const std::string output = shell.ReadAll();
  EXPECT_EQ(shell.Wait(), 0) << output;
}

const Kind kKinds[] = {
    {"Shm", "shm", "/dev/null", FdType::kMemfd},
#ifdef TENSORBROKER_VULKAN
    {"Vulkan", "vulkan", "/dev/null", FdType::kVulkanOpaque},
#endif
    {"Cuda", "cuda", "/dev/null", FdType::kCuda},
    {"DmaBufHeap", "heap:system", kSystemHeap, FdType::kDmaBuf},
    {"DmaBufUdmabuf", "udmabuf", "/dev/udmabuf", FdType::kDmaBuf},
};
INSTANTIATE_TEST_SUITE_P(Each, ConformanceTest, testing::ValuesIn(kKinds),
                         testing::PrintToStringParamName());

class PlacementTest : public DeviceTest {
 protected:
  PlacementTest()
      : DeviceTest(R"(placement { device: "mla:1" target_flags: 4 memory: "heap:bank,4" }
                      placement { device: "mla" memory: ["heap:absent", "shm"] }
                      placement { memory_flags: 2 memory: "heap:uncached" })") {}
};

TEST_F(PlacementTest, FirstRuleDecidesAndAMissingKindIsAnError) {
  const Tensor source = Must(client_.CreateTensor(Bytes(64)));
  Stamp(source, 3);
  constexpr Device kMla = {DeviceType::kMla, 1};
  EXPECT_ERROR(source.CloneTo({.device = kMla, .target_flags = 4}), kFailedPrecondition,
               "there is no /dev/dma_heap/bank,4");
  EXPECT_ERROR(source.CloneTo({.memory_flags = kMemoryUncached | kMemoryReadOnly}),
               kFailedPrecondition, "/dev/dma_heap/uncached");
  const Tensor moved = Must(source.CloneTo({.device = kMla, .memory_flags = kMemoryUncached}));
  EXPECT_EQ(std::tuple(moved.memory(), moved.buffer().device, StampOf(moved)),
            std::tuple("shm", kMla, 3));
  for (const char* kind : {"heap:", "heap:../null", "heap:..", "cuda:x", "imported:memfd"}) {
    EXPECT_ERROR(client_.CreateTensor(Bytes(1), {.memory = {kind}}), kInvalidArgument, "heap:NAME");
  }
}

}  // namespace
}  // namespace tensorbroker::test
