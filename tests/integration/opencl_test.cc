// The OpenCL library on a real driver.

#include "tests/support/opencl.h"

#include <dlfcn.h>

#include <atomic>
#include <numeric>
#include <sstream>

#include "tests/support/test_daemon.h"

namespace {

std::atomic<int> host_pointer_buffers = 0;
std::atomic<bool> driver_copies = false;

}  // namespace

// Stands before the driver's, to count imports and to play a driver that copies.
extern "C" cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size,
                                 void* host_ptr, cl_int* errcode_ret) {
  static const auto real =
      reinterpret_cast<decltype(&clCreateBuffer)>(dlsym(RTLD_NEXT, "clCreateBuffer"));
  if ((flags & CL_MEM_USE_HOST_PTR) != 0) {
    ++host_pointer_buffers;
    if (driver_copies) flags ^= CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR;
  }
  return real(context, flags, size, host_ptr, errcode_ret);
}

namespace tensorbroker::test {
namespace {

using testing::ElementsAre;
using Bytes = std::vector<uint8_t>;

constexpr int64_t kSize = 1000;
constexpr int kFrames = 40;

TensorSpec ByteSpec() { return {DType::kUint8, {kSize}}; }

Bytes Counting(size_t count, int first) {
  Bytes bytes(count);
  std::iota(bytes.begin(), bytes.end(), static_cast<uint8_t>(first));
  return bytes;
}

Bytes Stored(const Tensor& tensor) {
  Bytes bytes(tensor.byte_size());
  Must(tensor.CopyTo(bytes.data(), bytes.size()));
  return bytes;
}

// What a kernel finds in `mem`.
Bytes SeenByKernel(Gpu& gpu, cl_mem mem, int64_t count = kSize) {
  const ClTensor copy = Must(ClTensor::Create({DType::kUint8, {count}}, gpu.queue()));
  gpu.Copy(mem, copy, count);
  return Stored(copy);
}

// Later commands of a queue wait until this is opened, or goes.
class Gate {
 public:
  Gate(const cl::Context& context, const cl::CommandQueue& queue) : event_(context) {
    const std::vector<cl::Event> events = {event_};
    queue.enqueueBarrierWithWaitList(&events);
  }
  ~Gate() { Open(); }

  void Open() {
    if (!std::exchange(open_, true)) clSetUserEventStatus(event_(), CL_COMPLETE);
  }

 private:
  cl::UserEvent event_;
  bool open_ = false;
};

class OpenClTest : public DaemonTest {
 protected:
  void SetUp() override {
    if (!HasOpenCl()) GTEST_SKIP() << kNoOpenCl;
    gpu_.emplace();
    importer_ = Must(ClImporter::Create(gpu_->queue()));
  }

  ClTensor Import(const Tensor& tensor, MapMode mode) {
    return Must(importer_->Import(tensor, mode));
  }

  std::optional<Gpu> gpu_;
  std::optional<ClImporter> importer_;
};

TB_ROLE(ClReader) {
  Gpu gpu;
  const ClImporter importer = Must(ClImporter::Create(gpu.queue()));
  const Tensor tensor = Must(Connect().Redeem(args[0]));
  EXPECT_ERROR(importer.Import(tensor, MapMode::kWrite), kPermissionDenied, "read-only");
  for (std::string first; !(first = Listen()).empty(); Say("read")) {
    const ClTensor input = Must(importer.Import(tensor, MapMode::kRead));
    EXPECT_EQ(SeenByKernel(gpu, input), Counting(kSize, std::stoi(first)));
  }
}

TEST_F(OpenClTest, AKernelInOneProcessWritesAndAKernelInAnotherReads) {
  const Tensor tensor = Must(Connect().CreateTensor(ByteSpec()));
  Process reader = Spawn("ClReader", {Must(tensor.Share())});
  for (const int first : {7, 99}) {
    ClTensor output = Import(tensor, MapMode::kWrite);
    EXPECT_EQ(output.import_path(), ClImportPath::kHostPointer);
    gpu_->Count(output, kSize, first);
    ASSERT_OK(output.Finish());
    reader.WriteLine(std::to_string(first));
    EXPECT_EQ(reader.ReadLine(), "read");
  }
  reader.CloseInput();
  EXPECT_EQ(reader.Wait(), 0);
}

TB_ROLE(ClSubscriber) {
  Gpu gpu;
  const ClImporter importer = Must(ClImporter::Create(gpu.queue()));
  Subscriber frames = Must(Connect().Subscribe("s", {.delivery = Delivery::kLossless}));
  for (int i = 0; i < kFrames; ++i) {
    const Frame frame = Must(frames.Receive(absl::Seconds(60)));
    ClTensor uv = Must(importer.Import(Must(frame.tensor(1)), MapMode::kRead));
    EXPECT_EQ(SeenByKernel(gpu, uv), Counting(kSize, i));
    EXPECT_EQ(Stored(uv).front(), static_cast<uint8_t>(i + uv.offset()));
    EXPECT_OK(uv.Finish());
  }
  Say(std::to_string(host_pointer_buffers));
}

TEST_F(OpenClTest, EachSlotOfAStreamIsImportedOnce) {
  constexpr int kSlots = 5;
  constexpr int kProbeBuffers = 2;
  host_pointer_buffers = 0;
  Publisher publisher = Must(Connect().CreateStream(
      "s",
      {.layout = Nv12(64, 64), .depth = 2, .loans = 1, .slots = kSlots, .allow_lossless = true}));
  Process subscriber = Spawn("ClSubscriber");
  Must(publisher.WaitForSubscribers(1, absl::Seconds(60)));
  for (int i = 0; i < kFrames; ++i) {
    Loan loan = Must(publisher.Acquire(absl::ZeroDuration()));
    ClTensor y = Import(Must(loan.tensor()), MapMode::kWrite);
    gpu_->Count(y, y.buffer().size, i);
    Must(y.Finish());
    Must(publisher.Publish(std::move(loan), {.timeout = absl::Seconds(60)}));
  }
  EXPECT_LE(host_pointer_buffers, kSlots + kProbeBuffers);
  EXPECT_LE(std::stoi(subscriber.ReadLine()), kSlots + kProbeBuffers);
  EXPECT_EQ(subscriber.Wait(), 0);
}

TEST_F(OpenClTest, AFrameIsHeldUntilQueuedKernelsFinish) {
  const Client client = Connect();
  Publisher publisher = Must(client.CreateStream(
      "s", {.layout = LayoutOf(ByteSpec()), .depth = 1, .loans = 1, .slots = 3}));
  Subscriber frames = Must(client.Subscribe("s", {.max_held = 1}));
  const auto publish = [&](int first) {
    Loan loan = Must(publisher.Acquire());
    Must(Must(loan.tensor()).CopyFrom(Counting(kSize, first).data(), kSize));
    Must(publisher.Publish(std::move(loan)));
  };
  publish(1);
  const ClTensor result = Must(ClTensor::Create(ByteSpec(), gpu_->queue()));
  Gate gate(gpu_->context, gpu_->queue);
  gpu_->Copy(Import(Must(Must(frames.Receive(absl::Seconds(60))).tensor()), MapMode::kRead), result,
             kSize);
  importer_.reset();
  for (int first = 2; first < 20; ++first) publish(first);
  EXPECT_ERROR(frames.Receive(absl::ZeroDuration()), kResourceExhausted, "");
  gate.Open();
  EXPECT_EQ(Stored(result), Counting(kSize, 1));
  EXPECT_TRUE(Eventually([&] { return frames.Receive(absl::ZeroDuration()).ok(); }));
}

TEST_F(OpenClTest, ARetainedBufferOutlivesItsTensor) {
  for (const bool local : {false, true}) {
    ClTensor tensor =
        Import(Must(local ? Tensor::CreateLocal(ByteSpec()) : Connect().CreateTensor(ByteSpec())),
               MapMode::kReadWrite);
    const cl::Buffer buffer = tensor;
    EXPECT_EQ(buffer(), tensor.get());
    gpu_->Count(tensor, kSize, 3);
    Must(tensor.Finish());
    EXPECT_TRUE(Eventually([&] { return daemon_.Stats().buffers() == 0; }));
    EXPECT_EQ(SeenByKernel(*gpu_, buffer()), Counting(kSize, 3));
  }
}

TEST_F(OpenClTest, AnImportGoesWithItsBuffer) {
  std::atomic<bool> destroyed = false;
  ClTensor first = Import(Must(Connect().CreateTensor(ByteSpec())), MapMode::kRead);
  const auto note = [](cl_mem, void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
  ASSERT_EQ(clSetMemObjectDestructorCallback(first, note, &destroyed), CL_SUCCESS);
  Must(first.Finish());
  EXPECT_TRUE(Eventually([&] { return destroyed.load(); }));
}

TEST_F(OpenClTest, ADriverThatCopiesIsRefused) {
  driver_copies = true;
  EXPECT_ERROR(importer_->Import(Must(Connect().CreateTensor(ByteSpec())), MapMode::kRead),
               kFailedPrecondition, "would copy");
  driver_copies = false;
}

TEST_F(OpenClTest, FinishEndsAnImportForItsViewsButNotItsMappings) {
  ClTensor tensor = Import(Must(Connect().CreateTensor(ByteSpec())), MapMode::kReadWrite);
  const Tensor view = Must(tensor.Slice(0, 1, 5));
  gpu_->Count(tensor, kSize, 8);
  const TensorMapping mapping = Must(view.Map(MapMode::kRead));
  Must(tensor.Finish());
  EXPECT_FALSE(tensor);
  EXPECT_ERROR(tensor.Finish(), kFailedPrecondition, "empty");
  EXPECT_ERROR(view.Map(MapMode::kRead), kFailedPrecondition, "Finish");
  EXPECT_THAT(Must(mapping.elements<const uint8_t>()), ElementsAre(9, 10, 11, 12));
}

TEST_F(OpenClTest, AWrappedBufferIsATensorWithViewsAndParameters) {
  cl::Buffer own(gpu_->context, CL_MEM_READ_WRITE, 16);
  ClTensor tensor = Must(
      ClTensor::Wrap({.dtype = DType::kUint8, .shape = {3, 4}, .offset = 4}, own(), gpu_->queue()));
  EXPECT_OK(tensor.CheckParameters({{"cl_mem", {own()}},
                                    {"cl_context", {gpu_->context()}},
                                    {"cl_import", {"none"}},
                                    {"kind", {"device_handle"}}}));
  own = cl::Buffer();
  gpu_->Count(tensor, 16, 0);
  const ClTensor row = Must(Must(tensor.Select(0, 1)).As<ClTensor>());
  EXPECT_EQ(row.get(), tensor.get());
  EXPECT_EQ(row.offset(), 8);
  Must(Must(tensor.Select(0, 0)).CopyFrom(row));
  Must(tensor.SetShape({2, 5}));
  std::ostringstream text;
  Must(tensor.Print(text, {.align_columns = false}));
  EXPECT_THAT(text.str(), testing::HasSubstr("8 9 10 11 8\n9 10 11 12 13"));
  EXPECT_THAT(SeenByKernel(*gpu_, tensor, 6), ElementsAre(0, 1, 2, 3, 8, 9));
}

TEST_F(OpenClTest, ANonBlockingMapIsUsableOnceItsQueueHasFinished) {
  const ClTensor created = Must(ClTensor::Create(ByteSpec(), gpu_->queue()));
  const ClTensor imported = Import(Must(Connect().CreateTensor(ByteSpec())), MapMode::kReadWrite);
  gpu_->queue = cl::CommandQueue(gpu_->context, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  for (const ClTensor& tensor : {created, imported}) {
    Gate gate(gpu_->context, gpu_->queue);
    gpu_->Count(tensor, kSize, 5);
    const TensorMapping mapping =
        Must(tensor.Map(MapMode::kRead, {.queue = gpu_->queue(), .blocking = false}));
    gate.Open();
    gpu_->queue.finish();
    EXPECT_EQ(*Must(mapping.At<const uint8_t>({10})), 15);
  }
}

TEST_F(OpenClTest, ClearFollowsItsQueueAndZeroesPadding) {
  const ClTensor tensor = Must(ClTensor::Create(
      {.dtype = DType::kUint8, .shape = {2, 2}, .padding = {{1, 1}, {1, 2}}}, gpu_->queue()));
  EXPECT_EQ(SeenByKernel(*gpu_, tensor, 20), Bytes(20));
  gpu_->queue = cl::CommandQueue(gpu_->context);
  gpu_->Count(tensor, 20, 1);
  Must(tensor.Clear(gpu_->queue()));
  EXPECT_EQ(SeenByKernel(*gpu_, tensor, 20), Bytes(20));
}

TEST_F(OpenClTest, PatchesGoToAndFromABufferWithItsOwnStrides) {
  const Tensor tensor = Must(Connect().CreateTensor({DType::kUint8, {3, 3}}));
  const cl::Buffer own(gpu_->context, CL_MEM_READ_WRITE, 8);
  ClPatchMemory memory = {.buffer = own(), .queue = gpu_->queue(), .offset = 1, .strides = {4, 2}};
  gpu_->Count(own(), 8, 10);
  Must(CopyPatchFromCl(tensor, {{1, 1}, {3, 3}}, memory));
  EXPECT_THAT(Stored(tensor), ElementsAre(0, 0, 0, 0, 11, 13, 0, 15, 17));
  Must(CopyPatchToCl(tensor, {{1, 0}, {3, 2}}, memory));
  EXPECT_THAT(SeenByKernel(*gpu_, own(), 8), ElementsAre(10, 0, 12, 11, 14, 0, 16, 15));
  EXPECT_FALSE(CopyPatchToCl(tensor, {{2, 2}, {4, 4}}, memory).ok());
  memory.offset = 2;
  EXPECT_ERROR(CopyPatchToCl(tensor, {{1, 1}, {3, 3}}, memory), kInvalidArgument, "OpenCL memory");
}

TEST_F(OpenClTest, EmptyTensorsAreFine) {
  const TensorSpec empty = {DType::kFloat32, {0, 6}};
  EXPECT_OK(Must(ClTensor::Create(empty, gpu_->queue())).Clear());
  EXPECT_OK(Import(Must(Tensor::CreateLocal(empty)), MapMode::kWrite).Clear());
  EXPECT_OK(Import(Must(Connect().CreateTensor(empty)), MapMode::kWrite).Clear());
}

TEST_F(OpenClTest, MisuseIsAnError) {
  cl_command_queue queue = gpu_->queue();
  const Gpu other;
  const cl::Buffer hidden(gpu_->context, CL_MEM_HOST_NO_ACCESS, kSize);
  const ClTensor wrapped = Must(ClTensor::Wrap(ByteSpec(), hidden(), queue));
  EXPECT_ERROR(wrapped.Map(MapMode::kRead), kFailedPrecondition, "CL_MEM_HOST_NO_ACCESS");
  EXPECT_ERROR(wrapped.Clear(other.queue()), kInvalidArgument, "another OpenCL context");
  EXPECT_ERROR(ClTensor::Wrap(ByteSpec(), hidden(), other.queue()), kInvalidArgument, "context");
  EXPECT_ERROR(ClTensor::Wrap({DType::kUint8, {kSize + 1}}, hidden(), queue), kInvalidArgument, "");
  EXPECT_ERROR(ClTensor::Wrap(ByteSpec(), nullptr, queue), kInvalidArgument, "null");
  EXPECT_ERROR(ClImporter::Create(nullptr), kInvalidArgument, "null");
  EXPECT_ERROR(importer_->Import(Tensor(), MapMode::kRead), kFailedPrecondition, "empty");
  EXPECT_ERROR(importer_->Import(wrapped, MapMode::kRead), kInvalidArgument, "already");

  const Tensor local = Must(Tensor::CreateLocal(ByteSpec()));
  EXPECT_ERROR(local.As<ClTensor>(), kInvalidArgument, "local memory");
  EXPECT_ERROR(Import(local, MapMode::kRead).Clear(), kPermissionDenied, "read-only");
  const Tensor lookalike = Must(Tensor::Wrap(ByteSpec(), {.size = kSize,
                                                          .holder = std::make_shared<int>(),
                                                          .kind = StorageKind::kDeviceHandle,
                                                          .parameters = wrapped.parameters()}));
  EXPECT_FALSE(lookalike.Is<ClTensor>());
}

}  // namespace
}  // namespace tensorbroker::test
