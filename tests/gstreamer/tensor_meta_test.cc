// The tensor meta of GStreamer 1.26 and later, to and from the tensors beside a picture.

#include <gst/analytics/analytics.h>

#include "tests/gstreamer/stage.h"

namespace tensorbroker::test {
namespace {

class GStreamerTensorMeta : public GStreamerTest {
 protected:
  // As an inference element would: uint8 [2, 3] with this name.
  static void Infer(GstBuffer* buffer, const char* name,
                    GstTensorDimOrder order = GST_TENSOR_DIM_ORDER_ROW_MAJOR) {
    gsize dims[] = {2, 3};
    GstTensor** const tensors = g_new(GstTensor*, 1);
    tensors[0] = gst_tensor_new_simple(g_quark_from_string(name), GST_TENSOR_DATA_TYPE_UINT8,
                                       gst_buffer_new_memdup("abcdef", 6), order, 2, dims);
    gst_tensor_meta_set(gst_buffer_add_tensor_meta(buffer), 1, tensors);
  }

  static std::string TextOf(const Frame& frame, const char* name) {
    const Tensor tensor = Must(frame.tensor(name));
    EXPECT_THAT(tensor.shape(), testing::ElementsAre(2, 3));
    return PixelsOf(Must(tensor.Clone()).set());
  }
};

TEST_F(GStreamerTensorMeta, TensorsLieBesideAForwardedPicture) {
  Stage stage("identity", [](GstBuffer* buffer) {
    Infer(buffer, "rows");
    Infer(buffer, "columns", GST_TENSOR_DIM_ORDER_COL_MAJOR);
  });
  const auto [frame, result] = stage.Next();
  EXPECT_TRUE(ShareMemory(frame, result));
  EXPECT_EQ(TextOf(result, "rows"), "abcdef");
  EXPECT_EQ(TextOf(result, "columns"), "acebdf");
}

TEST_F(GStreamerTensorMeta, TensorsLieBesideACopiedPicture) {
  Stage stage("identity", [](GstBuffer* buffer) { Infer(WithNoise(buffer, 99), "scores"); });
  const Frame result = stage.Next().second;
  std::string noise(Must(result.tensor()).byte_size(), '\0');
  FillNoise(noise.data(), noise.size(), 99);
  EXPECT_TRUE(PixelsOf(result) == noise + "abcdef");
}

TEST_F(GStreamerTensorMeta, TheNextPipelineGetsThemAndPassesThemOn) {
  Stage stage("identity", [](GstBuffer* buffer) { Infer(buffer, "scores"); });
  stage.Next();
  const Pipeline next(
      "tensorbrokersrc stream=stage ! tee name=t ! queue ! appsink name=out sync=false async=false "
      "t. ! queue ! tensorbrokersink stream=next sync=false async=false wait-for-subscribers=1");
  next.Play();
  ASSERT_TRUE(Eventually([&] {
    return std::ranges::any_of(daemon_.Streams().streams(), [](const auto& stream) {
      return stream.name() == "stage" && stream.subscribers_size() == 2;
    });
  }));
  const Frame frame = stage.Next().first;
  const Frame result = Must(Must(Connect().Subscribe("next")).Receive(kPatience));
  EXPECT_TRUE(ShareMemory(frame, result));
  EXPECT_EQ(result.size(), 2);
  EXPECT_EQ(TextOf(result, "scores"), "abcdef");

  const Ref<GstSample> sample = next.Pull("out");
  GstTensorMeta* const meta = gst_buffer_get_tensor_meta(gst_sample_get_buffer(sample.get()));
  ASSERT_NE(meta, nullptr);
  ASSERT_EQ(meta->num_tensors, 1);
  const GstTensor* const tensor = gst_tensor_meta_get(meta, 0);
  EXPECT_STREQ(g_quark_to_string(tensor->id), "scores");
  EXPECT_EQ(tensor->data_type, GST_TENSOR_DATA_TYPE_UINT8);
  EXPECT_THAT(absl::MakeSpan(tensor->dims, tensor->num_dims), testing::ElementsAre(2, 3));
  EXPECT_EQ(BytesOf(tensor->data), "abcdef");
}

}  // namespace
}  // namespace tensorbroker::test
