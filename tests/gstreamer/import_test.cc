// The sink with an upstream that has sealed memfds of its own. dma_buf_test.cc has a real driver.

#include <fcntl.h>
#include <gst/allocators/allocators.h>
#include <sys/mman.h>

#include <optional>

#include "tests/gstreamer/helpers.h"

namespace tensorbroker::test {
namespace {

constexpr char kImportedVideo[] = "video/x-raw,format=NV12,width=64,height=48,framerate=30/1";
constexpr gsize kImportedBytes = gsize{64} * 72;

GstBuffer* InMemfd(int seals = F_SEAL_SHRINK) {
  constexpr gsize kLead = 100;
  const int fd = memfd_create("upstream", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  EXPECT_EQ(ftruncate(fd, kLead + kImportedBytes), 0);
  EXPECT_EQ(fcntl(fd, F_ADD_SEALS, seals), 0);
  GstAllocator* const allocator = gst_fd_allocator_new();
  GstMemory* const memory =
      gst_fd_allocator_alloc(allocator, fd, kLead + kImportedBytes, GST_FD_MEMORY_FLAG_NONE);
  gst_object_unref(allocator);
  gst_memory_resize(memory, kLead, kImportedBytes);
  GstBuffer* const buffer = gst_buffer_new();
  gst_buffer_append_memory(buffer, memory);
  return buffer;
}

struct MemfdPool {
  GstBufferPool parent;
};
struct MemfdPoolClass {
  GstBufferPoolClass parent;
};
G_DEFINE_TYPE(MemfdPool, memfd_pool, GST_TYPE_BUFFER_POOL)  // NOLINT: GLib's macro.
void memfd_pool_init(MemfdPool* /*pool*/) {}
void memfd_pool_class_init(MemfdPoolClass* klass) {
  klass->parent.alloc_buffer = [](GstBufferPool*, GstBuffer** out, GstBufferPoolAcquireParams*) {
    *out = InMemfd();
    return GST_FLOW_OK;
  };
  klass->parent.reset_buffer = nullptr;  // It would undo the offset.
}

class GStreamerImport : public GStreamerTest {
 protected:
  void Start(const std::string& properties, guint buffers) {
    sink_.emplace("tensorbrokersink stream=video sync=false async=false depth=2 " + properties);
    gst_harness_set_src_caps_str(*sink_, kImportedVideo);
    subscriber_ = Must(Connect().Subscribe("video", {.max_held = 8}));
    pool_.reset(GST_BUFFER_POOL(gst_object_ref_sink(g_object_new(memfd_pool_get_type(), nullptr))));
    GstStructure* const config = gst_buffer_pool_get_config(pool_.get());
    gst_buffer_pool_config_set_params(config, nullptr, kImportedBytes, buffers, buffers);
    ASSERT_TRUE(gst_buffer_pool_set_config(pool_.get(), config));
    ASSERT_TRUE(gst_buffer_pool_set_active(pool_.get(), TRUE));
  }

  Frame Cross(GstBuffer* buffer) {
    const std::string pixels = PixelsOf(buffer, kImportedVideo);
    EXPECT_EQ(gst_harness_push(*sink_, buffer), GST_FLOW_OK);
    Frame frame = Must(subscriber_->Receive(kPatience));
    EXPECT_TRUE(PixelsOf(frame) == pixels);
    return frame;
  }
  Frame CrossNext() { return Cross(Borrow(pool_, ++seed_)); }

  void TearDown() override {
    subscriber_.reset();
    sink_.reset();
    gst_buffer_pool_set_active(pool_.get(), FALSE);
    GStreamerTest::TearDown();
  }

  std::optional<Harness> sink_;
  std::optional<Subscriber> subscriber_;
  Ref<GstBufferPool> pool_;
  uint32_t seed_ = 0;
};

TEST_F(GStreamerImport, EachBufferIsImportedOnceAndAHeldOneIsNotFilledAgain) {
  Start("allow-copy=false", 6);
  const Frame held = CrossNext();
  const std::string pixels = PixelsOf(held);
  std::set<uint64_t> ids = {Must(held.shared_buffer()).id()};
  for (int frame = 0; frame < 40; ++frame) ids.insert(Must(CrossNext().shared_buffer()).id());
  EXPECT_EQ(held.memory(), "imported:memfd");
  EXPECT_EQ(ids.size(), 6);
  EXPECT_TRUE(PixelsOf(held) == pixels);
  EXPECT_EQ(sink_->Complaint(absl::ZeroDuration()), "");
}

TEST_F(GStreamerImport, AHeldBufferStaysOutThroughTheEndAndASeek) {
  Start("allow-copy=false", 6);
  const Frame held = CrossNext();
  const std::string pixels = PixelsOf(held);
  gst_harness_push_event(*sink_, gst_event_new_eos());
  EXPECT_ERROR(subscriber_->Receive(kPatience), kOutOfRange, "ended");
  Flush(*sink_);
  for (int frame = 0; frame < 20; ++frame) CrossNext();
  EXPECT_TRUE(PixelsOf(held) == pixels);
}

TEST_F(GStreamerImport, UpstreamIsAskedForTheWindowAndTheSubscribers) {
  Start("", 1);
  const Ref<GstCaps> caps(gst_caps_from_string(kImportedVideo));
  const Ref<GstQuery> query(gst_query_new_allocation(caps.get(), FALSE));
  ASSERT_TRUE(gst_pad_peer_query((*sink_)->srcpad, query.get()));
  guint least = 0;
  gst_query_parse_nth_allocation_pool(query.get(), 0, nullptr, nullptr, &least, nullptr);
  EXPECT_EQ(least, 2 + 8 + 1);
}

TEST_F(GStreamerImport, AnUpstreamThatWaitsForASubscriberGetsItsBufferWithNoFurtherFrame) {
  Start("allow-copy=false", 5);
  std::vector<Frame> held;
  while (held.size() < 5) held.push_back(CrossNext());
  EXPECT_THAT(sink_->Complaint(), HasSubstr("subscribers and the window hold nearly all 5"));
  held.clear();
  EXPECT_EQ(CrossNext().memory(), "imported:memfd");
}

TEST_F(GStreamerImport, ItCopiesRatherThanLetSubscribersStarveUpstream) {
  Start("", 6);
  std::vector<Frame> held;
  while (held.size() < 8) held.push_back(CrossNext());
  EXPECT_EQ(held[3].memory(), "imported:memfd");
  EXPECT_EQ(held[4].memory(), "shm");
  EXPECT_THAT(sink_->Complaint(), HasSubstr("copying frames: upstream has too few buffers"));
}

TEST_F(GStreamerImport, TooFewBuffersForTheWindowAreSaid) {
  Start("allow-copy=false", 4);
  EXPECT_EQ(gst_harness_push(*sink_, Borrow(pool_, 1)), GST_FLOW_ERROR);
  EXPECT_THAT(sink_->Complaint(), HasSubstr("too few buffers: 4, where depth=2 needs 5"));
}

TEST_F(GStreamerImport, BuffersWithNoPoolAreCountedFirst) {
  Start("", 1);
  for (const size_t count : {2, 5}) {
    gst_harness_set_src_caps_str(*sink_, absl::StrCat(kImportedVideo, ",count=", count).c_str());
    std::vector<Ref<GstBuffer>> ring(count);
    for (Ref<GstBuffer>& buffer : ring) buffer.reset(WithNoise(InMemfd(), ++seed_));
    for (size_t frame = 0; frame < 20; ++frame) {
      EXPECT_EQ(Cross(gst_buffer_ref(ring[frame % count].get())).memory(),
                count == 5 && frame >= 5 ? "imported:memfd" : "shm");
    }
  }
  EXPECT_THAT(sink_->Complaint(), HasSubstr("too few buffers: 2"));
}

TEST_F(GStreamerImport, ABufferThatComesTwiceIsCopied) {
  Start("", 6);
  const Ref<GstBuffer> repeated(Borrow(pool_, 1));
  for (const char* memory : {"imported:memfd", "shm", "shm"})
    EXPECT_EQ(Cross(gst_buffer_ref(repeated.get())).memory(), memory);
  EXPECT_THAT(sink_->Complaint(), HasSubstr("still has a frame in it"));
}

TEST_F(GStreamerImport, AMemfdThatCouldShrinkIsRefusedWithTheCure) {
  Start("allow-copy=false", 1);
  EXPECT_EQ(gst_harness_push(*sink_, InMemfd(/*seals=*/0)), GST_FLOW_ERROR);
  EXPECT_THAT(sink_->Complaint(), HasSubstr("F_SEAL_SHRINK"));
}

}  // namespace
}  // namespace tensorbroker::test
