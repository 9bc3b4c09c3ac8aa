// GstSample as Tensor and TensorSet.

#include "tensorbroker/gstreamer.h"
#include "tests/gstreamer/helpers.h"

namespace tensorbroker::test {
namespace {

constexpr char kOddNv12[] = "video/x-raw,format=NV12,width=35,height=17";

class GStreamerSample : public testing::Test {
 protected:
  GStreamerSample() { InitGStreamer(); }

  static GstBuffer* Noise(size_t size) {
    return WithNoise(gst_buffer_new_allocate(nullptr, size, nullptr), size);
  }

  // Takes `buffer`.
  static Ref<GstSample> SampleOf(GstBuffer* buffer, const char* caps) {
    return Ref<GstSample>(gst_sample_new(Ref<GstBuffer>(buffer).get(),
                                         Ref<GstCaps>(gst_caps_from_string(caps)).get(), nullptr,
                                         nullptr));
  }
};

TEST_F(GStreamerSample, ShowsPlanesInSeparateMemoriesWithNoCopy) {
  GstBuffer* const buffer = gst_buffer_append(Noise(1280), Noise(548));  // No padding at the end.
  gsize offsets[GST_VIDEO_MAX_PLANES] = {64, 1280};
  gint strides[GST_VIDEO_MAX_PLANES] = {64, 64};
  gst_buffer_add_video_meta_full(buffer, GST_VIDEO_FRAME_FLAG_NONE, GST_VIDEO_FORMAT_NV12, 35, 17,
                                 2, offsets, strides);
  const Ref<GstSample> sample = SampleOf(buffer, kOddNv12);
  const TensorSet set = Must(WrapSample(sample.get()));
  EXPECT_EQ(set.kind(), StorageKind::kGstSample);
  EXPECT_EQ(set.layout().ToString(), "NV12 35x17 in 2 buffers");
  EXPECT_EQ(PixelsOf(set), PixelsOf(buffer, kOddNv12));

  const Tensor chroma = Must(set.tensor("UV"));
  EXPECT_EQ(chroma.holder().get(), sample.get());
  EXPECT_FALSE(chroma.Map(MapMode::kWrite).ok());
  GstMapInfo map;
  ASSERT_TRUE(gst_buffer_map_range(buffer, 1, 1, &map, GST_MAP_READ));
  EXPECT_EQ(static_cast<void*>(Must(chroma.Map(MapMode::kRead)).data()), map.data);
  gst_buffer_unmap(buffer, &map);
}

TEST_F(GStreamerSample, KeepsTheBufferUntilTheLastMappingGoes) {
  std::array<int16_t, 4> audio = {1, 2, 3, 4};
  bool freed = false;
  GstBuffer* const buffer = gst_buffer_new_wrapped_full(
      GST_MEMORY_FLAG_READONLY, audio.data(), sizeof audio, 0, sizeof audio, &freed,
      [](gpointer flag) { *static_cast<bool*>(flag) = true; });
  TensorMapping mapping = Must(Must(WrapSample(SampleOf(buffer, "audio/x-raw").get(),
                                               {.dtype = DType::kInt16, .shape = {2, 2}}))
                                   .Map(MapMode::kRead));
  EXPECT_FALSE(freed);
  EXPECT_EQ(Must(mapping.At<const int16_t>({1, 0})), &audio[2]);
  EXPECT_OK(mapping.Unmap());
  EXPECT_TRUE(freed);
}

TEST_F(GStreamerSample, RefusesWhatItCannotDescribe) {
  EXPECT_ERROR(WrapSample(nullptr), kInvalidArgument, "null");
  EXPECT_ERROR(WrapSample(SampleOf(Noise(9), "image/jpeg").get()), kInvalidArgument,
               "unsupported caps image/jpeg");
  EXPECT_ERROR(WrapSample(SampleOf(Noise(9), kOddNv12).get()), kInvalidArgument, "past the end");
  EXPECT_ERROR(WrapSample(SampleOf(Noise(700), kOddNv12).get()), kInvalidArgument, "tensors[1]");
  EXPECT_ERROR(
      WrapSample(SampleOf(Noise(9), kOddNv12).get(), {.dtype = DType::kUint8, .buffer = 1}),
      kInvalidArgument, "spec.buffer is 1");
}

}  // namespace
}  // namespace tensorbroker::test
