// tensorbrokersrc in gst-check's harness, with a C++ publisher.

#include <gst/allocators/allocators.h>
#include <unistd.h>

#include <csignal>
#include <optional>

#include "absl/time/clock.h"
#include "tests/gstreamer/helpers.h"

namespace tensorbroker::test {
namespace {

constexpr char kTinyGray[] = "video/x-raw,format=GRAY8,width=8,height=8";

class GStreamerSource : public GStreamerTest {
 protected:
  // The source starts first, and waits for the stream.
  void Start(const LayoutSpec& layout, const std::string& properties = "", bool reads_meta = true) {
    source_.emplace("tensorbrokersrc stream=video " + properties);
    if (reads_meta)
      gst_harness_add_propose_allocation_meta(*source_, GST_VIDEO_META_API_TYPE, nullptr);
    gst_harness_play(*source_);
    Create(layout);
  }

  void Create(const LayoutSpec& layout) {
    publisher_.reset();
    publisher_ = Must(
        Connect().CreateStream("video", {.layout = layout, .slots = slots_, .wait = kPatience}));
    Must(publisher_->WaitForSubscribers(1, kPatience));
  }

  Ref<GstBuffer> ExpectCrosses(const std::string& caps, const PublishOptions& options = {}) {
    const std::string pixels = PublishNoise(*publisher_, ++seed_, options);
    Ref<GstBuffer> buffer = source_->Pull();
    EXPECT_TRUE(source_->HasCaps(caps));
    EXPECT_TRUE(PixelsOf(buffer.get(), caps) == pixels) << caps;
    return buffer;
  }

  void TearDown() override {
    source_.reset();
    publisher_.reset();
    GStreamerTest::TearDown();
  }

  std::optional<Harness> source_;
  std::optional<Publisher> publisher_;
  uint32_t seed_ = 0;
  uint32_t slots_ = 0;  // Given, so that even small frames have descriptors, which show no copy.
};

TEST_F(GStreamerSource, WrapsPaddedPlanesInOneDescriptorOrTwo) {
  Start(Gray8(8, 8), "allow-copy=false");
  for (const bool apart : {false, true}) {
    Must(publisher_->SetLayout(Nv12(
        1920, 1080, {.row_alignment = 2048, .height_alignment = 16, .buffer_per_plane = apart})));
    const Ref<GstBuffer> buffer = ExpectCrosses("video/x-raw,format=NV12,width=1920,height=1080");
    const GstVideoMeta* const meta = gst_buffer_get_video_meta(buffer.get());
    EXPECT_EQ(meta->stride[1], 2048);
    EXPECT_EQ(meta->offset[1], 2048 * 1088);
    ASSERT_EQ(gst_buffer_n_memory(buffer.get()), apart ? 2 : 1);

    GstMemory* const chroma = gst_buffer_peek_memory(buffer.get(), apart ? 1 : 0);
    ASSERT_TRUE(gst_is_fd_memory(chroma));
    std::array<char, 64> by_fd = {};
    ASSERT_EQ(
        pread(gst_fd_memory_get_fd(chroma), by_fd.data(), by_fd.size(), apart ? 0 : 2048 * 1088),
        by_fd.size());
    EXPECT_EQ(gst_buffer_memcmp(buffer.get(), meta->offset[1], by_fd.data(), by_fd.size()), 0);
  }
}

TEST_F(GStreamerSource, FollowsOddSizesAndPlainTensors) {
  Start(I420(35, 17), "allow-copy=false");
  ExpectCrosses("video/x-raw,format=I420,width=35,height=17");
  Must(publisher_->SetLayout(LayoutOf({.dtype = DType::kUint8, .shape = {71, 99, 3}})));
  ExpectCrosses("video/x-raw,format=RGB,width=99,height=71");
}

TEST_F(GStreamerSource, CopiesOnlyForADownstreamThatWouldMisreadTheRows) {
  slots_ = 16;
  Start(Rgb(33, 17, {.row_alignment = 4}), "", /*reads_meta=*/false);
  const std::string caps = "video/x-raw,format=RGB,width=33,height=17";
  EXPECT_TRUE(gst_is_fd_memory(gst_buffer_peek_memory(ExpectCrosses(caps).get(), 0)));
  Must(publisher_->SetLayout(Rgb(33, 17)));
  for (int i = 0; i < 2; ++i)
    EXPECT_EQ(gst_buffer_get_video_meta(ExpectCrosses(caps).get()), nullptr);
  EXPECT_THAT(source_->Complaint(), HasSubstr("copying frames"));
  EXPECT_EQ(source_->Complaint(absl::ZeroDuration()), "");
}

TEST_F(GStreamerSource, FailsIfItMayNotCopy) {
  Start(Rgb(33, 17), "allow-copy=false", /*reads_meta=*/false);
  PublishNoise(*publisher_, 1);
  EXPECT_THAT(source_->Complaint(), HasSubstr("error: stream \"video\": allow-copy is false"));
}

TEST_F(GStreamerSource, RefusesAStreamThatIsNotVideo) {
  Start(LayoutOf({.dtype = DType::kFloat32, .shape = {1, 1000}}));
  PublishNoise(*publisher_, 1);
  EXPECT_THAT(source_->Complaint(), HasSubstr("float32[1,1000], which is not raw video"));
}

TEST_F(GStreamerSource, APartOfABufferOutlivesTheElement) {
  slots_ = 16;
  Start(Gray8(8, 8));
  const Ref<GstBuffer> part(
      gst_buffer_copy_region(ExpectCrosses(kTinyGray).get(), GST_BUFFER_COPY_MEMORY, 8, 16));
  ASSERT_TRUE(gst_is_fd_memory(gst_buffer_peek_memory(part.get(), 0)));
  std::array<char, 64> expected = {};
  FillNoise(expected.data(), expected.size(), seed_);
  source_.reset();
  for (int i = 0; i < 1000; ++i) PublishNoise(*publisher_, 100 + i);
  EXPECT_EQ(gst_buffer_memcmp(part.get(), 0, &expected[8], 16), 0);
}

TEST_F(GStreamerSource, AWriterDownstreamGetsACopy) {
  Start(Gray8(8, 8));
  Subscriber other = Must(Connect().Subscribe("video"));
  const Ref<GstBuffer> buffer(gst_buffer_make_writable(ExpectCrosses(kTinyGray).release()));
  const std::string pixels = PixelsOf(buffer.get(), kTinyGray);
  EXPECT_NE(PixelsOf(WithNoise(buffer.get(), 99), kTinyGray), pixels);
  EXPECT_EQ(PixelsOf(Must(other.Receive(kPatience))), pixels);
}

TEST_F(GStreamerSource, CopiesWhileDownstreamKeepsEveryFrame) {
  slots_ = 16;
  Start(Gray8(8, 8), "max-held=3");
  std::vector<Ref<GstBuffer>> kept;
  for (int i = 0; i < 10; ++i) {
    kept.push_back(ExpectCrosses(kTinyGray));
    EXPECT_EQ(gst_is_fd_memory(gst_buffer_peek_memory(kept.back().get(), 0)), i < 2);
  }
  EXPECT_THAT(source_->Complaint(), HasSubstr("copying frames: downstream keeps"));
  kept.clear();
  EXPECT_TRUE(gst_is_fd_memory(gst_buffer_peek_memory(ExpectCrosses(kTinyGray).get(), 0)));
}

TEST_F(GStreamerSource, WaitsForDownstreamToLetGoAndMarksTheGap) {
  Start(Gray8(8, 8), "max-held=1");
  Ref<GstBuffer> held = ExpectCrosses(kTinyGray);
  for (int i = 0; i < 20; ++i) PublishNoise(*publisher_, i);
  EXPECT_THAT(source_->Complaint(), HasSubstr("downstream holds 1, which is max-held"));
  held.reset();
  held = source_->Pull();
  EXPECT_EQ(held->offset, 16);  // The oldest of the last six.
  EXPECT_TRUE(GST_BUFFER_IS_DISCONT(held.get()));
}

TEST_F(GStreamerSource, NeedsNoDaemonForAnySlot) {
  slots_ = 16;
  Start(Gray8(8, 8));
  ExpectCrosses(kTinyGray);
  kill(daemon_.process().pid(), SIGSTOP);
  for (int i = 0; i < 40; ++i) {
    EXPECT_TRUE(gst_is_fd_memory(gst_buffer_peek_memory(ExpectCrosses(kTinyGray).get(), 0)));
  }
  kill(daemon_.process().pid(), SIGCONT);
}

TEST_F(GStreamerSource, StartsBeforeTheDaemon) {
  daemon_.Kill();
  source_.emplace("tensorbrokersrc stream=video");
  gst_harness_play(*source_);
  daemon_.Start();
  Create(Gray8(8, 8));
  ExpectCrosses(kTinyGray);
}

TEST_F(GStreamerSource, SwitchesStreamWhilePlayingEvenFromOneThatIsMissing) {
  Start(Gray8(8, 8));
  const Ref<GstBuffer> held = ExpectCrosses(kTinyGray);
  const std::string pixels = PixelsOf(held.get(), kTinyGray);
  Publisher first = *std::move(publisher_);
  g_object_set((*source_)->element, "stream", "missing", nullptr);
  absl::SleepFor(absl::Milliseconds(100));
  g_object_set((*source_)->element, "stream", "other", nullptr);
  publisher_ = Must(Connect().CreateStream("other", {.layout = Gray8(16, 4)}));
  Must(publisher_->WaitForSubscribers(1, kPatience));
  for (int i = 0; i < 100; ++i) PublishNoise(first, i);
  EXPECT_TRUE(
      GST_BUFFER_IS_DISCONT(ExpectCrosses("video/x-raw,format=GRAY8,width=16,height=4").get()));
  EXPECT_EQ(PixelsOf(held.get(), kTinyGray), pixels);
}

TEST_F(GStreamerSource, OutlastsAPublisherAndAFlushAndEndsWithTheStream) {
  Start(Gray8(8, 8));
  EXPECT_EQ(ExpectCrosses(kTinyGray, {.timestamp_ns = 1234})->pts, 1234);
  Create(Gray8(16, 4));
  EXPECT_EQ(ExpectCrosses("video/x-raw,format=GRAY8,width=16,height=4")->offset, 2);
  gst_element_send_event((*source_)->element, gst_event_new_flush_start());
  gst_element_send_event((*source_)->element, gst_event_new_flush_stop(TRUE));
  EXPECT_EQ(ExpectCrosses("video/x-raw,format=GRAY8,width=16,height=4")->offset, 3);
  Must(publisher_->End());
  EXPECT_TRUE(Eventually([this] { return GST_PAD_IS_EOS((*source_)->sinkpad); }));
}

}  // namespace
}  // namespace tensorbroker::test
