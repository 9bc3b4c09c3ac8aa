// Both elements over dma-bufs: a pool of the daemon's, and a camera's own.

#include <gst/allocators/allocators.h>
#include <sys/stat.h>

#include "tests/gstreamer/helpers.h"
#include "tests/guest/devices.h"

namespace tensorbroker::test {
namespace {

class GStreamerDmaBuf : public DaemonTest {
 protected:
  GStreamerDmaBuf() : DaemonTest({.as_root = true}) {}
};

TEST_F(GStreamerDmaBuf, UpstreamAndDownstreamGetTheSameOne) {
  SKIP_WITHOUT(kSystemHeap);
  InitGStreamer();
  const std::string caps = "video/x-raw,format=NV12,width=64,height=48,framerate=30/1";
  const Harness sink(
      "tensorbrokersink stream=video memory=heap:system allow-copy=false sync=false async=false "
      "wait-for-subscribers=1");
  gst_harness_set_src_caps_str(sink, caps.c_str());
  const Harness source("tensorbrokersrc stream=video allow-copy=false");
  gst_harness_play(source);
  const auto inode = [](GstBuffer* buffer) -> uint64_t {
    struct stat status = {};
    GstMemory* const memory = gst_buffer_peek_memory(buffer, 0);
    if (gst_is_dmabuf_memory(memory)) fstat(gst_dmabuf_memory_get_fd(memory), &status);
    return status.st_ino;
  };
  const Ref<GstBufferPool> pool = OfferedPool(sink, caps);
  for (int seed = 0; seed < 30; ++seed) {
    GstBuffer* const written = Borrow(pool, seed);
    const uint64_t written_inode = inode(written);
    const std::string pixels = PixelsOf(written, caps);
    ASSERT_NE(written_inode, 0);
    ASSERT_EQ(gst_harness_push(sink, written), GST_FLOW_OK);
    const Ref<GstBuffer> read = source.Pull();
    EXPECT_EQ(inode(read.get()), written_inode);
    EXPECT_TRUE(PixelsOf(read.get(), caps) == pixels);
  }
}

TEST_F(GStreamerDmaBuf, ACamerasOwnBuffersCrossWithNoCopy) {
  SKIP_WITHOUT_VIVID();
  InitGStreamer();
  for (const auto& [device, caps, buffers] : {std::tuple(kVivid, "video/x-raw,format=YUY2", 1),
                                              {kVivid, "video/x-bayer,format=bggr", 1},
                                              {kMultiPlanarVivid, "video/x-raw,format=NV12", 2}}) {
    SCOPED_TRACE(caps);
    ASSERT_TRUE(Eventually([&] { return daemon_.Stats().streams() == 0; }));
    const Process camera({"gst-launch-1.0", "--quiet", "v4l2src", absl::StrCat("device=", device),
                          "!", absl::StrCat(caps, ",width=320,height=180"), "!", "tensorbrokersink",
                          "stream=camera", "allow-copy=false"});
    Subscriber subscriber = Must(Connect().Subscribe("camera", {.wait = kPatience}));
    const Frame held = Must(subscriber.Receive(kPatience));
    const std::string pixels = PixelsOf(held);
    std::set<uint64_t> ids;
    for (int count = 0; count < 40; ++count)
      ids.insert(Must(Must(subscriber.Receive(kPatience)).shared_buffer()).id());
    EXPECT_EQ(held.memory(), "imported:dma-buf");
    EXPECT_EQ(held.layout().buffers().size(), buffers);
    EXPECT_LE(ids.size(), 20);
    EXPECT_TRUE(PixelsOf(held) == pixels);  // vivid writes the time into each frame.
    // Its bars run from white to black.
    const size_t row = Must(held.tensor(0)).byte_size() / 180;
    EXPECT_GT(static_cast<uint8_t>(pixels[179 * row + 2]), 150);
    EXPECT_LT(static_cast<uint8_t>(pixels[180 * row - 2]), 50);
  }
}

TEST_F(GStreamerDmaBuf, ACameraNeedsNoCaps) {
  SKIP_WITHOUT_VIVID();
  InitGStreamer();
  for (const char* device : {kVivid, kMultiPlanarVivid}) {
    const Pipeline camera(absl::StrCat("v4l2src num-buffers=3 device=", device,
                                       " ! tensorbrokersink allow-copy=false stream=", device));
    camera.PlayToTheEnd();
    const Frame last = Must(Must(Connect().Subscribe(device, {.history = 1})).Receive(kPatience));
    EXPECT_EQ(last.memory(), "imported:dma-buf");
    EXPECT_TRUE(last.layout().image());
  }
}

TEST_F(GStreamerDmaBuf, TheCapsSayDmaBufWhereDownstreamNeedsThem) {
  SKIP_WITHOUT(kSystemHeap);
  InitGStreamer();
  const std::string features =
      "video/x-raw(memory:DMABuf),width=64,height=48,framerate=30/1,format=";
  const std::string tiled = "DMA_DRM,drm-format=NV12:0x0100000000000002";
  const Tensor memory = Must(Connect().CreateTensor(Bytes(8192), {.memory = {"heap:system"}}));
  for (const auto& [sent, wanted] : {std::pair<std::string, std::string>("NV12", "NV12"),
                                     {"NV12", "DMA_DRM,drm-format=NV12"},
                                     {"DMA_DRM,drm-format=NV12", "NV12"},
                                     {tiled, tiled}}) {
    ASSERT_TRUE(Eventually([&] { return daemon_.Stats().streams() == 0; }));
    const Harness sink(
        "tensorbrokersink stream=video allow-copy=false sync=false async=false "
        "wait-for-subscribers=1");
    gst_harness_set_src_caps_str(sink, (features + sent).c_str());
    const Harness source("tensorbrokersrc stream=video allow-copy=false");
    gst_harness_set_sink_caps_str(source, (features + wanted).c_str());
    gst_harness_play(source);
    GstAllocator* const allocator = gst_dmabuf_allocator_new();
    GstBuffer* const buffer = gst_buffer_new();
    gst_buffer_append_memory(
        buffer,
        gst_dmabuf_allocator_alloc(allocator, dup(Must(Must(memory.shared_buffer()).fd())), 8192));
    gst_object_unref(allocator);
    ASSERT_EQ(gst_harness_push(sink, buffer), GST_FLOW_OK);
    EXPECT_TRUE(gst_is_dmabuf_memory(gst_buffer_peek_memory(source.Pull().get(), 0)));
    EXPECT_TRUE(source.HasCaps(features + wanted));
    const Frame frame = Must(Must(Connect().Subscribe("video", {.history = 1})).Receive(kPatience));
    EXPECT_EQ(DrmModifier(frame.layout()), sent == tiled ? 0x0100000000000002 : 0);
  }
}

}  // namespace
}  // namespace tensorbroker::test
