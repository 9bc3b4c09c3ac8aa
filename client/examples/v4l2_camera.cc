// Captures from a V4L2 camera, single-planar or multi-planar, straight into the pool of the stream
// "camera". The CPU never touches a pixel.

#include <fcntl.h>
#include <linux/videodev2.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "or_exit.h"
#include "tensorbroker/client.h"

namespace tb = tensorbroker;
using examples::OrExit;

namespace {

// Two slots keep the newest frames, three are queued in the driver, and subscribers may hold four.
constexpr uint32_t kDepth = 2;
constexpr uint32_t kQueued = 3;
constexpr uint32_t kSlots = 9;

absl::Status ErrnoError(const std::string& what) {
  return absl::UnavailableError(what + ": " + std::strerror(errno));
}

void Control(int camera, unsigned long request, void* argument, const char* what) {
  if (TEMP_FAILURE_RETRY(ioctl(camera, request, argument)) != 0) {
    OrExit(ErrnoError(what));
  }
}

bool IsMultiPlanar(uint32_t type) { return type == V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE; }

uint32_t CaptureType(int camera) {
  v4l2_capability abilities{};
  Control(camera, VIDIOC_QUERYCAP, &abilities, "this is not a V4L2 device");
  return (abilities.device_caps & V4L2_CAP_VIDEO_CAPTURE_MPLANE) != 0
             ? V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE
             : V4L2_BUF_TYPE_VIDEO_CAPTURE;
}

// Takes the driver's own strides and padding.
tb::LayoutSpec LayoutOf(const v4l2_format& format, tb::PixelFormat pixels) {
  const v4l2_pix_format& single = format.fmt.pix;
  const v4l2_pix_format_mplane& multi = format.fmt.pix_mp;
  const bool is_multi = IsMultiPlanar(format.type);
  tb::ImageOptions options = {.buffer_per_plane = is_multi && multi.num_planes > 1};
  std::vector<tb::BufferSpec> buffers;
  for (int plane = 0; plane < (is_multi ? multi.num_planes : 1); ++plane) {
    options.row_strides.push_back(is_multi ? multi.plane_fmt[plane].bytesperline
                                           : single.bytesperline);
    buffers.push_back({.size = is_multi ? multi.plane_fmt[plane].sizeimage : single.sizeimage});
  }
  if (pixels == tb::PixelFormat::kNv12) options.row_strides.resize(2, options.row_strides[0]);
  tb::LayoutSpec layout = tb::ImageLayout(pixels, single.width, single.height, options);
  layout.buffers = buffers;
  return layout;
}

// Picks a pixel format, and keeps the camera's picture size. V4L2's single-planar and multi-planar
// formats both begin with width, height and fourcc, so fmt.pix serves for either.
tb::LayoutSpec ChooseFormat(int camera, uint32_t type) {
  constexpr std::pair<uint32_t, tb::PixelFormat> kWanted[] = {
      {V4L2_PIX_FMT_NV12M, tb::PixelFormat::kNv12},  // In two buffers.
      {V4L2_PIX_FMT_YUYV, tb::PixelFormat::kYuyv},
      {V4L2_PIX_FMT_UYVY, tb::PixelFormat::kUyvy},
      {V4L2_PIX_FMT_NV12, tb::PixelFormat::kNv12}};
  for (const auto& [fourcc, pixels] : kWanted) {
    v4l2_format format = {};
    format.type = type;
    Control(camera, VIDIOC_G_FMT, &format, "this is not a camera");
    format.fmt.pix.pixelformat = fourcc;
    if (ioctl(camera, VIDIOC_TRY_FMT, &format) == 0 && format.fmt.pix.pixelformat != fourcc)
      continue;
    Control(camera, VIDIOC_S_FMT, &format, "setting the format");
    if (format.fmt.pix.pixelformat == fourcc) return LayoutOf(format, pixels);
  }
  return {.error = absl::NotFoundError("the camera has no NV12, YUYV or UYVY")};
}

// What V4L2 takes and gives for one frame.
struct Buffer {
  Buffer(uint32_t type, size_t count) {
    info.type = type;
    info.memory = V4L2_MEMORY_DMABUF;
    if (!IsMultiPlanar(type)) return;
    info.m.planes = planes.data();
    info.length = count;
  }
  int& fd(size_t plane) { return IsMultiPlanar(info.type) ? planes[plane].m.fd : info.m.fd; }

  v4l2_buffer info = {};
  std::array<v4l2_plane, VIDEO_MAX_PLANES> planes = {};
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    OrExit(absl::InvalidArgumentError("usage: example_v4l2_camera /dev/video0 heap:NAME|udmabuf"));
  }
  const int camera = open(argv[1], O_RDWR | O_CLOEXEC);
  if (camera < 0) OrExit(ErrnoError(argv[1]));
  uint32_t type = CaptureType(camera);
  const tb::Client client = OrExit(tb::Client::Connect());
  tb::Publisher stream = OrExit(client.CreateStream("camera", {.layout = ChooseFormat(camera, type),
                                                               .depth = kDepth,
                                                               .loans = kQueued,
                                                               .slots = kSlots,
                                                               .memory = {argv[2]}}));
  const size_t planes = stream.layout().buffers().size();
  // A V4L2 buffer for each slot, so that the driver attaches each dma-buf once.
  v4l2_requestbuffers buffers = {};
  buffers.count = kSlots;
  buffers.type = type;
  buffers.memory = V4L2_MEMORY_DMABUF;
  Control(camera, VIDIOC_REQBUFS, &buffers, "asking for dma-buf capture");

  std::map<uint32_t, tb::Loan> queued;
  const auto queue_one = [&] {
    tb::Loan loan = OrExit(stream.Acquire());
    Buffer empty(type, planes);
    empty.info.index = loan.slot();
    for (size_t plane = 0; plane < planes; ++plane) {
      empty.fd(plane) = OrExit(OrExit(loan.tensor(plane)).Export(tb::MapMode::kWrite)).fd;
    }
    Control(camera, VIDIOC_QBUF, &empty.info, "queueing a buffer");
    queued.emplace(empty.info.index, std::move(loan));
  };
  while (queued.size() < kQueued) queue_one();
  Control(camera, VIDIOC_STREAMON, &type, "starting the camera");

  while (true) {
    // V4L2 puts no fence on a queued buffer, so only VIDIOC_DQBUF says that it has been filled.
    Buffer full(type, planes);
    Control(camera, VIDIOC_DQBUF, &full.info, "waiting for a frame");
    if ((full.info.flags & V4L2_BUF_FLAG_ERROR) == 0) {
      const int64_t taken =
          absl::ToInt64Nanoseconds(absl::DurationFromTimeval(full.info.timestamp));
      OrExit(stream.Publish(std::move(queued.at(full.info.index)), {.timestamp_ns = taken}));
    }
    queued.erase(full.info.index);
    queue_one();
  }
}
