// Both elements over a pool of dma-bufs.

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

}  // namespace
}  // namespace tensorbroker::test
