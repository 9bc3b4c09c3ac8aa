// Cache syncs and fences.

#include <linux/dma-buf.h>
#include <sys/syscall.h>

#include <future>
#include <set>
#include <thread>

#include "shm/os/dma_buf.h"
#include "shm/os/region.h"
#include "tests/guest/devices.h"

namespace tensorbroker::test {
namespace {

constexpr absl::Duration kBriefly = absl::Milliseconds(20);

class DmaBufSyncTest : public DeviceTest {
 protected:
  void SetUp() override {
    SKIP_WITHOUT(kSystemHeap);
    SKIP_WITHOUT("/sys/devices/platform/vgem/drm/card0");
    TakeSyncs();
  }

  Publisher Create(const char* kind = "heap:system", uint32_t slots = 3) const {
    return Must(client_.CreateStream(kind, {.layout = LayoutOf(Bytes(4096)),
                                            .depth = 1,
                                            .loans = 1,
                                            .slots = slots,
                                            .memory = {kind}}));
  }
  Subscriber Join(const char* kind = "heap:system") const {
    return Must(client_.Subscribe(kind, {.max_held = 1}));
  }

  // After 50 ms, does what a device would, and signals.
  static std::future<void> FinishLate(const Fence& fence, const std::function<void()>& work) {
    return std::async(std::launch::async, [&fence, work] {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      work();
      fence.Signal();
    });
  }

  static std::set<uint32_t> PublishSome(Publisher& publisher) {
    std::set<uint32_t> slots;
    for (int count = 0; count < 12; ++count) {
      Loan loan = Must(publisher.Acquire());
      slots.insert(loan.slot());
      Must(publisher.Publish(std::move(loan)));
    }
    return slots;
  }
};

TEST_F(DmaBufSyncTest, CopyOnWriteIsACopyAndALoanWithAnArrayIsNotPublished) {
  Publisher publisher = Create();
  Subscriber subscriber = Join();
  Loan loan = Must(publisher.Acquire());
  Stamp(loan, 7);
  Mapping array = Must(loan.Map(MapMode::kReadWrite));
  ASSERT_OK(array.KeepForArray());
  EXPECT_ERROR(publisher.Publish(std::move(loan)), kFailedPrecondition, "drop its arrays");
  array = {};
  ASSERT_OK(publisher.Publish(std::move(loan)));  // NOLINT(bugprone-use-after-move)

  const Frame frame = Must(subscriber.Receive(kPatience));
  const TensorMapping own = Must(Must(frame.tensor()).MapCopyOnWrite());
  EXPECT_EQ(std::exchange(own.bytes().front(), std::byte{1}), std::byte{7});
  EXPECT_EQ(StampOf(frame), 7);
}

TEST_F(DmaBufSyncTest, EachAccessHasOneStartAndOneEnd) {
  const Tensor tensor = Must(client_.CreateTensor(Bytes(4096), {.memory = {"heap:system"}}));
  const Tensor other = Must(client_.CreateTensor(Bytes(4096), {.memory = {"udmabuf"}}));
  EXPECT_OK(tensor.Export(MapMode::kWrite));
  EXPECT_EQ(TakeSyncs(), "");
  Stamp(tensor, 1);
  EXPECT_OK(other.CopyFrom(tensor));
  EXPECT_EQ(TakeSyncs(), "()(())");
  EXPECT_FALSE(Must(tensor.Map(MapMode::kRead)).data<const float>().ok());
  EXPECT_EQ(TakeSyncs(), "()");

  FailNext(DMA_BUF_IOCTL_SYNC, EIO);
  EXPECT_THAT(tensor.Map(MapMode::kRead).status().ToString(), testing::HasSubstr("IOCTL_SYNC"));
  EXPECT_EQ(TakeSyncs(), "");
  {
    FailNext(DMA_BUF_IOCTL_SYNC, EINTR);
    Mapping mapping = Must(tensor.Map(MapMode::kWrite));
    FailNext(DMA_BUF_IOCTL_SYNC, EIO);
    EXPECT_FALSE(mapping.Unmap().ok());
  }
  EXPECT_EQ(TakeSyncs(), "(");

  Publisher publisher = Create();
  Subscriber subscriber = Join();
  PublishSome(publisher);
  Must(subscriber.Receive(kPatience));
  EXPECT_EQ(TakeSyncs(), "");
  Loan loan = Must(publisher.Acquire());
  Mapping open = Must(loan.Map(MapMode::kWrite));
  Must(publisher.Publish(std::move(loan)));
  EXPECT_EQ(TakeSyncs(), "()");
  EXPECT_OK(open.Unmap());
  EXPECT_EQ(TakeSyncs(), "");
  PublishStamped(publisher, 2);
  EXPECT_EQ(StampOf(Must(subscriber.Receive(kPatience))), 2);
  EXPECT_EQ(TakeSyncs(), "()()");
}

TEST_F(DmaBufSyncTest, MappingsThatOverlapShareOneStartAndOneEnd) {
  const Tensor tensor = Must(client_.CreateTensor(Bytes(4096), {.memory = {"heap:system"}}));
  const Tensor again = Must(client_.Redeem(Must(tensor.Share())));
  TensorMapping writing = Must(tensor.Map(MapMode::kWrite));
  TensorMapping reading = Must(again.Map(MapMode::kRead));
  Stamp(tensor, 1);
  EXPECT_OK(writing.Unmap());
  EXPECT_EQ(TakeSyncs(), "(");
  EXPECT_OK(tensor.Export(MapMode::kRead));  // The device must see what was written.
  EXPECT_EQ(TakeSyncs(), ")(");
  EXPECT_OK(reading.Unmap());
  EXPECT_EQ(TakeSyncs(), ")");

  Publisher publisher = Create();
  Loan loan = Must(publisher.Acquire());
  const Mapping preview = Must(loan.Map(MapMode::kRead));
  Stamp(loan, 2);
  Must(publisher.Publish(std::move(loan)));
  EXPECT_EQ(TakeSyncs(), "()(");
}

TEST_F(DmaBufSyncTest, AFrameIsNotReadBeforeItsFence) {
  // The last is as before Linux 6.0.
  for (const char* kind : {"heap:system", "shm", "udmabuf"}) {
    Publisher publisher = Create(kind);
    Subscriber subscriber = Join(kind);
    Loan loan = Must(publisher.Acquire());
    EXPECT_ERROR(publisher.Publish(std::move(loan), {.ready_fence = 0}), kInvalidArgument,
                 "sync_file");
    // NOLINTNEXTLINE(bugprone-use-after-move): after an error the loan is still the caller's.
    std::byte* const device = Must(Must(loan.shared_buffer()).address());
    const Fence fence;
    const auto late = FinishLate(fence, [device] { *device = std::byte{42}; });
    if (kind == std::string("udmabuf")) FailNext(kImportSyncFile, ENOTTY);
    Must(publisher.Publish(std::move(loan), {.ready_fence = fence.fd(), .timeout = kPatience}));
    const Frame frame = Must(subscriber.Receive(kPatience));
    EXPECT_EQ(*Must(frame.Map(MapMode::kRead)).data(), std::byte{42}) << kind;
    late.wait();
  }
}

TEST_F(DmaBufSyncTest, AWritersFailedFenceIsReportedOnlyWhereItIsWaitedFor) {
  const Fence fence;
  fence.SignalAnError();

  Publisher waits = Create("shm");
  Subscriber subscriber = Join("shm");
  Loan loan = Must(waits.Acquire());
  EXPECT_ERROR(waits.Publish(std::move(loan), {.ready_fence = fence.fd()}), kDataLoss, "fence");
  EXPECT_EQ(subscriber.stats().pending, 0);
  // NOLINTNEXTLINE(bugprone-use-after-move): after an error the loan is still the caller's.
  EXPECT_EQ(Must(waits.Publish(std::move(loan))), 1);
  EXPECT_OK(Must(subscriber.Receive(kPatience)).ReleaseAfter(fence.fd()));  // A reader's.

  Publisher attaches = Create();
  subscriber = Join();
  EXPECT_OK(attaches.Publish(Must(attaches.Acquire()), {.ready_fence = fence.fd()}));
  EXPECT_OK(Must(subscriber.Receive(kPatience)).Map(MapMode::kRead));
}

TEST_F(DmaBufSyncTest, WaitsForAFenceHaveDeadlines) {
  Publisher publisher = Create();
  const Client hasty = Must(Client::Connect({.timeout = absl::Seconds(4)}));
  Subscriber subscriber = Must(hasty.Subscribe("heap:system", {.max_held = 1}));
  const Fence fence;
  for (int slot = 0; slot < 3; ++slot) {
    Must(publisher.Publish(Must(publisher.Acquire()), {.ready_fence = fence.fd()}));
  }
  EXPECT_ERROR(publisher.Acquire(kBriefly), kDeadlineExceeded, "each of the free slots");
  const Tensor tensor = Must(Must(subscriber.Receive(kPatience)).tensor());
  const UniqueFd exported(Must(Must(tensor.shared_buffer()).ExportFence(MapMode::kRead)));
  EXPECT_ERROR(AwaitFence(exported.get(), Deadline::At(0)), kDeadlineExceeded, "");
  auto exporting = std::async(std::launch::async, [&] { return tensor.Export(MapMode::kRead); });
  EXPECT_ERROR(tensor.Map(MapMode::kRead), kDeadlineExceeded, "fence");
  EXPECT_ERROR(exporting.get(), kDeadlineExceeded, "fence");
  EXPECT_EQ(TakeSyncs(), "");
  const auto late = FinishLate(fence, [] {});
  EXPECT_OK(publisher.Acquire(kPatience));
  EXPECT_OK(AwaitFence(exported.get(), Deadline::After(kPatience)));
  late.wait();
}

TEST_F(DmaBufSyncTest, AFrameReleasedWithAFenceStaysClaimed) {
  Publisher publisher = Create();
  Subscriber subscriber = Join();
  PublishStamped(publisher, 1);
  const Fence fence;
  Frame frame = Must(subscriber.Receive(kPatience));
  EXPECT_OK(frame.ReleaseAfter(fence.fd()));
  EXPECT_FALSE(frame);
  EXPECT_EQ(frame.sequence(), 0);
  EXPECT_EQ(PublishSome(publisher).size(), 2);
  EXPECT_ERROR(subscriber.Receive(kBriefly), kResourceExhausted, "max_held");
  const auto late = FinishLate(fence, [] {});
  EXPECT_EQ(Must(subscriber.Receive(kPatience)).sequence(), 13);
  EXPECT_EQ(PublishSome(publisher).size(), 3);
  late.wait();
}

// It takes the fence's descriptor from the test, which stands for the device.
TB_ROLE(ReleaseWithAFence) {
  Subscriber subscriber = Must(Connect().Subscribe("heap:system", {.max_held = 1}));
  Say("subscribed");
  const long test = syscall(SYS_pidfd_open, getppid(), 0);
  const auto fence = static_cast<int>(syscall(__NR_pidfd_getfd, test, std::stoi(Listen()), 0));
  Must(Must(subscriber.Receive(kPatience)).ReleaseAfter(fence));
  Say("released");
  Listen();
}

TEST_F(DmaBufSyncTest, AFenceOutlivesTheSubscriberThatSetIt) {
  Publisher publisher = Create();
  Process subscriber = Spawn("ReleaseWithAFence");
  ASSERT_EQ(subscriber.ReadLine(), "subscribed");
  const Fence fence;  // Only now, or a slow start would use up its 10 s.
  subscriber.WriteLine(std::to_string(fence.fd()));
  Loan loan = Must(publisher.Acquire());
  const uint32_t slot = loan.slot();
  Must(publisher.Publish(std::move(loan)));
  ASSERT_EQ(subscriber.ReadLine(), "released");
  subscriber.Kill();
  ASSERT_TRUE(Eventually([&] { return publisher.subscriber_count() == 0; }));
  EXPECT_FALSE(PublishSome(publisher).contains(slot));
  fence.Signal();
  EXPECT_TRUE(PublishSome(publisher).contains(slot));
}

TEST_F(DmaBufSyncTest, AKeptDescriptorStaysChargedAndErrorsNameTheCure) {
  const auto create = [](const Client& client, uint64_t bytes, const char* kind) {
    return client.CreateTensor(Bytes(static_cast<int64_t>(bytes)), {.memory = {kind}});
  };
  {
    const UniqueFd kept = Must(Duplicate(
        Must(Must(create(client_, RoundToPages(8192), "heap:system")).Export(MapMode::kRead)).fd));
    ASSERT_TRUE(Eventually([this] { return daemon_.Stats().buffers() == 0; }));
    EXPECT_EQ(daemon_.Stats().lingering_bytes(), RoundToPages(8192));
  }
  EXPECT_ERROR(create(client_, (64 << 20) + 1, "udmabuf"), kResourceExhausted, "size_limit_mb");
  EXPECT_ERROR(create(client_, 1, "heap:linux,cma"), kFailedPrecondition, "the heaps are system");
  const TestDaemon unprivileged;
  EXPECT_ERROR(create(Connect(), 1, "udmabuf"), kPermissionDenied, "may not open /dev/udmabuf");
}

}  // namespace
}  // namespace tensorbroker::test
