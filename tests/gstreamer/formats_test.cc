// Every raw format of videotestsrc, through both elements.

#include "absl/strings/ascii.h"
#include "tensorbroker/image.h"
#include "tests/gstreamer/helpers.h"

namespace tensorbroker::test {
namespace {

using GStreamerFormats = GStreamerTest;

std::vector<std::string> CapsOfEachFormat() {
  const Harness pattern("videotestsrc");
  const Ref<GstCaps> all(gst_pad_get_pad_template_caps(GST_PAD_PEER(pattern->sinkpad)));
  std::vector<std::string> each;
  for (guint kind = 0; kind < gst_caps_get_size(all.get()); ++kind) {
    const GstStructure* const fields = gst_caps_get_structure(all.get(), kind);
    const GValue* const formats = gst_structure_get_value(fields, "format");
    for (guint i = 0; i < gst_value_list_get_size(formats); ++i) {
      each.push_back(absl::StrCat(gst_structure_get_name(fields), ",format=",
                                  g_value_get_string(gst_value_list_get_value(formats, i)),
                                  ",width=35,height=17,framerate=30/1"));
    }
  }
  return each;
}

// Checks the table against GStreamer's own account of where each component starts.
void ExpectSameComponents(const Frame& frame, const std::string& caps) {
  const GstVideoInfo info = InfoOf(caps);
  const std::string name(PixelFormatName(frame.layout().image()->format));
  const auto start_of = [&info](int component) {
    return GST_VIDEO_INFO_COMP_OFFSET(&info, component);
  };
  EXPECT_EQ(frame.size(), info.finfo->n_planes);
  for (const TensorSpec& plane : frame.layout().tensors()) {
    EXPECT_EQ(BitsOf(plane.dtype), name == "RGB565" ? 16 : GST_ROUND_UP_8(info.finfo->bits));
    if (plane.name == "pixels") continue;
    const auto component = static_cast<int>(std::string("YUV").find(plane.name[0]));
    EXPECT_EQ(plane.offset, start_of(component));
    EXPECT_EQ(plane.shape[0], GST_VIDEO_INFO_COMP_HEIGHT(&info, component));
    EXPECT_EQ(plane.shape[1], GST_VIDEO_INFO_COMP_WIDTH(&info, component));
  }
  if (frame.size() == 1 && info.finfo->n_components >= 3 && name != "RGB565") {
    const char* const letters = GST_VIDEO_INFO_IS_RGB(&info) ? "RGB" : "YUV";
    for (const int component : {0, 1, 2})
      EXPECT_EQ(name.find(letters[component]), start_of(component));
  }
#if GST_CHECK_VERSION(1, 24, 0)
  if (const guint32 fourcc = gst_video_dma_drm_fourcc_from_format(info.finfo->format)) {
    EXPECT_EQ(DrmFourcc(frame.layout().image()->format), fourcc);
  }
#endif
}

TEST_F(GStreamerFormats, EachCrossesByteForByteAtAnOddSizeWithNoCopy) {
  const Harness source("tensorbrokersrc stream=video allow-copy=false forward-eos=false");
  gst_harness_play(source);
  std::set<PixelFormat> typed;
  const std::vector<std::string> formats = CapsOfEachFormat();
  ASSERT_GT(formats.size(), 100);
  for (const std::string& caps : formats) {
    SCOPED_TRACE(caps);
    const Pipeline sink("videotestsrc num-buffers=1 pattern=colors ! " + caps +
                        " ! identity name=tap ! tensorbrokersink stream=video sync=false "
                        "allow-copy=false wait-for-subscribers=1 depth=1");
    std::string sent;
    void (*const tap)(GstElement*, GstBuffer*, std::string*) =
        [](GstElement*, GstBuffer* buffer, std::string* bytes) { *bytes = BytesOf(buffer); };
    g_signal_connect(sink.Named("tap").get(), "handoff", G_CALLBACK(tap), &sent);
    sink.PlayToTheEnd();
    EXPECT_TRUE(BytesOf(source.Pull().get()) == sent);
    EXPECT_TRUE(source.HasCaps(caps));

    const Frame frame = Must(Must(Connect().Subscribe("video", {.history = 1})).Receive(kPatience));
    if (!frame.layout().image()) continue;
    typed.insert(frame.layout().image()->format);
    if (caps.starts_with("video/x-raw")) ExpectSameComponents(frame, caps);
  }
  EXPECT_GE(typed.size(), 30);  // Before 1.24 it makes no mosaic of 16 bits.
}

TEST_F(GStreamerFormats, AMosaicOfTenBitsIsUint16AndKeepsItsCaps) {
  const std::string caps = "video/x-bayer,format=grbg10le,width=6,height=2,framerate=30/1";
  const Harness sink("tensorbrokersink stream=video sync=false async=false wait-for-subscribers=2");
  gst_harness_set_src_caps_str(sink, caps.c_str());
  Subscriber subscriber = Must(Connect().Subscribe("video"));
  const Harness source("tensorbrokersrc stream=video allow-copy=false");
  gst_harness_play(source);
  const Ref<GstBuffer> sent(WithNoise(gst_buffer_new_allocate(nullptr, 32, nullptr), 1));
  ASSERT_EQ(gst_harness_push(sink, gst_buffer_ref(sent.get())), GST_FLOW_OK);
  const Frame frame = Must(subscriber.Receive(kPatience));
  EXPECT_EQ(frame.layout().ToString(), "GRBG16 6x2");
  EXPECT_EQ(PixelsOf(frame),
            BytesOf(sent.get()).substr(0, 12) + BytesOf(sent.get()).substr(16, 12));
  EXPECT_EQ(BytesOf(source.Pull().get()).substr(16, 12), PixelsOf(frame).substr(12));
  EXPECT_TRUE(source.HasCaps(caps));
}

TEST_F(GStreamerFormats, AnUpstreamThatCanMakeAnythingMakesOneOfTheFirstFormats) {
  const Pipeline sink("videotestsrc ! videoconvert ! tensorbrokersink stream=video");
  sink.Play();
  const Frame frame = Must(Must(Connect().Subscribe("video")).Receive(kPatience));
  EXPECT_LE(frame.layout().image()->format, PixelFormat::kGray8);
}

}  // namespace
}  // namespace tensorbroker::test
