// Captures YUYV from a V4L2 camera straight into the pool of the stream "camera". The CPU never
// touches a pixel.

#include <fcntl.h>
#include <linux/videodev2.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <string>

#include "or_exit.h"
#include "tensorbroker/client.h"

namespace tb = tensorbroker;
using examples::OrExit;

namespace {

constexpr uint32_t kCapture = V4L2_BUF_TYPE_VIDEO_CAPTURE;
// 2 in the window + 3 queued in the driver + 4 that subscribers may hold.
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

// Keeps the camera's size, and takes the driver's own stride and padding.
tb::LayoutSpec ChooseFormat(int camera) {
  v4l2_format format{.type = kCapture};
  const v4l2_pix_format& picture = format.fmt.pix;
  Control(camera, VIDIOC_G_FMT, &format, "this is no single-planar camera");
  format.fmt.pix.pixelformat = V4L2_PIX_FMT_YUYV;
  Control(camera, VIDIOC_S_FMT, &format, "setting the format");
  if (picture.pixelformat != V4L2_PIX_FMT_YUYV) OrExit(absl::NotFoundError("it has no YUYV"));
  tb::LayoutSpec layout =
      tb::Yuyv(picture.width, picture.height, {.row_strides = {picture.bytesperline}});
  layout.buffers = {{.size = picture.sizeimage}};
  return layout;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    OrExit(absl::InvalidArgumentError("usage: example_v4l2_camera /dev/video0 heap:NAME|udmabuf"));
  }
  const int camera = open(argv[1], O_RDWR | O_CLOEXEC);
  if (camera < 0) OrExit(ErrnoError(argv[1]));
  const tb::Client client = OrExit(tb::Client::Connect());
  tb::Publisher stream = OrExit(client.CreateStream("camera", {.layout = ChooseFormat(camera),
                                                               .depth = kDepth,
                                                               .loans = kQueued,
                                                               .slots = kSlots,
                                                               .memory = {argv[2]}}));
  // A V4L2 buffer for each slot, so that the driver attaches each dma-buf once.
  v4l2_requestbuffers buffers{.count = kSlots, .type = kCapture, .memory = V4L2_MEMORY_DMABUF};
  Control(camera, VIDIOC_REQBUFS, &buffers, "asking for dma-buf capture");

  std::map<uint32_t, tb::Loan> queued;
  const auto queue_one = [&] {
    tb::Loan loan = OrExit(stream.Acquire());
    v4l2_buffer empty{.index = loan.slot(), .type = kCapture, .memory = V4L2_MEMORY_DMABUF};
    empty.m.fd = OrExit(OrExit(loan.tensor()).Export(tb::MapMode::kWrite)).fd;
    Control(camera, VIDIOC_QBUF, &empty, "queueing a buffer");
    queued.emplace(empty.index, std::move(loan));
  };
  while (queued.size() < kQueued) queue_one();
  uint32_t type = kCapture;
  Control(camera, VIDIOC_STREAMON, &type, "starting the camera");

  while (true) {
    // A queued buffer has no fence. Only this says that it is full.
    v4l2_buffer full{.type = kCapture, .memory = V4L2_MEMORY_DMABUF};
    Control(camera, VIDIOC_DQBUF, &full, "waiting for a frame");
    if ((full.flags & V4L2_BUF_FLAG_ERROR) == 0) {
      const int64_t taken = absl::ToInt64Nanoseconds(absl::DurationFromTimeval(full.timestamp));
      OrExit(stream.Publish(std::move(queued.at(full.index)), {.timestamp_ns = taken}));
    }
    queued.erase(full.index);
    queue_one();
  }
}
