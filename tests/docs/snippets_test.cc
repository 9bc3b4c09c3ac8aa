// The C++ of README.md and docs/, as it stands there. Each test declares what its snippet takes for
// granted, includes it under the name that snippets.py gives it, and looks at what it did.

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <future>
#include <thread>

#include "tests/cuda/gpu.h"
#include "tests/guest/devices.h"

#ifdef TENSORBROKER_GSTREAMER
#include "tensorbroker/gstreamer.h"
#endif
#ifdef TENSORBROKER_OPENCL
#include "tests/support/opencl.h"
#endif
#ifdef TENSORBROKER_VULKAN
#include "tensorbroker/vulkan.h"
#endif

namespace tensorbroker::test {
namespace {

using testing::ElementsAre;

class DocsTest : public DaemonTest {
 protected:
  DocsTest() : DaemonTest({.as_root = true}) {}
};

constexpr std::byte kLoaded{7};

void Load(absl::Span<std::byte> bytes) { std::ranges::fill(bytes, kLoaded); }

std::byte LastByte(const auto& source) { return Must(source.Map(MapMode::kRead)).bytes().back(); }

// It plays the other process too: a frame follows each Subscribe, and a swap each Open.
class BusyClient : public Client {
 public:
  BusyClient() : Client(test::Connect()) {}

  absl::StatusOr<Subscriber> Subscribe(const char* name, const SubscribeOptions& options = {}) {
    publisher_ = Must(CreateStream(name, {.layout = Nv12(1920, 1080)}));
    absl::StatusOr<Subscriber> subscriber = Client::Subscribe(name, options);
    PublishStamped(*publisher_, 1);
    return subscriber;
  }

  absl::StatusOr<Tensor> Open(const char* name, const OpenOptions& options) const {
    absl::StatusOr<Tensor> tensor = Client::Open(name, options);
    Must(Must(CreateTensor(Bytes(2))).Bind(name));
    return tensor;
  }

 private:
  std::optional<Publisher> publisher_;
};

TEST_F(DocsTest, ReadmePublishes) {
#include "README.using_it.1.inc"
  EXPECT_EQ(LastByte(Must(Must(client.Subscribe("camera")).Take(1))), kLoaded);
}

TEST_F(DocsTest, ReadmeReceives) {
  BusyClient client;
#include "README.using_it.2.inc"
  EXPECT_EQ(StampOf(frame), 1);
}

TEST_F(DocsTest, ApiSharesAndBinds) {
  const gid_t video_gid = 44;
#include "api.buffers.1.inc"
  EXPECT_EQ(LastByte(Must(client.Redeem(ticket))), kLoaded);
  EXPECT_EQ(LastByte(Must(client.Open("model/weights"))), kLoaded);
}

TEST_F(DocsTest, ApiFollowsASwap) {
  const BusyClient client;
  Must(Must(client.CreateTensor(Bytes(1))).Bind("model/weights"));
#include "api.buffers.2.inc"
  EXPECT_THAT(current.shape(), ElementsAre(2));
}

TEST_F(DocsTest, StreamsPublishes) {
  const Client client = Connect();
#include "streams.1.inc"
  EXPECT_GT(Must(Must(client.Subscribe("camera")).Take(1)).timestamp_ns(), 0);
}

TEST_F(DocsTest, StreamsReceives) {
  BusyClient client;
#include "streams.2.inc"
  EXPECT_THAT(luma.shape(), ElementsAre(1080, 1920));
}

TEST_F(DocsTest, StreamsBorrowsBytes) {
  const Client client = Connect();
  Publisher camera = Must(client.CreateStream("camera", {.layout = LayoutOf(Bytes(8))}));
  Subscriber frames = Must(client.Subscribe("camera"));
#include "streams.the_fastest_way.1.inc"
  EXPECT_EQ(pixels.back(), kLoaded);
}

// With frames 1 and 2, whose timestamps are `start_ns` and a second later.
Publisher TwoFrames(const Client& client, const char* name, int64_t start_ns = 1) {
  Publisher publisher = Must(client.CreateStream(name, {.layout = LayoutOf(Bytes(1))}));
  for (const int64_t timestamp_ns : {start_ns, start_ns + 1'000'000'000}) {
    Must(publisher.Publish(Must(publisher.Acquire()), {.timestamp_ns = timestamp_ns}));
  }
  return publisher;
}

TEST_F(DocsTest, StreamsLendsOneLargerFrame) {
  Publisher camera = TwoFrames(Connect(), "camera");
#include "streams.changing_the_layout.1.inc"
  EXPECT_EQ(loan.layout().total_bytes(), 3840 * 2160 * 3 / 2);
  EXPECT_EQ(camera.layout().total_bytes(), 1);
}

TEST_F(DocsTest, StreamsCarriesMetadata) {
  const Client client = Connect();
#include "streams.metadata.1.inc"
  EXPECT_OK(set);
  EXPECT_EQ(seen.regions.at(0).label, "person");
}

TEST_F(DocsTest, ForwardingPassesAFrameOn) {
  BusyClient client;
#include "forwarding.1.inc"
  Subscriber next = Must(Connect().Subscribe("moving", {.history = 1}));
  EXPECT_EQ(StampOf(Must(next.Receive(kPatience))), 1);
}

TEST_F(DocsTest, ForwardingAddsToAFrameAndCropsIt) {
  BusyClient client;
  const auto newest = [](const char* name) {
    return Must(Must(Connect().Subscribe(name, {.history = 1})).Receive(kPatience));
  };
  Frame frame = Must(Must(client.Subscribe("camera")).Receive(kPatience));
#include "forwarding.adding_to_a_frame.1.inc"
  frame = newest("seen");
  EXPECT_EQ(LastByte(Must(frame.tensor("mask"))), kLoaded);
#include "forwarding.views_crops_and_several_frames.1.inc"
  EXPECT_EQ(Must(newest("crops").part(0)).layout().ToString(), "NV12 102x198");

  Publisher results = Must(client.CreateStream("results", {.layout = LayoutOf(Bytes(1))}));
#include "forwarding.a_frame_s_story.1.inc"
  EXPECT_EQ(newest("results").timestamp_ns(), frame.timestamp_ns());
}

TEST_F(DocsTest, StreamsLooksBack) {
  const Client client = Connect();
  const Publisher camera = TwoFrames(client, "camera");
#include "streams.earlier_frames.1.inc"
  EXPECT_EQ(first.sequence(), 1);
  EXPECT_EQ(last.sequence(), 2);
}

TEST_F(DocsTest, StreamsKeepsAFrame) {
  BusyClient client;
  Subscriber frames = Must(client.Subscribe("camera"));
#include "streams.keeping_a_frame.1.inc"
  EXPECT_EQ(StampOf(Must(client.OpenSet("events/door"))), 1);
  EXPECT_THAT(Must(client.Redeem(ticket)).shape(), ElementsAre(1080, 1920));
}

TEST_F(DocsTest, StreamsSubscribesToAll) {
  struct {
    absl::StatusOr<PrefixSubscriber> SubscribeAll(const char* prefix) {
      absl::StatusOr<PrefixSubscriber> all = real.SubscribeAll(prefix);
      door = TwoFrames(real, "cameras/door");
      EXPECT_OK(door->WaitForSubscribers(1, kPatience));
      return all;
    }
    Client real = Connect();
    std::optional<Publisher> door;
  } client;
#include "streams.many_streams.1.inc"
  EXPECT_EQ(which, "cameras/door");
}

TEST_F(DocsTest, StreamsJoinsByTime) {
  const Client client = Connect();
  const Publisher early = TwoFrames(client, "left");
  const Publisher late = TwoFrames(client, "right", 1'001'000'000);
  Subscriber left = Must(client.Subscribe("left", {.history = 2}));
  Subscriber right = Must(client.Subscribe("right", {.history = 2}));
#include "streams.joining_by_time.1.inc"
  EXPECT_EQ(pair[0].sequence(), 2);
  EXPECT_EQ(pair[1].sequence(), 1);
}

TEST_F(DocsTest, ServicesAnswersACall) {
  const Client client = Connect();
  const Layout picture = Must(Layout::Create(Nv12(640, 480)));
  const Layout scores = Must(Layout::Create(LayoutOf(Bytes(1))));
  const auto Infer = [](const Frame& from, const Loan& to) {
    Must(to.Map(MapMode::kWrite)).bytes().back() = LastByte(from);
  };
  std::future<absl::Status> worker = std::async(std::launch::async, [&] {
#include "services.1.inc"
    return sent;
  });
#include "services.2.inc"
  EXPECT_OK(worker.get());
  EXPECT_EQ(LastByte(reply), kLoaded);
}

TEST_F(DocsTest, ServicesAnswersAForwardedFrameInABatch) {
  const Client client = Connect();
  const Layout scores = Must(Layout::Create(LayoutOf(Bytes(1))));
  const auto Infer = [](const Frame& from, const Loan& to) {
    Must(to.Map(MapMode::kWrite)).bytes().back() = LastByte(from);
  };
  Publisher publisher = Must(client.CreateStream("camera", {.layout = Nv12(640, 480)}));
  Subscriber camera = Must(client.Subscribe("camera"));
  Loan picture = Must(publisher.Acquire());
  Load(Must(picture.Map(MapMode::kWrite)).bytes());
  Must(publisher.Publish(std::move(picture)));
  Server server = Must(client.Serve("model"));
  Caller model = Must(client.CreateCaller("model"));
  const std::jthread worker([&] {
#include "services.batches.1.inc"
  });
#include "services.sending_a_frame.1.inc"
  EXPECT_EQ(LastByte(reply), kLoaded);
  EXPECT_EQ(reply.source(), frame.id());
  EXPECT_EQ(reply.timestamp_ns(), frame.timestamp_ns());
}

TEST_F(DocsTest, TensorsSharesAView) {
  const Client client = Connect();
#include "tensors.1.inc"
  const TensorMapping seen = Must(Must(client.Redeem(ticket)).Map(MapMode::kRead));
  EXPECT_THAT(seen.shape(), ElementsAre(640, 640, 3));
  EXPECT_EQ(*Must(seen.At<const uint8_t>({0, 0, 2})), 255);
}

TEST_F(DocsTest, TensorsWrapsADevicesMemory) {
  struct DeviceMemory {
    void* Lock(MapMode /*mode*/) { return &byte; }
    size_t size() const { return 1; }
    absl::Status Unlock() { return absl::OkStatus(); }
    std::byte byte = kLoaded;
  };
  const auto handle = std::make_shared<DeviceMemory>();
  const size_t size = 1;
  const TensorSpec spec = Bytes(1);
#include "tensors.memory.1.inc"
  EXPECT_EQ(LastByte(output), kLoaded);
}

TEST_F(DocsTest, TensorsLaysOutPictures) {
#include "tensors.pictures.1.inc"
  const Layout checked = Must(Layout::Create(padded));
  EXPECT_EQ(checked.tensors()[0].strides[0], 2048);
  EXPECT_EQ(checked.tensors()[1].offset, 2048 * 1088);
  EXPECT_EQ(Must(Layout::Create(split)).buffers().size(), 2);
  EXPECT_OK(Layout::Create(placed));
}

TEST_F(DocsTest, MemoryExportsADmaBuf) {
  SKIP_WITHOUT("/dev/udmabuf");
  const Client client = Connect();
  const TensorSpec spec = Bytes(4096);
  const auto npu_run = [](int fd, uint64_t /*offset*/, const int64_t* /*strides*/) {
    EXPECT_EQ(lseek(fd, 0, SEEK_END), getpagesize());
  };
#include "memory.1.inc"
  EXPECT_EQ(raw.buffer.type(), FdType::kDmaBuf);
}

// Its descriptor lasts as long as the test's process.
int DriversBuffer() {
  const int fd = memfd_create("driver", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  EXPECT_EQ(ftruncate(fd, 2 << 20), 0);
  EXPECT_EQ(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
  return fd;
}

TEST_F(DocsTest, MemoryImportsAPicture) {
  const Client client = Connect();
  const int y_fd = DriversBuffer();
  const int uv_fd = DriversBuffer();
#include "memory.import.1.inc"
  EXPECT_EQ(picture.memory(1), "imported:memfd");
}

TEST_F(DocsTest, MemoryImportsAPool) {
  const Client client = Connect();
  const LayoutSpec layout = LayoutOf(Bytes(1));
  std::array<int, 8> driver_buffers{};
  std::ranges::generate(driver_buffers, DriversBuffer);
  const auto CaptureInto = [](int fd) { EXPECT_EQ(write(fd, &kLoaded, 1), 1); };
#include "memory.import.2.inc"
  EXPECT_EQ(LastByte(Must(Must(client.Subscribe("camera")).Take(1))), kLoaded);
}

TEST_F(DocsTest, CudaKernelsWriteAndReadAFrame) {
  CudaGpu gpu;
  const Client client = Connect();
  const LayoutSpec layout = LayoutOf(Bytes(64));
  CudaStream stream = gpu.stream();
  const auto LaunchWriter = [&gpu](void* data, CudaStream) { gpu.Fill(data, 64, 7); };
  const auto LaunchReader = [](const void* data, CudaStream) { EXPECT_NE(data, nullptr); };
#include "cuda.1.inc"
  EXPECT_OK(AwaitPublished(out, kPatience));
#include "cuda.2.inc"
  EXPECT_OK(queued);
  EXPECT_OK(held);
  gpu.StartSum(*frame.tensor());
  EXPECT_EQ(gpu.Mean(), 7);
}

#ifdef TENSORBROKER_GSTREAMER
GstSample* SampleOf(const char* caps_text, size_t size) {
  GstBuffer* const buffer = gst_buffer_new_allocate(nullptr, size, nullptr);
  gst_buffer_memset(buffer, 0, static_cast<guint8>(kLoaded), size);
  GstCaps* const caps = gst_caps_from_string(caps_text);
  GstSample* const sample = gst_sample_new(buffer, caps, nullptr, nullptr);
  gst_buffer_unref(buffer);
  gst_caps_unref(caps);
  return sample;
}

TEST_F(DocsTest, GStreamerWrapsSamples) {
  setenv("GST_REGISTRY_DISABLE", "yes", 1);  // It needs no plugin.
  gst_init(nullptr, nullptr);
  GstSample* const sample = SampleOf("video/x-raw,format=GRAY8,width=4,height=4", 16);
  GstSample* const other = SampleOf("audio/x-raw", 1920);
#include "gstreamer.a_sample_as_a_tensor.1.inc"
  gst_sample_unref(other);
  EXPECT_EQ(LastByte(picture), kLoaded);
  EXPECT_EQ(LastByte(audio), kLoaded);
}
#endif

#ifdef TENSORBROKER_OPENCL
TEST_F(DocsTest, OpenClRunsAKernelFromFrameToLoan) {
  if (!HasOpenCl()) GTEST_SKIP() << kNoOpenCl;
  Gpu device;
  cl_command_queue queue = device.queue();
  const auto EnqueueMyKernel = [&](cl_command_queue, cl_mem from, uint64_t, cl_mem to, uint64_t) {
    device.Copy(from, to, 64);
  };
  BusyClient client;
  Subscriber frames = Must(client.Subscribe("camera"));
  Publisher results = Must(client.CreateStream("results", {.layout = LayoutOf(Bytes(64))}));
#include "opencl.1.inc"
  EXPECT_EQ(StampOf(Must(Must(client.Client::Subscribe("results")).Take(1))), 1);
}
#endif

#ifdef TENSORBROKER_VULKAN
// Only compiled: vulkan_test.cc has the device that it would need, and makes the same calls.
[[maybe_unused]] void UseVulkan(const Client& client, const LayoutSpec& layout,
                                VkPhysicalDevice physical_device, VkDevice device,
                                VkCommandBuffer commands, uint32_t queue_family,
                                void (*RecordMyWork)(VkCommandBuffer, VkBuffer, uint64_t),
                                void (*SubmitAndWait)(VkCommandBuffer)) {
#include "vulkan.1.inc"
}
#endif

}  // namespace
}  // namespace tensorbroker::test
