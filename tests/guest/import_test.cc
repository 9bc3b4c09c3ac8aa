// Memory that clients bring.

#include <fcntl.h>
#include <linux/videodev2.h>
#include <sys/mman.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "shm/os/region.h"
#include "tests/guest/devices.h"

namespace tensorbroker::test {
namespace {

using ImportTest = DeviceTest;

class DmaBufImportTest : public DeviceTest {
 protected:
  void SetUp() override { SKIP_WITHOUT(kSystemHeap); }

  auto StoredDmaBufs() {
    return std::ranges::count_if(daemon_.store().Names(),
                                 [](auto& name) { return name[0] == 'd'; });
  }
};

StreamOptions PoolOver(const std::vector<UniqueFd>& fds) {
  StreamOptions options{.layout = LayoutOf(Bytes(4096)), .depth = 1, .loans = 1};
  for (const UniqueFd& fd : fds) options.pool.push_back({fd.get()});
  return options;
}

std::vector<UniqueFd> Memfds(size_t count) {
  std::vector<UniqueFd> fds;
  while (fds.size() < count) fds.push_back(SealedMemfd(4096, F_SEAL_SHRINK));
  return fds;
}

TEST_F(ImportTest, AMemfdIsSharedWithNoCopy) {
  const UniqueFd fd = SealedMemfd(1000, F_SEAL_SHRINK);
  Must(Must(client_.Import(Bytes(1000), fd.get())).Bind("t"));
  Restart();
  const Tensor opened = Must(Connect().Open("t", {.access = Access::kReadWrite}));
  EXPECT_EQ(opened.memory(), "imported:memfd");
  Stamp(opened, 5);
  uint64_t word = 0;
  EXPECT_EQ(pread(fd.get(), &word, 8, 0), 8);
  EXPECT_EQ(word, 5);
}

TEST_F(ImportTest, RefusesAWrongTypeSizeOrSeal) {
  const auto import = [this](const UniqueFd& fd) { return client_.Import(Bytes(4096), fd.get()); };
  EXPECT_ERROR(import(SealedMemfd(4095, F_SEAL_SHRINK)), kInvalidArgument, "it has 4095 bytes");
  EXPECT_ERROR(import(SealedMemfd(4096, F_SEAL_GROW)), kInvalidArgument, "F_SEAL_SHRINK");
  EXPECT_ERROR(import(UniqueFd(open("/dev/null", O_RDWR))), kInvalidArgument, "neither");
  EXPECT_ERROR(import(UniqueFd(open("/dev/null", O_PATH))), kInvalidArgument, "not open for");
  EXPECT_ERROR(import(UniqueFd()), kInvalidArgument, "descriptor -1 is not open");
  EXPECT_ERROR(import(SealedMemfd(uint64_t{1} << 39, F_SEAL_SHRINK)), kResourceExhausted, "budget");
  EXPECT_ERROR(client_.ImportSet(Nv12(2, 2), {0, 1}), kInvalidArgument, "2 descriptors");
  EXPECT_ERROR(Must(Tensor::CreateLocal(Bytes(1))).Export(MapMode::kRead), kFailedPrecondition,
               "Client::Clone");
}

TEST_F(ImportTest, NeverGivesMoreAccessThanTheDescriptorHad) {
  Must(Must(client_.CreateTensor(Bytes(4096))).Bind("t"));
  const ExportedTensor read_only = Must(Must(client_.Open("t")).Export(MapMode::kRead));
  const UniqueFd sealed = SealedMemfd(4096, F_SEAL_SHRINK | F_SEAL_WRITE);
  for (const int fd : {read_only.fd, sealed.get()}) {
    const Tensor imported = Must(client_.Import(Bytes(4096), fd));
    EXPECT_FALSE(imported.writable());
    EXPECT_OK(imported.Map(MapMode::kRead));
    const ExportedTensor again = Must(imported.Export(MapMode::kRead));
    EXPECT_EQ(mmap(nullptr, 4096, PROT_WRITE, MAP_SHARED, again.fd, 0), MAP_FAILED);
  }
}

TEST_F(ImportTest, APoolFollowsItsPublishersAndNeverHasOneBufferInTwoSlots) {
  const std::vector<UniqueFd> fds = Memfds(40);
  StreamOptions options = PoolOver(fds);
  std::optional<Publisher> publisher = Must(client_.CreateStream("s", options));
  EXPECT_ERROR(publisher->SetLayout(LayoutOf(Bytes(8192))), kInvalidArgument, "cannot grow");
  Subscriber subscriber = Must(client_.Subscribe("s"));
  PublishStamped(*publisher, 1);
  const Frame held = Must(subscriber.Receive(kPatience));
  publisher.reset();

  std::swap(options.pool[0], options.pool[1]);
  EXPECT_ERROR(client_.CreateStream("s", options), kInvalidArgument, "the memory of slot");
  options.pool[0] = options.pool[1];
  EXPECT_ERROR(client_.CreateStream("other", options), kInvalidArgument, "the memory of slot");

  const auto take_over = [&](const StreamOptions& with) {
    Publisher next = Must(client_.CreateStream("s", with));
    Loan loan = Must(next.Acquire());
    const uint32_t slot = loan.slot();
    Frame frame = Must(subscriber.Take(Must(next.Publish(std::move(loan)))));
    const uint64_t inode = InodeOf(Must(Must(frame.shared_buffer()).fd()));
    if (!with.pool.empty()) {
      EXPECT_EQ(inode, InodeOf(with.pool[slot][0]));
    }
    return std::string(frame.memory());
  };
  EXPECT_EQ(take_over(PoolOver(fds)), "imported:memfd");
  EXPECT_EQ(take_over(PoolOver(Memfds(40))), "imported:memfd");
  EXPECT_EQ(take_over({.layout = options.layout, .depth = 1, .loans = 1, .slots = 40}), "shm");
  EXPECT_EQ(StampOf(held), 1);
}

TEST_F(DmaBufImportTest, OneImportedTwiceIsStoredOnceAndSurvivesARestart) {
  {
    const auto page = static_cast<int64_t>(RoundToPages(1));
    const UniqueFd fd = HeapBuffer(page);
    EXPECT_ERROR(client_.Import(Bytes(page + 1), fd.get()), kInvalidArgument,
                 "it has " + std::to_string(page) + " bytes");
    const Tensor first = Must(client_.Import(Bytes(4096), fd.get()));
    Stamp(first, 9);
    Must(Must(client_.Import(Bytes(4096), fd.get())).Bind("t"));
    EXPECT_EQ(StoredDmaBufs(), 1);
    Restart();
  }
  ASSERT_TRUE(Eventually([this] { return daemon_.Stats().buffers() == 1; }));
  Restart();
  EXPECT_EQ(StampOf(Must(client_.Open("t"))), 9);
  Must(client_.Unbind("t"));
  EXPECT_TRUE(Eventually([&] { return StoredDmaBufs() == 0; }));
}

TEST_F(DmaBufImportTest, TheDaemonsOwnStaysChargedWhileItIsImportedBack) {
  {
    const Tensor own = Must(client_.CreateTensor(Bytes(4096), {.memory = {"heap:system"}}));
    Stamp(own, 9);
    Must(Must(client_.Import(Bytes(4096), Must(own.Export(MapMode::kWrite)).fd)).Bind("t"));
    EXPECT_EQ(StoredDmaBufs(), 1);
    Restart();
  }
  // No client has it open now, so the kernel's count is as if nobody used it.
  ASSERT_TRUE(Eventually([this] { return daemon_.Stats().holds() == 0; }));
  EXPECT_EQ(daemon_.Stats().buffers(), 1);
  EXPECT_EQ(daemon_.Stats().lingering_bytes(), RoundToPages(4096));
  EXPECT_EQ(StampOf(Must(client_.Open("t"))), 9);

  Must(client_.Unbind("t"));
  EXPECT_TRUE(daemon_.BecomesEmpty());
  EXPECT_TRUE(Eventually([this] { return StoredDmaBufs() == 0; }));
}

TEST_F(DmaBufImportTest, PaddedNv12InTwoDescriptors) {
  for (const auto& [width, height] : {std::pair(1920, 1080), std::pair(641, 361)}) {
    const UniqueFd luma = HeapBuffer(2048UL * 1088);
    const UniqueFd chroma = HeapBuffer(2048UL * 544);
    const LayoutSpec layout =
        Nv12(width, height, {.buffer_per_plane = true, .row_strides = {2048, 2048}});
    const TensorSet image = Must(client_.ImportSet(layout, {luma.get(), chroma.get()}));
    const TensorSet seen = Must(Connect().RedeemSet(Must(image.Share())));
    const int row = (height + 1) / 2 - 1;
    const int column = (width + 1) / 2 - 1;
    const size_t size = 2048UL * 544;
    auto* const driver =
        static_cast<uint8_t*>(mmap(nullptr, size, PROT_WRITE, MAP_SHARED, chroma.get(), 0));
    driver[row * 2048 + column * 2 + 1] = 77;
    munmap(driver, size);
    const Tensor uv = Must(seen.tensor("UV"));
    EXPECT_EQ(*Must(Must(uv.Map(MapMode::kRead)).At<const uint8_t>({row, column, 1})), 77);
    const ExportedTensor exported = Must(uv.Export(MapMode::kRead));
    EXPECT_EQ(std::tuple(InodeOf(exported.fd), exported.offset, exported.strides[0]),
              std::tuple(InodeOf(chroma.get()), 0, 2048));
    EXPECT_EQ(InodeOf(Must(Must(seen.tensor("Y")).Export(MapMode::kRead)).fd), InodeOf(luma.get()));
  }
}

// vivid, with eight buffers of its own. The driver refuses one that is queued twice.
class Camera {
 public:
  Camera() : device_(open("/dev/video0", O_RDWR | O_CLOEXEC)) {
    v4l2_streamparm rate = {};
    rate.type = kCapture;
    rate.parm.capture.timeperframe = {1, 30};
    Control(device_.get(), VIDIOC_S_PARM, &rate);
    v4l2_requestbuffers request = {};
    request.count = 8;
    request.type = kCapture;
    request.memory = V4L2_MEMORY_MMAP;
    Control(device_.get(), VIDIOC_REQBUFS, &request);
    for (uint32_t index = 0; index < request.count; ++index) {
      v4l2_exportbuffer exported = {};
      exported.type = kCapture;
      exported.index = index;
      exported.flags = O_RDONLY | O_CLOEXEC;
      Control(device_.get(), VIDIOC_EXPBUF, &exported);
      buffers.emplace_back(exported.fd);
    }
    uint32_t type = kCapture;
    Control(device_.get(), VIDIOC_STREAMON, &type);
  }

  // Queues a buffer, or takes a full one.
  uint32_t Exchange(unsigned long request, uint32_t index = 0) const {
    v4l2_buffer buffer = {};
    buffer.index = index;
    buffer.type = kCapture;
    buffer.memory = V4L2_MEMORY_MMAP;
    Control(device_.get(), request, &buffer);
    return buffer.index;
  }

  std::vector<UniqueFd> buffers;

 private:
  static constexpr uint32_t kCapture = V4L2_BUF_TYPE_VIDEO_CAPTURE;
  UniqueFd device_;
};

std::string PixelsOf(const Frame& frame) {
  const Mapping mapping = Must(frame.Map(MapMode::kRead));
  return {reinterpret_cast<char*>(mapping.data()), mapping.size()};
}

TB_ROLE(HoldFirstFrameAndNameItsMemory) {
  Subscriber subscriber = Must(Connect().Subscribe("s", {.max_held = 1}));
  Say("subscribed");
  Listen();
  const Frame frame = Must(subscriber.Take(1));
  Say(absl::StrCat(InodeOf(Must(Must(frame.tensor()).Export(MapMode::kRead)).fd)));
  Listen();
}

TEST_F(DmaBufImportTest, TheCameraGetsEachBufferBackOnceAfterItsLastHolder) {
  SKIP_WITHOUT_VIVID();
  const Camera camera;
  StreamOptions options = PoolOver(camera.buffers);
  options.layout = Yuyv(640, 360);
  options.loans = 3;
  Publisher publisher = Must(client_.CreateStream("s", options));
  Process other = Spawn("HoldFirstFrameAndNameItsMemory");
  ASSERT_EQ(other.ReadLine(), "subscribed");
  Subscriber own = Must(client_.Subscribe("s"));

  std::map<uint32_t, Loan> queued;
  // Gives the buffers that the camera filled.
  const auto capture = [&](int frames) {
    std::set<uint32_t> filled;
    for (; frames > 0; --frames) {
      while (queued.size() < options.loans) {
        Loan loan = Must(publisher.Acquire());
        const uint32_t slot = camera.Exchange(VIDIOC_QBUF, loan.slot());
        queued.emplace(slot, std::move(loan));
      }
      const uint32_t slot = camera.Exchange(VIDIOC_DQBUF);
      Must(publisher.Publish(std::move(queued.extract(slot).mapped())));
      filled.insert(slot);
    }
    return filled;
  };
  const uint32_t first = *capture(1).begin();
  std::optional<Frame> held = Must(own.Receive(kPatience));
  other.WriteLine("take");
  const uint64_t inode = InodeOf(camera.buffers[first].get());
  EXPECT_EQ(other.ReadLine(), absl::StrCat(inode));
  EXPECT_EQ(InodeOf(Must(Must(held->shared_buffer()).fd())), inode);
  const std::string before = PixelsOf(*held);
  EXPECT_NE(before.find_first_not_of('\0'), std::string::npos);

  EXPECT_FALSE(capture(12).contains(first));
  EXPECT_TRUE(PixelsOf(*held) == before);
  held.reset();
  EXPECT_FALSE(capture(12).contains(first));
  other.Kill();
  ASSERT_TRUE(Eventually([&] { return publisher.subscriber_count() == 1; }));
  EXPECT_EQ(capture(20).size(), 8);
  EXPECT_ERROR(Must(queued.begin()->second.tensor()).Map(MapMode::kWrite), kPermissionDenied,
               "read-only descriptor");
}

// A stage from stream args[0] to stream args[1].
TB_ROLE(ForwardCameraFrames) {
  const Client client = Connect();
  Subscriber subscriber = Must(client.Subscribe(args[0]));
  Publisher publisher = Must(client.CreateStream(args[1], {}));
  Say("ready");
  while (true) {
    const absl::StatusOr<Frame> frame = subscriber.Receive(kPatience);
    if (frame.ok()) Must(publisher.Forward(*frame));
  }
}

// A camera whose buffers are imported as it fills them, and queued again as their holders go.
struct LendingCamera : Camera, std::enable_shared_from_this<LendingCamera> {
  LendingCamera() {
    for (uint32_t index = 0; index < buffers.size(); ++index) Exchange(VIDIOC_QBUF, index);
  }

  // Gives the buffers that the camera filled.
  std::set<uint32_t> Capture(Publisher& publisher, int frames) {
    std::set<uint32_t> filled;
    for (; frames > 0; --frames) {
      const uint32_t index = Exchange(VIDIOC_DQBUF);
      ++lent;
      std::shared_ptr<void> holder(this, [self = shared_from_this(), index](void*) {
        self->Exchange(VIDIOC_QBUF, index);
        --self->lent;
      });
      Must(publisher.Publish(
          Must(publisher.Import(publisher.layout(), {buffers[index].get()}, std::move(holder)))));
      filled.insert(index);
    }
    return filled;
  }

  std::atomic<int> lent = 0;
};

TEST_F(DmaBufImportTest, TheCameraGetsAForwardedBufferBackAfterItsLastHolderThoughStagesDie) {
  SKIP_WITHOUT_VIVID();
  const auto camera = std::make_shared<LendingCamera>();
  std::optional<Publisher> publisher =
      Must(client_.CreateStream("camera", {.layout = Yuyv(640, 360)}));
  Process gate = Spawn("ForwardCameraFrames", {"camera", "gate"});
  ASSERT_EQ(gate.ReadLine(), "ready");
  Process tracker = Spawn("ForwardCameraFrames", {"gate", "tracker"});
  ASSERT_EQ(tracker.ReadLine(), "ready");
  std::array subscribers = {Must(Connect().Subscribe("tracker", {.max_held = 1})),
                            Must(Connect().Subscribe("tracker", {.max_held = 1}))};

  const uint32_t first = *camera->Capture(*publisher, 1).begin();
  std::vector<Frame> held;
  for (Subscriber& subscriber : subscribers) {
    held.push_back(Must(subscriber.Receive(kPatience)));
    EXPECT_EQ(InodeOf(Must(Must(held.back().shared_buffer()).fd())),
              InodeOf(camera->buffers[first].get()));
  }
  const std::string before = PixelsOf(held.front());
  const auto stays_held = [&] {
    return !camera->Capture(*publisher, 12).contains(first) && PixelsOf(held.front()) == before;
  };
  EXPECT_TRUE(stays_held());
  gate.Kill();
  EXPECT_TRUE(stays_held());
  tracker.Kill();
  Restart();
  EXPECT_TRUE(stays_held());
  held.pop_back();
  EXPECT_TRUE(stays_held());
  held.clear();
  EXPECT_TRUE(Eventually([&] { return camera->Capture(*publisher, 20).size() == 8; }));
  publisher.reset();
  EXPECT_TRUE(Eventually([&] { return camera->lent == 0; }));
}

TEST_F(DmaBufImportTest, TheV4l2ExampleCapturesIntoAPool) {
  SKIP_WITHOUT_VIVID();
  const std::string example = ProgramPath("example_v4l2_camera");
  if (!std::filesystem::exists(example)) GTEST_SKIP() << "the examples are not built";
  for (const auto& [device, kind, picture] :
       {std::tuple(kVivid, "heap:system", "YUYV 640x360"),
        {kVivid, "udmabuf", "YUYV 640x360"},
        {kMultiPlanarVivid, "heap:system", "NV12 640x360 in 2 buffers"}}) {
    ASSERT_TRUE(Eventually([this] { return daemon_.Stats().streams() == 0; }));
    const Process camera({example, device, kind});
    Subscriber subscriber = Must(client_.Subscribe("camera", {.wait = kPatience}));
    for (int count = 0; count < 3; ++count) {
      const Frame frame = Must(subscriber.Receive(kPatience));
      EXPECT_EQ(frame.memory(), kind);
      EXPECT_EQ(frame.layout().ToString(), picture);
      // vivid's bars run from white to black.
      const TensorMapping row =
          Must(Must(Must(frame.tensor(0)).Select(0, 300)).Map(MapMode::kRead));
      const auto bars = Must(row.elements<const uint8_t>());
      EXPECT_GT(bars[4], 150);
      EXPECT_LT(bars[bars.size() - 4], 50);
    }
  }
}

}  // namespace
}  // namespace tensorbroker::test
