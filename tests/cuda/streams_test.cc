// Frames that kernels write and read, in a GPU's own memory and in registered shared memory.

#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <set>

#include "shm/cuda/device.h"
#include "tests/cuda/gpu.h"
#include "tests/guest/devices.h"

namespace tensorbroker::test {
namespace {

constexpr int64_t kFrameBytes = 64 << 10;

Publisher NewStream(const Client& client, const std::string& memory, bool lossless = false) {
  return Must(client.CreateStream("s", {.layout = LayoutOf(Bytes(kFrameBytes)),
                                        .depth = 1,
                                        .loans = 2,
                                        .slots = 5,
                                        .allow_lossless = lossless,
                                        .memory = {memory},
                                        .wait = kPatience}));
}

// The loan's memory has been imported, so a gate may close.
Loan ImportedLoan(Publisher& publisher) {
  Loan loan = Must(publisher.Acquire(kPatience));
  Must(GetCudaPointer(Must(loan.tensor()), MapMode::kWrite));
  return loan;
}

void PublishFilled(CudaGpu& gpu, Publisher& publisher, uint64_t value, Loan loan) {
  gpu.Fill(Must(loan.tensor()), value);
  Must(PublishAfter(publisher, std::move(loan), gpu.stream(),
                    {.user_data = std::to_string(value), .timeout = kPatience}));
}

void PublishFilled(CudaGpu& gpu, Publisher& publisher, uint64_t value) {
  PublishFilled(gpu, publisher, value, ImportedLoan(publisher));
}

uint64_t ValueOf(CudaGpu& gpu, const TensorSet& set) {
  gpu.StartSum(Must(set.tensor()));
  return gpu.Mean();
}

class CudaStreamTest : public DeviceTest, public testing::WithParamInterface<std::string> {
 protected:
  Subscriber Subscribe(Delivery delivery = Delivery::kQueue) const {
    return Must(client_.Subscribe("s", {.delivery = delivery, .wait = kPatience}));
  }
  int FramesHeld() const { return daemon_.Streams().streams(0).subscribers(0).held_size(); }

  CudaGpu gpu_;
};

TB_ROLE(PublishFromAGpu) {
  CudaGpu gpu;
  Publisher publisher = NewStream(Connect(), args[0], /*lossless=*/true);
  Must(publisher.WaitForSubscribers(1, kPatience));
  for (uint64_t value = 1; value <= 100; ++value) PublishFilled(gpu, publisher, value);
  Must(AwaitPublished(publisher, kPatience));
  Must(publisher.End());
}

TEST_P(CudaStreamTest, FramesCrossProcessesInOrderWithEachSlotImportedOnce) {
  Process publisher = Spawn("PublishFromAGpu", {GetParam()});
  Subscriber frames = Subscribe(Delivery::kLossless);
  std::set<void*> pointers;
  for (uint64_t value = 1; value <= 100; ++value) {
    const Frame frame = Must(frames.Receive(kPatience));
    ASSERT_EQ(ValueOf(gpu_, frame), value);
    ASSERT_EQ(frame.user_data(), std::to_string(value));
    pointers.insert(Must(GetCudaPointer(Must(frame.tensor()), MapMode::kRead)).data);
  }
  EXPECT_LE(pointers.size(), 5);
  EXPECT_EQ(publisher.Wait(), 0);
}

TEST_P(CudaStreamTest, AFrameIsPublishedOnlyWhenItsKernelHasEndedEvenWithNoDaemon) {
  Publisher publisher = NewStream(client_, GetParam());
  Subscriber frames = Subscribe();
  Loan loan = ImportedLoan(publisher);
  gpu_.CloseGate();
  PublishFilled(gpu_, publisher, 7, std::move(loan));
  EXPECT_ERROR(AwaitPublished(publisher, absl::Milliseconds(50)), kDeadlineExceeded, "CUDA stream");
  EXPECT_ERROR(frames.Receive(absl::ZeroDuration()), kDeadlineExceeded, "");
  daemon_.Kill();
  gpu_.OpenGate();
  const Frame frame = Must(frames.Receive(kPatience));
  EXPECT_EQ(ValueOf(gpu_, frame), 7);
  daemon_.Start();
  PublishFilled(gpu_, publisher, 8);
  EXPECT_EQ(ValueOf(gpu_, Must(frames.Receive(kPatience))), 8);
}

TEST_P(CudaStreamTest, AFrameStaysUntilTheKernelThatReadsItHasEnded) {
  CudaGpu writer;
  Publisher publisher = NewStream(client_, GetParam());
  Subscriber frames = Subscribe();
  PublishFilled(writer, publisher, 1);
  {
    const Frame frame = Must(frames.Receive(kPatience));
    Must(GetCudaPointer(Must(frame.tensor()), MapMode::kRead));
    for (uint64_t value = 2; value < 10; ++value) PublishFilled(writer, publisher, value);
    gpu_.CloseGate();
    gpu_.StartSum(Must(frame.tensor()));
    Must(ReleaseAfter(frame, gpu_.stream()));
  }
  for (uint64_t value = 10; value < 30; ++value) PublishFilled(writer, publisher, value);
  Must(AwaitPublished(publisher, kPatience));
  EXPECT_EQ(FramesHeld(), 1);
  gpu_.OpenGate();
  EXPECT_EQ(gpu_.Mean(), 1);
  EXPECT_TRUE(Eventually([this] { return FramesHeld() == 0; }));
}

TEST_P(CudaStreamTest, DroppedMemoryStaysMappedForAKernelOnAStreamThatNobodyNamed) {
  Tensor weights = Must(client_.CreateTensor(Bytes(8), {.memory = {GetParam()}}));
  gpu_.Fill(weights, 5);
  gpu_.CloseGate();
  gpu_.StartSum(weights);
  const std::future<void> dropped = std::async(std::launch::async, [&] { weights = {}; });
  // The host's pages go with the last handle, so for those it is the drop that waits.
  if (GetParam() == "cuda") {
    EXPECT_EQ(dropped.wait_for(absl::ToChronoSeconds(kPatience)), std::future_status::ready);
    EXPECT_TRUE(daemon_.BecomesEmpty());
  } else {
    EXPECT_EQ(dropped.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  }
  gpu_.OpenGate();
  EXPECT_EQ(gpu_.Mean(), 5);
}

TEST_P(CudaStreamTest, WaitingForTheGpuDoesNotBreakTheCaptureOfAGraph) {
  CudaGpu capturing;
  Tensor tensor = Must(client_.CreateTensor(Bytes(8), {.memory = {GetParam()}}));
  gpu_.Fill(tensor, 5);
  Must(cuda::InContext(capturing.context(), [&] {
    EXPECT_EQ(capturing.driver().cuStreamBeginCapture(capturing.stream(), /*global*/ 0), 0);
    EXPECT_OK(SynchronizeCuda(tensor.set()));
    tensor = {};
    cuda::Graph graph = nullptr;
    EXPECT_EQ(capturing.driver().cuStreamEndCapture(capturing.stream(), &graph), 0);
    return absl::OkStatus();
  }));
}

TEST_P(CudaStreamTest, AStalledLosslessSubscriberHoldsUpNoKernel) {
  Publisher publisher = NewStream(client_, GetParam(), /*lossless=*/true);
  Subscriber frames = Subscribe(Delivery::kLossless);
  for (uint64_t value = 1; value <= 3; ++value) PublishFilled(gpu_, publisher, value);
  EXPECT_OK(gpu_.Finish());
  EXPECT_ERROR(AwaitPublished(publisher, absl::Milliseconds(10)), kDeadlineExceeded, "lossless");
  for (uint64_t value = 1; value <= 3; ++value)
    EXPECT_EQ(ValueOf(gpu_, Must(frames.Receive(kPatience))), value);
}

TB_ROLE(DieWhileWriting) {
  CudaGpu gpu;
  Publisher publisher = NewStream(Connect(), args[0]);
  Must(publisher.WaitForSubscribers(1, kPatience));
  PublishFilled(gpu, publisher, 1);
  Must(AwaitPublished(publisher, kPatience));
  Loan loan = ImportedLoan(publisher);
  const uint64_t id = Must(loan.shared_buffer()).id();
  gpu.CloseGate();
  PublishFilled(gpu, publisher, 666, std::move(loan));
  Say(std::to_string(id));
  Listen();
}

TEST_P(CudaStreamTest, APublisherThatDiesInAKernelPublishesNothingAndItsLoanIsReplaced) {
  Process first = Spawn("DieWhileWriting", {GetParam()});
  Subscriber frames = Subscribe();
  const uint64_t on_loan = std::stoull(first.ReadLine());
  const Frame held = Must(frames.Receive(kPatience));
  first.Kill();
  Publisher second = NewStream(client_, GetParam());
  for (uint64_t value = 2; value < 20; ++value) {
    PublishFilled(gpu_, second, value);
    Must(AwaitPublished(second, kPatience));
    const Frame frame = Must(frames.Receive(kPatience));
    EXPECT_EQ(std::pair(frame.sequence(), ValueOf(gpu_, frame)), std::pair(value, value));
    EXPECT_NE(Must(frame.shared_buffer()).id(), on_loan);
  }
  EXPECT_EQ(ValueOf(gpu_, held), 1);
}

TB_ROLE(DieWhileReading) {
  CudaGpu gpu;
  const Tensor tensor = Must(Connect().Open("t"));
  Must(GetCudaPointer(tensor, MapMode::kRead));
  gpu.CloseGate();
  gpu.StartSum(tensor);
  Must(ReleaseAfter(tensor.set(), gpu.stream()));
  Say("reading");
  Listen();
}

TEST_P(CudaStreamTest, MemoryOutlivesTheDaemonAndReturnsWhenItsLastReaderDiesInAKernel) {
  constexpr uint64_t kBytes = 128 << 20, kSlack = 32 << 20;
  const uint64_t before = gpu_.FreeBytes();
  {
    const Tensor tensor = Must(client_.CreateTensor(Bytes(kBytes), {.memory = {GetParam()}}));
    gpu_.Fill(tensor, 5);
    Must(gpu_.Finish());
    Must(tensor.Bind("t"));
  }
  Restart();  // The helper ends too, and its context's memory returns.
  EXPECT_EQ(
      ValueOf(gpu_,
              Must(client_.Redeem(Must(Must(Must(client_.Open("t")).Slice(0, 0, 4096)).Share())))
                  .set()),
      5);
  Process reader = Spawn("DieWhileReading");
  EXPECT_EQ(reader.ReadLine(), "reading");
  Must(client_.Unbind("t"));
  if (GetParam() == "cuda") {
    EXPECT_LT(gpu_.FreeBytes(), before - kBytes + kSlack);
  }
  reader.Kill();
  EXPECT_TRUE(daemon_.BecomesEmpty());
  EXPECT_TRUE(Eventually([&] { return gpu_.FreeBytes() + kSlack > before; }));
}

TB_ROLE(WriteThroughAReadersPointer) {
  CudaGpu gpu;
  const Client client = Connect();
  const Tensor reader = Must(client.Open("t"));
  Publisher publisher = NewStream(client, args[0]);
  Subscriber frames = Must(client.Subscribe("s"));
  Loan loan = ImportedLoan(publisher);
  void* const data = Must(GetCudaPointer(reader, MapMode::kRead)).data;
  gpu.CloseGate();
  gpu.Fill(data, 8, 666);
  Must(PublishAfter(publisher, std::move(loan), gpu.stream()));
  gpu.OpenGate();
  EXPECT_ERROR(AwaitPublished(publisher, kPatience), kFailedPrecondition, "was dropped");
  EXPECT_ERROR(frames.Receive(absl::ZeroDuration()), kDeadlineExceeded, "");
}

TEST_P(CudaStreamTest, AKernelThatWritesReadOnlyMemoryFaultsAndItsFrameIsDropped) {
  const Tensor tensor = Must(client_.CreateTensor(Bytes(8), {.memory = {GetParam()}}));
  Must(tensor.Bind("t"));
  EXPECT_EQ(Spawn("WriteThroughAReadersPointer", {GetParam()}).Wait(), 0);
  EXPECT_EQ(ValueOf(gpu_, tensor.set()), 0);
}

TEST_P(CudaStreamTest, MistakesLeaveTheLoanWithItsCaller) {
  Publisher publisher = NewStream(client_, GetParam());
  Publisher other = Must(client_.CreateStream("other", {.layout = LayoutOf(Bytes(8))}));
  Loan loan = ImportedLoan(publisher);
  // NOLINTBEGIN(bugprone-use-after-move)
  EXPECT_ERROR(PublishAfter(other, std::move(loan), nullptr), kInvalidArgument,
               "not from this publisher");
  EXPECT_ERROR(
      PublishAfter(publisher, std::move(loan), nullptr, {.user_data = std::string(257, 'x')}),
      kInvalidArgument, "257");
  EXPECT_OK(PublishAfter(publisher, std::move(loan), nullptr));
  EXPECT_FALSE(loan);
  // NOLINTEND(bugprone-use-after-move)
  EXPECT_OK(AwaitPublished(publisher, kPatience));
  EXPECT_ERROR(GetCudaPointer(Must(Tensor::CreateLocal(Bytes(8))), MapMode::kRead),
               kFailedPrecondition, "Client::Clone");
}

TEST_P(CudaStreamTest, AForkedChildIsToldWhyItCannotUseTheGpu) {
  const Tensor tensor = Must(client_.CreateTensor(Bytes(8), {.memory = {GetParam()}}));
  Must(GetCudaPointer(tensor, MapMode::kRead));
  const pid_t child = fork();
  if (child == 0) {
    const absl::Status status = GetCudaPointer(tensor, MapMode::kRead).status();
    _exit(IsError(status, absl::StatusCode::kFailedPrecondition, "forked child") ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(ValueOf(gpu_, tensor.set()), 0);
}

INSTANTIATE_TEST_SUITE_P(Each, CudaStreamTest, testing::Values("cuda", "shm"),
                         [](const auto& each) { return each.param; });

}  // namespace

}  // namespace tensorbroker::test
